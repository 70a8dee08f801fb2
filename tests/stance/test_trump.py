import pytest
from sklearn.metrics import roc_auc_score

from bcare.errors import UserError
from bcare.experiment import datasets, sources
from bcare.experiment.study import Study
from bcare.stance import evidence, risk_frames, trump

pytestmark = pytest.mark.slow


def test_every_published_model_answers_the_same_tweets():
    files = [name for name in sources.listing().index if "predictions/answer-" in name]
    assert {name.partition("answer-")[2] for name in files if "trump" in name} == set(trump.MODELS)
    answers = trump.predictions().pivot(index="row", columns="model", values="prediction")
    assert answers.shape == (435, 12)
    assert answers.isin(datasets.LABELS).all(axis=None)
    assert len(datasets.load(trump.DATASET)) == trump.ROWS


def test_chatgpt_gives_the_reference_auroc():
    profiles = evidence.profiles(Study([trump.DATASET], "all"), "large")
    rows = risk_frames.with_evidence(trump.predictions(["chatgpt"]), profiles)
    plain = rows[~rows["padded"]]
    assert len(plain) == 411
    assert roc_auc_score(plain["is_error"], plain["B-CARE"]) == pytest.approx(0.752, abs=5e-4)


@pytest.mark.parametrize("model", trump.MODELS)
def test_answers_land_on_their_own_tweets(model):
    """Each line also gives its tweet's label, which is SemEval's but for 45 known rows."""
    text = sources.fetch(f"trump_llm_predictions/answer-{model}").read_text(encoding="utf-8")
    theirs = [line.split("\t")[1].upper() for line in text.splitlines()]
    ours = trump.predictions([model]).merge(datasets.load(trump.DATASET))
    differing = [pair for pair in zip(theirs, ours["gold"], strict=True) if pair[0] != pair[1]]
    assert differing == [("NONE", "AGAINST")] * 45
    assert ours["is_error"].equals(ours["prediction"] != ours["gold"])


@pytest.mark.parametrize("models", [[], ["gpt-9"], "chatgpt"])
def test_an_unknown_model_is_refused_with_the_choices(models):
    with pytest.raises(UserError, match="chatgpt, text-davinci-003"):
        trump.predictions(models)
