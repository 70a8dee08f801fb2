"""Reviews by several people, week after week: no decision is lost, and the intervals cover."""

import json
import os
import shutil
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import bcare
from bcare import UserError, estimates
from bcare.commands import cli
from bcare.files import tables
from bcare.review import drawing
from bcare.review.folder import Review, queue
from bcare.triage import reopening
from reviewing import EVIDENCE, Window, other, sample_file, sheet, simulated, truth

pytestmark = pytest.mark.slow
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return sample_file(tmp_path_factory.mktemp("ranked") / "ranked.csv", rows=150)


@pytest.fixture(scope="module")
def ranked(file):
    return reopening.read(file)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert cli.main(list(map(str, words))) == status
        out, run.said = capsys.readouterr()
        return out

    return run


@pytest.fixture(scope="module")
def dealt(ranked, tmp_path_factory):
    """A name in it must not make a reviewer the judge of disputes."""
    folder = tmp_path_factory.mktemp("team")
    return queue(ranked, folder, 40, reviewers=["A", "undisputed"], overlap=0.3)


@pytest.fixture
def team(dealt, tmp_path):
    """As on another machine, where bcare has no record of having written it."""
    return Review.open(shutil.copytree(dealt.folder, tmp_path / "team"))


@pytest.fixture(scope="module")
def gold(dealt):
    return truth(dealt)


def hand_in(review, decided, name="queue.csv", to=None):
    table, path = sheet(review, decided, name), review.folder / (to or name)
    path.parent.mkdir(exist_ok=True)
    (table.to_excel if path.suffix == ".xlsx" else table.to_csv)(path, index=False)
    return table["item"].tolist()


def shared(review):
    return [item for item, hand in review.dealt().items() if len(hand) == 2]


@pytest.fixture
def disputing(team, gold):
    """The second reviewer gets two of the shared items wrong."""
    hand_in(team, gold, "queue-A.csv")
    hand_in(team, gold | {x: other(gold[x]) for x in shared(team)[:2]}, "queue-undisputed.csv")
    return team


@pytest.mark.parametrize("is_sheet_first", [True, False])
def test_the_panel_offers_its_reviewers_items_in_either_order(team, gold, is_sheet_first):
    both, own = shared(team), sheet(team, name="queue-A.csv")["item"].tolist()
    careless = gold | {both[0]: other(gold[both[0]])}
    window = Window(team)
    assert window.state == {"team": ["A", "undisputed"]}
    if is_sheet_first:
        hand_in(team, careless, "queue-undisputed.csv")
    window.press("join", name="A")
    done, theirs = window.work(gold), hand_in(team, careless, "queue-undisputed.csv")
    assert set(done) & set(theirs) == set(both) and len(both) == pytest.approx(12, abs=2)
    assert len(done) == pytest.approx(len(own), abs=1) and team.waiting() == []
    assert team.decisions() == {item: gold[item] for item in done + theirs} | {both[0]: "?"}
    with pytest.raises(UserError, match="reviewers are A, undisputed, and not 'C'"):
        Window(team, reviewer="C")


def test_agreement_is_between_people_whatever_their_files_are_called(disputing, gold):
    both = shared(disputing)
    pairs = pd.Series([gold[x] for x in both + both[2:]] + [other(gold[x]) for x in both[:2]])
    share, chance = 1 - 2 / len(both), (pairs.value_counts(normalize=True) ** 2).sum()
    before = disputing.report().origin
    assert (before.agreement.items, before.disputed, before.reviewers) == (len(both), 2, 2)
    assert before.agreement.kappa == pytest.approx((share - chance) / (1 - chance))
    for name in ("queue-A - Copy.csv", "queue-A.xlsx", "returned/queue-undisputed.csv"):
        hand_in(disputing, gold, "queue-A.csv", to=name)
    assert disputing.report().origin == before


def test_a_dispute_is_settled_in_a_sheet_of_any_name(disputing, gold, run):
    first, second = shared(disputing)[:2]
    run("report", disputing.folder)
    assert "disputed.xlsx" in run.said and disputing.decisions()[first] == "?"
    listed = hand_in(disputing, {first: gold[first]}, "disputed.xlsx", to="Disputed final.xlsx")
    assert listed == [first, second]
    run("report", disputing.folder)
    assert hand_in(disputing, gold, "disputed.xlsx") == [second]
    origin = disputing.report().origin
    assert (origin.disputed, origin.settled, origin.agreement.items) == (
        0,
        2,
        len(shared(disputing)),
    )
    assert disputing.decisions() == {item: gold[item] for item in disputing.items}


def test_a_persons_later_label_stands_and_unnamed_ones_are_in_dispute(team, ranked, tmp_path):
    item = team.waiting("A")[0]
    hand_in(team, {item: "NONE"}, "queue-A.csv", to="z.csv")
    os.utime(team.folder / "z.csv", (0, 0))
    hand_in(team, {item: "FAVOR"}, "queue-A.csv")
    assert team.decisions() == {item: "FAVOR"} and team.report().origin.agreement is None
    assert f"replaced: item {item} in z.csv" in team.notes()[-1]
    alone = queue(ranked, tmp_path / "alone", 5)
    hand_in(alone, {1: "NONE"}, to="hers.csv")
    hand_in(alone, {1: "FAVOR"}, to="his.csv")
    assert alone.decisions() == {1: "?"} and alone.report().origin.agreement is None


def test_copying_a_sheet_or_the_folder_undoes_no_correction(team, tmp_path):
    item = team.waiting("A")[0]
    for time, (name, label) in enumerate({"first.csv": "NONE", "final.csv": "FAVOR"}.items()):
        hand_in(team, {item: label}, "queue-A.csv", to=name)
        os.utime(team.folder / name, (time, time))
    shutil.copy(team.folder / "first.csv", team.folder / "first - Copy.csv")
    assert team.decisions() == {item: "FAVOR"}
    moved = shutil.copytree(team.folder, tmp_path / "moved")
    for name in ("first.csv", "first - Copy.csv"):
        (moved / name).touch()
    assert Review.open(moved).decisions() == {item: "FAVOR"}


def test_a_copy_of_the_log_undoes_no_correction(team):
    for item in (1, 2):
        team.decide(item, "NONE")
    shutil.copy(team.folder / "decisions.jsonl", team.folder / "backup.jsonl")
    team.decide(1, "FAVOR")
    team.decide(2, "")
    assert team.decisions() == {1: "FAVOR"}


def test_one_person_is_one_reviewer_however_they_sign(ranked, tmp_path):
    review = queue(ranked, tmp_path, 5, reviewer="Ann")
    review.decide(1, "NONE")
    sheet(review, {1: "NONE"}).assign(reviewer="ann").to_csv(tmp_path / "a.csv", index=False)
    hand_in(review, {2: "NONE"})
    origin = review.report().origin
    assert (origin.reviewers, origin.agreement) == (1, None)


def test_the_whole_audit_counts_once_every_item_has_a_label(ranked, tmp_path):
    review = queue(ranked, tmp_path, 40, 10, reviewers=["A", "B"], overlap=1)
    hand_in(review, truth(review), "queue-A.csv")
    assert review.report().progress.sampled == 10


def test_a_read_only_folder_gives_a_report(disputing, run, monkeypatch):
    def refuse(*_, **__):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    before = sorted(disputing.folder.iterdir())
    assert json.loads(run("report", disputing.folder, "--json"))["origin"]["disputed"] == 2
    assert "can be written to" in run.said and sorted(disputing.folder.iterdir()) == before


def test_label_studios_later_label_stands_and_other_controls_are_ignored(team):
    tasks = json.loads((team.for_label_studio() / "tasks.json").read_text())
    assert [task["data"]["item"] for task in tasks] == list(team.items)
    for name, day, label in [("b.json", 1, "NONE"), ("a.json", 2, "FAVOR")]:
        controls = {"decision": label, "quality": "poor"}
        result = [{"from_name": x, "value": {"choices": [y]}} for x, y in controls.items()]
        made = {"completed_by": 1, "updated_at": f"2025-01-0{day}T10:00:00.5Z", "result": result}
        export = [tasks[0] | {"annotations": [made]}]
        (team.folder / "label-studio" / name).write_text(json.dumps(export))
    assert team.decisions() == {1: "FAVOR"}
    (team.folder / "short.json").write_text(json.dumps([tasks[1]["data"] | {"decision": "NONE"}]))
    with pytest.raises(UserError, match='format "JSON"'):
        team.decisions()


@pytest.mark.parametrize("is_begun", [False, True])
def test_whoever_has_the_same_rows_joins_a_team_and_changes_no_sheet(team, ranked, gold, is_begun):
    if is_begun:
        hand_in(team, dict(list(gold.items())[:12]), "queue-A.csv")
    before = team.items, team.decisions()
    again = ranked.table.assign(priority=range(150), review="True")
    for source in (ranked, again):
        joined = queue(source, team.folder, reviewer="UNDISPUTED")
        assert (joined.items, joined.decisions()) == before and joined.reviewer == "undisputed"
    with pytest.raises(UserError, match="differs in 'ranked file'"):
        queue(again[1:], team.folder)


@pytest.mark.parametrize("budget", [40, 25])
def test_carried_disputes_stay_open_and_later_decisions_follow(disputing, file, gold, run, budget):
    first, second = shared(disputing)[:2]
    command = ["queue", file, "--out", "next", "--budget", budget, "--carry", disputing.folder]
    run(*command)
    later = Review.open("next")
    assert later.rows()["decision"].equals(disputing.rows()["decision"])
    assert later.report().origin.disputed == 2 == len(sheet(later, name="disputed.xlsx"))
    assert len(later.waiting()) == (0 if budget == 40 else 25)
    hand_in(later, truth(later), "disputed.xlsx", to="one.csv")
    assert later.report().origin.disputed == 0
    Path("next/one.csv").unlink()
    disputing.decide(first, gold[first], settles=True)
    run(*command)
    assert later.rows()["decision"].equals(disputing.rows()["decision"])
    assert later.report().origin.disputed == 1 and disputing.decisions()[second] == "?"


@pytest.mark.parametrize("done", [20, 40])
def test_a_larger_audit_continues_a_review(ranked, tmp_path, done):
    review = queue(ranked, tmp_path / "review", 40, 10)
    Window(review).work(truth(review), done)
    more = queue(ranked, tmp_path / "more", 60, 30, seed=1, carry=review)
    assert len(sheet(more)) == 60 - done
    assert more.rows()["decision"].equals(review.rows()["decision"])
    if done == 20:
        pd.testing.assert_frame_equal(more.report().errors, review.report().errors)
    hand_in(more, truth(more))
    progress = more.report().progress
    assert (progress.picked, progress.sampled, progress.skipped) == (30, 30, 0)


def test_last_weeks_texts_are_free_and_its_blank_ones_are_not(tmp_path):
    weeks = [simulated(60), pd.concat([simulated(60)[:30], simulated(60, seed=1)[30:]])]
    for week in weeks:
        week.loc[:4, "text"] = ""
    first = queue(bcare.rank(weeks[0]), tmp_path / "first", 60)
    hand_in(first, dict.fromkeys(first.items, "NONE"))
    second = queue(bcare.rank(weeks[1]), tmp_path / "second", 10, carry=[first.folder])
    rows = second.rows()
    assert sorted(rows.query("decision != ''")["id"].astype(int)) == list(range(5, 30))
    assert len(sheet(second)) == 10 and not rows["reached"][rows["decision"] == ""].any()
    assert "25 rows that an earlier review had decided, the" in second.report().methods


def test_each_group_gets_its_minimum(ranked, tmp_path):
    review = queue(ranked, tmp_path / "review", 50, 40, by="target", minimum=6)
    audited = review.rows().query("stratum == 'audit'")
    assert len(audited) == 40 and audited["target"].value_counts().min() >= 6
    usual = queue(ranked, tmp_path / "usual", 50, 40, by="target").rows()
    counts = usual.query("stratum == 'audit'")["target"].value_counts()
    assert counts.min() >= 30 // usual["target"].nunique()  # three quarters of an even share
    with pytest.raises(UserError, match="raise --audit, or lower --minimum"):
        queue(ranked, tmp_path / "other", 50, 10, by="target", minimum=6)


@pytest.mark.parametrize("header", ["Target", "stratum"])
def test_groups_may_be_named_like_a_column_of_the_design(ranked, tmp_path, header):
    table = ranked.table.rename(columns={"target": header})
    review = queue(table, tmp_path, 50, 40, by=header, minimum=6, column={"target": header})
    groups = review.report().errors[1:]
    assert dict(groups[["group", "rows"]].to_numpy()) == dict(table[header].value_counts())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_opens_and_a_newer_one_is_refused(tmp_path, version):
    folder = shutil.copytree(FORMATS / f"{version}/review", tmp_path / "review")
    expected = {
        1: {1: "FAVOR", 3: "?", 4: "AGAINST"},
        2: {1: "FAVOR", 2: "AGAINST", 3: "?", 4: "NONE", 5: "NONE"},
        3: {1: "FAVOR", 2: "AGAINST", 3: "?", 4: "NONE", 9: "NONE"},
    }
    review = Review.open(folder)
    assert review.decisions() == expected[version]
    design = pd.read_csv(folder / "design.csv")
    for name in ("stratum", "item", "inclusion_probability"):
        assert review.rows()[name].tolist() == design[name].tolist()
    assert review.report().progress.labelled >= 2
    manifest = json.loads((folder / "review.json").read_text())
    (folder / "review.json").write_text(json.dumps(manifest | {"format": 4}))
    with pytest.raises(UserError, match="upgrade bcare"):
        Review.open(folder)


def test_sheets_of_format_2_belong_to_whoever_was_dealt_them(tmp_path):
    review = Review.open(shutil.copytree(FORMATS / "2/review", tmp_path / "review"))
    (review.folder / "export.json").unlink()
    for name, to in [("A", "queue-A.csv"), ("A", "queue-B (from A).csv"), ("B", "final.csv")]:
        hand_in(review, {1: "FAVOR", 2: "NONE" if name == "A" else "?"}, f"queue-{name}.csv", to)
    assert [x.person for x in sorted(review.said()[1])] == ["A", "B"]
    assert review.report().origin.agreement.items == 1
    (review.folder / "short.csv").write_text("item,decision\n5,NONE\n")
    assert review.decisions()[5] == "NONE"


@pytest.fixture(scope="module")
def misled():
    """Ranked with evidence that is noise, although the model starts by trusting it."""
    return bcare.rank(simulated(2000).assign(rated_by="compact-large"), budget=300)


def caught(frame):
    return int((frame["gold"] != frame["prediction"]).sum())


def test_the_panel_learns_that_a_verifier_is_useless(misled, tmp_path):
    review = queue(misled, tmp_path / "review", 160, 20)
    first, done = review.rows(), Window(review).work(truth(review))
    last = review.rows()
    assert len(done) == 160 and last["stratum"].value_counts()[["riskiest", "audit"]].tolist() == [
        140,
        20,
    ]
    assert last["reached"].equals(last["item"] > 0)
    assert caught(last.query("picked")) > 1.15 * caught(first.query("stratum == 'riskiest'"))


def test_queue_again_plans_the_rest_and_an_old_sheet_loses_nothing(misled, run):
    tables.write(misled, "ranked.csv")
    run("queue", "ranked.csv", "--out", "review")
    assert "this command again" in run.said
    review = Review.open("review")
    gold = truth(review)
    old = hand_in(review, {item: gold[item] for item in range(1, 61)})
    run("queue", "ranked.csv", "--out", "review")
    new = sheet(review, name="queue.2.csv")["item"].tolist()
    assert len(new) == 240 and len(set(new) - set(old)) > 20 and "queue.xlsx" in run.said
    hand_in(review, gold)
    assert review.decisions() == {item: gold[item] for item in old}
    assert (review.rows()["decision"] != "").sum() == 300
    assert review.report().progress.outside == len(set(old) - set(new)) - 60


def test_the_model_sees_no_audited_label_and_a_chosen_order_is_kept(misled, tmp_path):
    plans = []
    for name in ("honest", "contrary"):
        review = queue(misled, tmp_path / name)
        gold, audited = truth(review), set(review.rows().query("stratum == 'audit'")["item"])
        changed = {item: other(gold[item]) for item in audited if name == "contrary"}
        hand_in(review, {item: (gold | changed)[item] for item in range(1, 61)})
        assert review.plan_again() > 0
        plans.append(review.corrected().query("decision == ''")[["item", "chance_wrong"]])
    pd.testing.assert_frame_equal(*plans)
    own = misled.assign(priority=misled[EVIDENCE[0]])
    review = queue(own, tmp_path / "own")
    hand_in(review, dict(list(truth(review).items())[:60]))
    assert review.plan_again() == 0


def test_a_decision_teaches_the_model_once_however_many_copies_it_has(tmp_path):
    frame = simulated(200)
    riskiest = bcare.rank(frame).index[0]
    frame = pd.concat([frame, frame.loc[[riskiest] * 50].assign(id=range(200, 250))])
    review = queue(bcare.rank(frame), tmp_path, 20, 0)
    hand_in(review, truth(review))
    rows = review.rows()
    once = np.where(rows["text"].duplicated(), -1, review.labels.indices(rows["decision"]))
    assert (rows["decision"] != "").sum() == 70 and (review.truth() >= 0).sum() == 20
    doubt = np.where(rows["decision"] == "", 1 - review.model.chances(once).max(axis=1), 0)
    np.testing.assert_allclose(review.corrected()["chance_wrong"], doubt, atol=1e-4)


def simulate(world, kind, stop, seed):
    """One review through the plans of `drawing`, with a learner that chases the errors it sees.

    Returns each row's flags of the sample, and whether it has a label.
    """
    key, group, topic, wrong = world
    random = np.random.default_rng([1, seed])
    options = {"by group": {"groups": group, "minimum": 12}, "team": {"team": 2, "overlap": 0.2}}
    design = drawing.Design(50, **options.get(kind, {}))
    known = set(key[wrong & (topic % 3 == 0)]) if kind == "carried" else set()
    plan = design.draw(key, 90, [seed], known)
    if kind == "continued":
        plan = design.go_on(drawing.Design(15).draw(key, 90, [seed]), key, [seed, 1], ())
    free = set(plan["number"][key.isin(known)])
    seen = set()
    for step in (1, 2, 3):
        turns = drawing.queued(plan).drop(list(free))
        for reviewer in range(design.team):  # the second gets half as far, unless all finish
            own = turns.index[design.holder(turns) == reviewer]
            share = stop * step / 3 / (1 if (stop, step) == (1, 3) else 1 + reviewer)
            seen |= set(own[: round(share * len(own))])
        ends = design.progress(plan, seen, free)
        sample, answered = design.sample(plan, ends), plan["number"].isin(seen | free)
        if step < 3:
            may_see = (sample["picked"] & answered).to_numpy()
            rates = np.bincount(topic, may_see & wrong) + random.random(topic.max() + 1)
            risk = (rates / (np.bincount(topic, may_see) + 1))[topic]
            plan = design.again(plan, risk, ends, range(design.team), seen | free)
    return sample, answered.to_numpy()


def make_world(texts=400):
    """Rows riskiest first, some with up to 20 copies, in topics that err more or less often."""
    random = np.random.default_rng(0)
    counts = np.where(np.arange(texts) % 25 == 3, random.integers(2, 20, texts), 1)
    text = np.repeat(np.arange(texts), counts)
    group, topic = random.choice(3, texts, p=[0.6, 0.3, 0.1]), random.integers(12, size=texts)
    wrong = random.random(texts) < np.linspace(1, 0.4, texts) * (topic / 12 + (group == 2) / 4)
    return pd.Series(text).astype(str), group[text], topic[text], wrong[text]


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "stop"),
    [
        ("alone", 1),
        ("team", 1),
        ("team", 0.5),
        ("by group", 0.5),
        ("carried", 0.5),
        ("continued", 0.5),
    ],
)
def test_intervals_cover_when_the_review_is_planned_again_and_stops_early(kind, stop):
    world = _, group, _, wrong = make_world()
    covered, excess, variance = [], 0, 0
    for seed in range(100):
        sample, answered = simulate(world, kind, stop, seed)
        below, reached, line = ~sample["picked"].to_numpy(), sample["reached"].to_numpy(), []
        overall = reached & ~sample["is_extra"].to_numpy()
        for groups, used in [(0 * group, overall), (group, reached)]:
            limits = estimates.totals(estimates.Sample(below, used, answered), wrong, groups, 0.025)
            line += [*pd.Series(np.bincount(groups, wrong)).between(limits["low"], limits["high"])]
        covered.append(line)
        # Exact intervals are cautious, so also compare the errors drawn with a random sample's.
        law = hypergeom(below.sum(), wrong[below].sum(), (below & overall).sum())
        excess, variance = excess + wrong[below & overall].sum() - law.mean(), variance + law.var()
    assert np.mean(covered, axis=0).min() >= 0.92 and abs(excess) < 3 * variance**0.5
