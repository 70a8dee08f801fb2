import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

from bcare.errors import UserError
from bcare.experiment import corrector, datasets
from bcare.experiment.corrector import Corrector, Training
from bcare.experiment.study import Study
from bcare.inference import calls
from conftest import CORRECTOR as SAMPLE

pytestmark = pytest.mark.slow

# A corrector on a BERT of 2 layers and 8 dimensions, which knows the words of `TEXTS`.
WORDS = ["homework", "bike", "lanes", "work", "love", "the"]
TEXTS = [f"{a} {kind} {b}" for a in WORDS for b in WORDS for kind in ("easy", "hard")]
ERRORS = np.array(["hard" in text for text in TEXTS])
FAST = {"epochs": 6, "learning_rate": 0.02}


def encoder(folder, kind="Bert"):
    """A small encoder with random weights."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SAMPLE)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "hidden_dim": 16, "initializer_range": 0.2}
    if kind == "DebertaV2":
        sizes |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(vocab_size=len(tokenizer), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize(
    ("kind", "layers"), [("Bert", "all"), ("Roberta", 1), ("DistilBert", 2), ("DebertaV2", 2)]
)
def test_it_learns_and_is_saved_as_a_plain_encoder(tmp_path, kind, layers):
    start = encoder(tmp_path / "start", kind)
    fitted = corrector.fit(TEXTS[:48], ERRORS[:48], Training(start, layers, **FAST))
    texts = [*TEXTS[48:], "the easy love the work the bike lanes"]
    found = fitted(texts)
    assert roc_auc_score(ERRORS[48:], found[:-1]) > 0.9
    assert [fitted(text) for text in texts[-2:]] == pytest.approx(found[-2:], abs=1e-5)

    fitted.save(saved := tmp_path / "saved")
    assert {file.suffix for file in saved.iterdir()} == {".json", ".safetensors"}
    assert Corrector.load(saved)(texts) == pytest.approx(found, abs=1e-5)
    before, after = (transformers.AutoModel.from_pretrained(each) for each in (start, saved))
    ids = transformers.AutoTokenizer.from_pretrained(saved)(
        texts[-1], return_tensors="pt"
    ).input_ids
    with torch.no_grad():
        old, new = (each(ids, output_hidden_states=True).hidden_states for each in (before, after))
        assert float(fitted.classifier.head(new[-1][0, 0]).sigmoid()) == pytest.approx(
            found[-1], 1e-4
        )
    changed = sum(not torch.equal(a, b) for a, b in zip(old, new, strict=True))
    assert changed == (4 if layers == "all" else layers)
    (saved / "config.json").write_text("mine")
    fitted.save(saved)
    assert [path.read_text() for path in saved.glob("*.kept-*")] == ["mine"]


def test_the_papers_training_is_not_stuck_at_the_error_rate(bert):
    how, found = corrector.training(bert, "all"), []
    for _ in range(2):
        corrector._fit.cache_clear()
        found.append(corrector.fit(TEXTS, ERRORS, how)(TEXTS))
    assert np.ptp(found[0]) > 0.02
    assert found[0] == pytest.approx(found[1], abs=1e-5)


def test_format_1(tmp_path):
    assert Corrector.load(SAMPLE)(["the hard work", "the easy work"]) == pytest.approx(
        [0.7846, 0.2285], abs=1e-3
    )
    manifest = shutil.copytree(SAMPLE, tmp_path / "new") / "corrector.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="newer"):
        Corrector.load(manifest.parent)
    with pytest.raises(UserError, match="no saved corrector"):
        Corrector.load(tmp_path)


def test_folds_keep_copies_together_and_share_the_errors():
    folds = corrector.folds([*TEXTS, TEXTS[5].upper() + "?"], [*ERRORS, ERRORS[5]])
    assert folds[-1] == folds[5]
    assert np.ptp(np.bincount(folds[:-1], ERRORS)) <= 1
    assert corrector.folds(TEXTS[::-1], ERRORS[::-1]).tolist() == folds[:-1].tolist()[::-1]


def test_cross_fitting_learns_a_rule_but_not_noise(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(corrector, "FOLDS", 2)
    rows = pd.DataFrame({"target": "the", "text": TEXTS, "gold": ["FAVOR", "AGAINST"] * 36})
    rows.to_csv(tmp_path / "texts.csv", index=False)
    study = Study([str(tmp_path / "texts.csv")], "all")
    rows = datasets.load(study.datasets[0])[["dataset", "row"]]

    def cross_fitted(errors):
        taught, how = rows.assign(is_error=errors), Training(bert, **FAST)
        return corrector.scores(study, taught, how, rows=rows)["corrector"]

    assert roc_auc_score(ERRORS, cross_fitted(ERRORS)) > 0.9
    noise = np.random.default_rng(0).permutation(ERRORS)
    assert roc_auc_score(noise, cross_fitted(noise)) < 0.68


def test_a_stage_never_trains_on_the_rows_that_it_scores(bert, monkeypatch):
    study, how, pairs = Study(["classroom"], 20), Training(bert, epochs=1), []
    taught = study.rows()[:15].assign(is_error=np.arange(15) % 3 == 0)
    fit = corrector.fit

    def watched(texts, errors, how):
        model = fit(texts, errors, how)
        score = model.classifier.probabilities

        def noted(held_out, keep):
            pairs.append((set(held_out), list(texts)))
            return score(held_out, keep)

        model.classifier.probabilities = noted
        return model

    monkeypatch.setattr(corrector, "fit", watched)
    assert calls.dry_run(lambda: corrector.scores(study, taught, how)) == {bert: 5}
    with pytest.raises(UserError, match="max_calls"):
        corrector.scores(study.but(max_calls=4), taught, how)
    table = corrector.scores(study, taught, how)
    assert sum(len(held_out) for held_out, _ in pairs) == 20
    assert all(len(x) == 12 and not held_out & set(x) for held_out, x in pairs)
    assert table.equals(corrector.scores(study.but(max_calls=0), taught, how))
    with pytest.raises(UserError, match="max_calls"):
        corrector.scores(study.but(max_calls=0), taught.assign(is_error=True), how)
    assert set(table) == {"dataset", "row", "corrector"}
    assert set(table["row"]) <= set(datasets.load("classroom")["row"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: corrector.training(layers="some"),
        lambda: corrector.training(layers="0"),
        lambda: corrector.fit([], []),
        lambda: corrector.fit(["a", None], [0, 1]),
        lambda: corrector.fit(["a", "b"], [0, 2]),
        lambda: corrector.fit(["a", "b"], [0]),
    ],
)
def test_mistakes_are_refused_before_a_model_loads(mistake):
    with pytest.raises(UserError):
        mistake()
