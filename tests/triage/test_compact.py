"""The compact verifiers: their network, their training texts, and their use on a file."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import bcare
from bcare import UserError
from bcare.commands import cli
from bcare.experiment import datasets
from bcare.inference import adapters, calls, models, prompts
from bcare.inference.backends import checkpoints
from bcare.inference.verifier import Verifier


@pytest.fixture
def texts():
    return datasets.load("classroom").iloc[::13].assign(prediction="FAVOR")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    import tiny

    return tiny.verifier(tmp_path_factory.mktemp("tiny") / "small")


@pytest.fixture
def own_int8(work):
    (work / "int8").unlink()
    return work / "int8"


def plain_peft(name, targets, texts):
    """The evidence by transformers and PEFT alone, a text at a time."""
    import peft
    import torch
    import transformers

    adapter = adapters.find(name)
    folder = checkpoints.resolve(adapter.encoder).folder()
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=3, ignore_mismatched_sizes=True, dtype=torch.float32
    )
    model = peft.PeftModel.from_pretrained(module, adapter.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [
        tokenizer(text, f"The author is in favor of {target}.", truncation=True)
        for target, text in zip(targets, texts, strict=True)
    ]
    with torch.no_grad():
        logits = torch.cat([model(torch.tensor([each.input_ids])).logits for each in pairs])
    return 3 * logits.sigmoid().numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-4), ("int8", 0.03)])
def test_our_passes_equal_transformers_own_for_short_long_and_cut_texts(
    precision, tolerance, small, own_int8, monkeypatch
):
    monkeypatch.setenv("BCARE_PRECISION", precision)
    texts = ["I", "I love zoos", "Not for me, at all", "I hate the zoo " * 45, "Yes, no. " * 99]
    found, flags = Verifier(small).rate(["zoos"] * 5, texts)
    expected = plain_peft(small, ["zoos"] * 5, texts)
    assert np.ptp(expected, axis=0).min() > 3 * tolerance
    np.testing.assert_allclose(found, expected, atol=tolerance)
    assert flags == ["", "", "", "", "text cut to fit"]


@pytest.mark.slow
def test_a_verifier_is_quantised_once_and_a_row_does_not_depend_on_the_others(
    small, own_int8, work, monkeypatch
):
    from bcare.inference.backends import deberta, local

    local.resident.cache_clear()
    together, _ = Verifier(small).rate(["zoos"] * 2, ["I love zoos", "I hate zoos"])
    local.resident.cache_clear()
    (work / "calls.sqlite").unlink()
    with monkeypatch.context() as patch:
        patch.delattr(deberta, "quantise")
        assert np.array_equal(Verifier(small).rate(["zoos"], ["I love zoos"])[0], together[:1])
    assert 0 < models.seconds(small, ["I love zoos"]) < np.inf
    local.resident.cache_clear()
    next(own_int8.glob("*/1.onnx")).write_text("damaged")
    with pytest.raises(UserError, match="delete it"):
        Verifier(small).rate(["zoos"], ["I"])


@pytest.mark.slow
@pytest.mark.parametrize("text", ["I [SEP] love [CLS]", "I \uff3bSEP\uff3d love", "[[SEP]SEP]"])
def test_control_tokens_in_a_text_or_a_target_stay_text(text, small):
    from bcare.inference.backends import compact, encoding

    encoder = checkpoints.resolve(adapters.find(small).encoder)
    reader = encoding.encoder(encoder)
    entailed = reader.pairs([prompts.hypothesis(text, text).prompt])["input_ids"]
    for ids in [*compact.pairs(encoder, [text], [text]), *entailed]:
        assert (ids.count(reader.tokenizer.cls_token_id), ids.count(ids[-1])) == (1, 2)


@pytest.mark.full
def test_the_default_agrees_with_plain_peft_and_with_the_labels(texts):
    default = Verifier()
    evidence, _ = default.rate(texts["target"], texts["text"])
    assert default.rated_by == adapters.DEFAULT
    assert (np.take(datasets.LABELS, evidence.argmax(axis=1)) == texts["gold"]).mean() > 0.6
    expected = plain_peft(adapters.DEFAULT, texts["target"][:6], texts["text"][:6])
    assert np.abs(expected - evidence[:6]).mean() < 0.06


@pytest.mark.full
def test_other_labels_go_by_entailment():
    rows = pd.DataFrame({"text": ["When does the pool open?", "The pool is filthy and awful."]})
    options = {"target": "the pool", "labels": ["praise", "complaint", "question"]}
    ranked = bcare.rank(rows.assign(prediction="praise"), verifier="compact", **options)
    assert ranked["suggested"].sort_index().tolist() == ["question", "complaint"]
    assert set(ranked["rated_by"]) == {"compact, by entailment"}


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("against", "pro"), ("even", "odd")])
def test_distil_learns_from_the_rated_rows_and_loses_no_file(
    labels, small, own_int8, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(adapters, "RATE", 0.01)
    rows = pd.DataFrame({"target": "zoos", "text": ["I love zoos", "I hate zoos"] * 11})
    rows[[f"evidence_{x}" for x in labels]] = [[0, 3], [3, 0]] * 10 + [[np.nan] * 2] * 2
    file, mine = tmp_path / "in.csv", tmp_path / "mine"
    rows.to_csv(file, index=False)
    command = ["distil", str(file), "--out", str(mine), "--verifier", small]
    assert cli.main(command) == 0 and "Learnt from 20 rows" in capsys.readouterr().err
    (mine / adapters.MANIFEST).write_text("edited")
    assert cli.main([*command, "--epochs", "25"]) == 0
    assert [path.read_text() for path in mine.glob("*.kept-*")] == ["edited"]
    asked = rows[["target", "text"]][:2].assign(prediction=labels[0])
    ranked = bcare.rank(asked, labels=labels, verifier=str(mine)).sort_index()
    assert ranked["suggested"].tolist() == [labels[1], labels[0]]
    assert re.fullmatch(r"mine \(\w{7}\)", ranked["rated_by"][0])

    rows[:20].assign(rated_by=ranked["rated_by"][0]).to_csv(file, index=False)
    for folder in (mine, shutil.copytree(mine, tmp_path / "renamed")):
        assert cli.main([*command[:3], str(tmp_path / "next"), "--verifier", str(folder)]) == 2
        assert "Leaving out the 20 rows" in capsys.readouterr().err


@pytest.mark.slow
def test_a_compact_verifier_is_asked_nothing_else(small):
    with pytest.raises(UserError, match="only rates pairs of texts for FAVOR"):
        calls.ask(models.backend(small), [prompts.yes_or_no("I love zoos", "Is it so?")])
