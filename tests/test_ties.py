import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bcare import stats, ties
from bcare.errors import UserError


def sample(seed, rows=150, rival_signal=2.0):
    """Errors, a risk with seven levels, and a finer rival with some ties of its own."""
    generator = np.random.default_rng(seed)
    errors = generator.random(rows) < 0.35
    risk = np.clip(np.round(errors + generator.normal(-1, 1.5, rows)), -3, 3)
    return errors, risk, np.round(rival_signal * errors + generator.normal(size=rows), 1)


def aurocs(errors, risk, rival, resamples=200):
    risks = np.column_stack([risk, ties.broken(risk, rival), rival])
    return stats.paired_draws(errors, risks, resamples)


def pair_by_pair(errors, risk, rival):
    """The tied part, the untied part and the share of tied pairs, by their definitions."""

    def win(score, wrong, right):
        return 0.5 if score[wrong] == score[right] else float(score[wrong] > score[right])

    pairs = [(i, j) for i in np.flatnonzero(errors) for j in np.flatnonzero(~errors)]
    tied = [pair for pair in pairs if risk[pair[0]] == risk[pair[1]]]
    untied = [pair for pair in pairs if risk[pair[0]] != risk[pair[1]]]
    tied_part = (np.mean([win(rival, *pair) for pair in tied]) - 0.5) * len(tied) / len(pairs)
    untied_part = sum(win(rival, *pair) - win(risk, *pair) for pair in untied) / len(pairs)
    return tied_part, untied_part, len(tied) / len(pairs)


@pytest.mark.parametrize("seed", range(4))
def test_the_parts_match_brute_force_and_add_up(seed):
    errors, risk, rival = sample(seed)
    tied, untied, tied_pairs = pair_by_pair(errors, risk, rival)
    lead = roc_auc_score(errors, rival) - roc_auc_score(errors, risk)
    split = ties.split(*aurocs(errors, risk, rival))
    assert [split.tied.estimate, split.untied.estimate] == pytest.approx([tied, untied])
    assert split.tied.estimate + split.untied.estimate == pytest.approx(lead)
    assert split.lead.estimate == pytest.approx(lead)
    assert split.excess.estimate == pytest.approx(tied - untied)
    assert split.share.estimate == pytest.approx(tied / lead)
    assert ties.tied_pairs(errors, risk) == pytest.approx(tied_pairs)


def test_intervals_match_brute_force_on_the_same_resamples():
    errors, risk, rival = sample(0, rows=60, rival_signal=4)
    order = np.lexsort([risk, ties.broken(risk, rival), rival, errors])  # as `auroc_draws` sorts
    draws = []
    for counts in np.hstack(list(stats.resample_counts(60, 50))).T:
        rows = np.repeat(order, counts.astype(int))
        tied, untied, _ = pair_by_pair(errors[rows], risk[rows], rival[rows])
        draws.append([tied, untied, tied / (tied + untied)])
    split = ties.split(*aurocs(errors, risk, rival, 50))
    found = [[part.low, part.high] for part in (split.tied, split.untied, split.share)]
    np.testing.assert_allclose(found, np.quantile(draws, [0.025, 0.975], axis=0).T)


def test_rounding_a_rival_puts_its_whole_lead_in_the_ties():
    errors, _, rival = sample(1, rows=1000)
    split = ties.split(*aurocs(errors, np.round(rival / 2), rival))
    assert split.untied.estimate == pytest.approx(0)
    assert [split.share.low, split.share.high] == pytest.approx([1, 1])


def test_failed_rows_tie_at_the_top():
    errors, risk, rival = sample(2)
    risk[:20], rival[10:30] = np.inf, np.inf
    split = ties.split(*aurocs(errors, risk, rival))
    expected = pair_by_pair(errors, risk, rival)[:2]
    assert (split.tied.estimate, split.untied.estimate) == pytest.approx(expected)


def test_there_is_no_share_of_a_lead_that_is_absent_reversed_or_unclear():
    errors, risk, rival = sample(3)
    nudged = risk.copy()
    nudged[np.flatnonzero(errors & (risk == 0))[0]] += 0.5  # a lead that rests on one row
    absent, reversed_, unclear = (
        ties.split(*aurocs(errors, risk, each)) for each in (risk, -rival, nudged)
    )
    assert absent.lead.estimate == 0 and reversed_.lead.high < 0
    assert unclear.lead.low <= 0 < unclear.lead.estimate
    assert {f"{split.share:.0%}" for split in (absent, reversed_, unclear)} == {"undefined"}


def test_a_mean_leaves_out_settings_with_no_errors():
    errors, risk, rival = sample(4)
    no_errors = np.zeros_like(errors)
    settings = [aurocs(*sample(4)), aurocs(*sample(5)), aurocs(no_errors, risk, rival)]
    expected = np.mean([pair_by_pair(*sample(seed))[0] for seed in (4, 5)])
    assert ties.split(*np.stack(settings, axis=2)).tied.estimate == pytest.approx(expected)
    assert np.isnan(ties.split(*settings[2]).lead.estimate)
    assert np.isnan(ties.tied_pairs(no_errors, risk))


def test_a_tie_break_never_overrules_the_risk():
    order = ties.broken([0, 0, 1e-9, 0, -0.0], by=[np.inf, 5, -1e9, 5, 2])
    assert order[2] > order[0] > order[1] == order[3] > order[4]


def test_bad_input_is_refused():
    with pytest.raises(UserError, match="NaN"):
        ties.broken([0, 1], [np.nan, 1])
    with pytest.raises(UserError, match="shape"):
        ties.broken([0, 1], [1])
    with pytest.raises(UserError, match="shape"):
        ties.split([0.5, 0.5], [0.6, 0.6], [0.7])
