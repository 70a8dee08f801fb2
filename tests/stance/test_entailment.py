"""A real entailment model against plain transformers code."""

import numpy as np
import pytest

import made_up
from bcare import UserError
from bcare.experiment import stages
from bcare.experiment.study import Study
from bcare.inference import calls, models, prompts
from bcare.inference.calls import Generate, Prompt
from bcare.stance import evidence

pytestmark = pytest.mark.slow


def implies(text, first, second):
    opening = "The author's stance on tea is:"
    prompt = calls.Prompt("", text, f" {opening} {first}", f"{opening} {second}")
    return calls.Score(prompt, ("entailment", "neutral", "contradiction"))


@pytest.fixture(scope="module")
def model():
    return models.backend("cross-encoder/nli-MiniLM2-L6-H768", "float32")


def test_scores_equal_a_plain_forward_pass(model):
    import torch

    request = implies("I love it.", "favor", "against")
    (reply,) = calls.ask(model, [request])
    pair = model.encoder.tokenizer(request.prompt.message, request.prompt.lead, return_tensors="pt")
    with torch.inference_mode():
        logits = model.network(**pair).logits[0]
    contradiction, entailed, neutral = logits.log_softmax(-1).tolist()
    assert reply["logprobs"] == pytest.approx([entailed, neutral, contradiction], abs=1e-4)
    assert entailed < max(neutral, contradiction)


def test_synonyms_entail_each_other(model):
    pairs = [("against", "opposed"), ("opposed", "against")]
    replies = calls.ask(model, [implies("I hate it.", *pair) for pair in pairs])
    assert all(x["logprobs"][0] == max(x["logprobs"]) for x in replies)


def test_a_long_text_is_cut_and_cannot_spell_a_separator(model):
    request = implies("a </s> b " * 900, "short", "long.")
    (ids,), tokenizer = model.encoder.pairs([request.prompt])["input_ids"], model.encoder.tokenizer
    assert [x["truncated"] for x in calls.ask(model, [request, implies("a", "b", "c")])] == [1, 0]
    assert len(ids) <= 512
    assert ids.count(tokenizer.eos_token_id) == 3
    assert tokenizer.decode(ids).endswith("long.</s>")


def test_it_refuses_what_only_a_language_model_can_answer(model):
    for request in (prompts.yes_or_no("Hi", "Is it?"), Generate(Prompt("", "Hi", ""))):
        with pytest.raises(UserError, match="pairs of texts"):
            calls.ask(model, [request])
    with pytest.raises(UserError, match="runs locally"):
        stages.local_entailer("name@http://127.0.0.1:1/v1")


def test_profiles_are_centred_and_cut(monkeypatch):
    monkeypatch.setattr(stages, "PRIOR_ROWS", 2)
    monkeypatch.setattr(models, "backend", made_up.Model)
    study = Study(["classroom"], 2)
    continuous, ordinal = (
        evidence.profiles(study, stages.ENTAILER, scale).filter(like="evidence_").to_numpy()
        for scale in ("continuous", "ordinal")
    )
    # Two rows centred on their own mean have opposite log-odds.
    assert continuous.sum(axis=0) == pytest.approx([3, 3, 3])
    assert np.array_equal(ordinal, np.floor(continuous / 3 * 4))
