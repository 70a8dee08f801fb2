"""Chapter 5's 14 methods, from requests to risks, with a scripted model whose answers are known."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import entropy

from bcare import compare, scores
from bcare.builder import study_plan
from bcare.experiment import cells, datasets, frames
from bcare.experiment.stages import ENTAILER
from bcare.experiment.study import Study
from bcare.inference import models, prompts
from bcare.inference.calls import Score
from bcare.stance import baselines, classifiers, risk_frames
from conftest import SMOL, T5

pytestmark = pytest.mark.slow

VERIFIER, SERVED = "google/flan-t5-base", "big@http://127.0.0.1:1/v1"
ANSWERS = {"FAVOR": 0.5, "favor.": 0.1, "echoed words": 0.05, "AGAINST": 0.2}
FREE = {"MSP", "Predictive Entropy", "Cross-Model Disagreement", "Evidence-Label Disagreement"}
COSTLY = [method for method in baselines.METHODS if method not in {*FREE, "B-CARE"}]


class Script:
    """Answers for any model, and notes what it is asked. It refuses prompts that hold `refused`."""

    precision, hardware, seconds, machine = "float32", "a script", 2.0, "first"

    def __init__(self):
        self.asked, self.refused, self.likelihoods = [], None, True

    def backend(self, model, *how, **more):
        self.name, self.identity = model, {"model": model, "machine": self.machine}
        return self

    def answer(self, requests):
        self.asked += [(self.name, request) for request in requests]
        yield {
            i: self.reply(request) | {"seconds": self.seconds} for i, request in enumerate(requests)
        }

    def reply(self, request):
        prompt = request.prompt
        if self.refused and self.refused in prompt.text:
            return {"failure": "refused"}
        if isinstance(request, Score):
            return {
                "logprobs": [-1.0, -2.0, -3.0][:: -1 if self.name == ENTAILER else 1][
                    : len(request.options)
                ]
            }
        if request.schema:
            keys = json.loads(request.schema)["required"]
            return {"texts": [json.dumps(dict(zip(keys, [1, 3, 0], strict=False)))]}
        texts = ([*ANSWERS, "FAVOR"] * 2)[: request.samples]
        logprobs = [np.log(ANSWERS[text]) if self.likelihoods else None for text in texts]
        return {"texts": texts, "logprobs": logprobs}


@pytest.fixture
def script(monkeypatch):
    script = Script()
    monkeypatch.setattr(models, "backend", script.backend)
    return script


def classroom(**options):
    return Study(["classroom"], 4, refresh=True, **options)


def chapter(study, models=("tfidf",), verifier=SERVED, panel_size=0, **more):
    given = {"models": models, "verifier": verifier, "panel_size": panel_size}
    return cells.run("05_baselines", study=study, **given, **more)


@pytest.mark.parametrize("model", [T5, SMOL, SERVED])
def test_every_method_has_its_known_value_on_the_panel_only(script, model):
    frame = baselines.load(classroom(prompt_style="paper"), [model, "tfidf"], SERVED, 2)
    own = frame[frame["family"] == "LLM"]
    assert list(own["in_panel"]) == [True, True, False, False]
    assert own.loc[~own["in_panel"], COSTLY].isna().all(axis=None)
    expected = {
        "MSP": 1 - softmax([-1, -2, -3])[0],
        "Predictive Entropy": entropy(softmax([-1, -2, -3])),
        "Same-Model Evidence": 2,
        "p(True)": expit(-1),
        "Self-Verification": expit(-1),
        "Label Entropy": entropy([3, 1]),
        "Variation Ratio": 0.4,
        "Semantic Entropy": entropy([0.6, 0.05, 0.2]),
        "Evidential Semantic Entropy": entropy(np.array([0.6, 0.05, 0.2, 0]) + 0.15 / 4),
        "Evidence-Label Disagreement": 1,
        "Direct Verification": 2,
        "Prediction-Aware Evidence": 2,
        "B-CARE": 2,
    }
    assert own.iloc[0]["prediction"] == "FAVOR"
    assert own.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    # With no second language model there is none to disagree with.
    assert set(baselines.METHODS) - set(baselines.scored(own.head(2))) == {
        "Cross-Model Disagreement"
    }


def test_corrected_predictions_get_samples_of_the_corrected_model(script):
    # The script answers every text alike, so the correction leaves each label a third.
    frame = baselines.load(classroom(), [T5], SERVED, "all")
    assert frame.filter(regex="^p_").to_numpy() == pytest.approx(1 / 3)
    assert set(np.exp(frame["Semantic Entropy"]).round(6)) <= {1, 2, 3}


def test_what_a_shown_label_adds_to_every_text_is_no_risk(script, monkeypatch):
    def reply(request):
        shift = len(request.prompt.before + request.prompt.after) % 7
        return {"logprobs": [-1.0 - shift, -4.0]}

    study = classroom()
    correctness = chapter(study).correctness
    monkeypatch.setattr(script, "reply", reply)
    rows = study.rows().head(1)
    alike = datasets.load("classroom").assign(target="tea", text="text")
    monkeypatch.setattr(datasets, "load", lambda *_: alike)
    shown = pd.concat([rows.assign(prediction=x) for x in datasets.LABELS], ignore_index=True)
    assert correctness(VERIFIER, shown).nunique() == 1
    aware = cells.run("08_prediction_aware").aware_profiles
    fair = aware(study, VERIFIER, shown)
    assert not frames.score(scores.risk, fair).any()
    assert frames.score(scores.risk, aware(study, VERIFIER, shown, centring="blind")).any()


def test_a_larger_panel_asks_only_about_its_new_rows(script):
    study = Study(["classroom"], 4)
    baselines.load(study, [T5], SERVED, 2)
    script.asked.clear()
    baselines.load(study, [T5], SERVED, 3)
    third = study.rows().merge(datasets.load("classroom"))["text"][2]
    assert {request.prompt.text for _, request in script.asked} == {third}


def test_tables_hold_no_generated_text(script, work):
    baselines.load(classroom(prompt_style="paper"), [T5], VERIFIER, 2)
    stored = [file.read_text() for file in (work / "tables").rglob("*.*")]
    assert any("semantic_entropy" in text for text in stored)
    assert not any("echoed" in text for text in stored)


def test_a_failed_prediction_is_left_out_for_every_model_and_method(script):
    study = classroom(prompt_style="paper").but(limit=2)
    script.refused = study.rows().merge(datasets.load("classroom"))["text"][0]
    frame = baselines.load(study, [SERVED, T5], SERVED, "all")
    assert frame["row"].tolist() == [study.rows()["row"][1]] * 2
    assert np.isfinite(frame.loc[frame["model"] == "big", list(baselines.METHODS)].to_numpy()).all()


def test_samples_without_likelihoods_fail_only_the_semantic_methods(script):
    script.likelihoods = False
    row = baselines.load(classroom(), [SERVED], SERVED, 1).iloc[0]
    failed = [method for method in COSTLY if np.isinf(row[method])]
    assert failed == ["Semantic Entropy", "Evidential Semantic Entropy"]


def test_samples_are_read_again_at_their_tables_precision(script, monkeypatch):
    study, wanted = classroom(), []
    methods, script.precision = chapter(study), "bfloat16"
    study.run(methods.label_counts(SMOL))

    def backend(model, precision=None, generates=False):
        wanted.append((model, precision))
        return script.backend(model)

    monkeypatch.setattr(models, "backend", backend)
    study.run(methods.meanings(SMOL))
    assert wanted == [(SMOL, "bfloat16"), (ENTAILER, None)]


def test_p_true_shares_its_demonstrations_and_keeps_braces(script):
    request = chapter(classroom()).true_or_false
    one, other = (
        request(SMOL, "tea", text, datasets.LABELS, shown, ["favor"], prompts.DEMONSTRATIONS).prompt
        for text, shown in [("{shown} {0}", "FAVOR"), ("other", "NONE")]
    )
    assert one.before == other.before
    assert one.before.count("Answer: True") == one.before.count("Answer: False") == 3
    assert one.text == "{shown} {0}"


def test_drawn_labels_follow_the_probabilities_whatever_the_other_rows(script):
    drawn_labels = chapter(classroom()).drawn_labels
    rows = pd.DataFrame({"dataset": "semeval", "model": "m", "row": range(3000)})
    rows = rows.assign(prediction="FAVOR", p_favor=0.8, p_against=0.0, p_none=0.2)
    drawn = drawn_labels(rows)
    assert (drawn["count_favor"] == 5).mean() == pytest.approx(0.8**5, abs=0.025)
    assert (drawn["count_favor"] + drawn["count_none"] == 5).all()
    some = rows.sample(50, random_state=0)
    assert drawn_labels(some).equals(drawn.loc[some.index])
    for other in (
        chapter(classroom(), sampling_seed=1).drawn_labels(some),
        drawn_labels(some.assign(model="n")),
    ):
        assert not other["count_favor"].equals(drawn.loc[some.index, "count_favor"])


def test_the_recorded_risks_follow_their_definitions_row_by_row():
    methods = chapter(Study(["covid19"], 60), risk_frames.LLMS, "large", "recorded")
    frame, drawn, seen = methods.results, methods.drawn_labels(methods.results), set()
    for i, row in frame.iterrows():
        p, counts = (drawn.filter(regex=x).loc[i].to_numpy() for x in ("^p_", "^count_"))
        labels = np.repeat(range(3), counts.astype(int))
        sampled = (labels.astype(str), np.log(p[labels]), labels[:, None] == labels)
        own = row["prediction"]
        a, b = frame.loc[(frame["row"] == row["row"]) & (frame.index != i), "prediction"]
        expected = {
            "Label Entropy": entropy(counts),
            "Variation Ratio": 1 - counts.max() / 5,
            "Semantic Entropy": scores.semantic_entropy(*sampled),
            "Evidential Semantic Entropy": methods.evidential_entropy(*sampled),
            "Cross-Model Disagreement": (own != a) + (own != b) + (len({own, a, b}) == 3),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-7)
        seen.add(expected["Cross-Model Disagreement"])
    assert seen == {0, 1, 2, 3}


def test_unreadable_samples_never_look_safe(script, monkeypatch):
    monkeypatch.setattr(prompts, "read_label", lambda *_: "")
    row = baselines.load(classroom(), [SERVED], SERVED, 1).iloc[0]
    assert [row["Label Entropy"], row["Variation Ratio"]] == pytest.approx([np.log(3), 1])


def test_each_distinct_pair_is_asked_once_even_across_base_models(script):
    baselines.load(classroom(prompt_style="paper"), [T5, SMOL], VERIFIER, 2)
    pairs = Counter(request for name, request in script.asked if name == ENTAILER)
    assert len(pairs) == 2 * 3 * 2
    assert set(pairs.values()) == {1}


def test_corrected_models_are_not_sampled_for_a_comparison(script):
    baselines.load(classroom(), [T5], SERVED, 2)
    assert ENTAILER not in {name for name, _ in script.asked}


def test_costs_come_from_the_manifests(script):
    costs = chapter(classroom(), [SERVED], SERVED, 2).cost_per_row().loc["big"]
    expected = {"classification": 1, "p_true": 2, "samples": 1, "meanings": 6, "ratings": 1}
    assert costs["calls"][list(expected)].to_dict() == expected
    assert costs["seconds"][list(expected)].to_dict() == {x: 2 * n for x, n in expected.items()}


def test_recording_asks_one_model_and_times_its_free_calls_again(script):
    study = Study(["covid19"], 2, refresh=True)
    (part,) = (each for each in study_plan.PLAN if each.name == baselines.PART)
    part.run(study, "google/flan-t5-small")
    assert {name for name, _ in script.asked} == {"google/flan-t5-small", ENTAILER}
    assert {"samples", "meanings", "p_true", "timing"} <= {x.spec["stage"] for x in study.uses}


def test_costs_prefer_the_timed_repeat_of_a_free_method(script):
    study = classroom()
    costs, stage = (
        chapter(study).cost_per_row,
        classifiers.classification(study, "google/flan-t5-small"),
    )
    study.run(stage)
    assert costs().loc[("flan-t5-small", "classification")].tolist() == [1, 2]
    script.seconds, script.machine = 0.5, "quicker"
    study.run(replace(stage, name="timing"))
    assert costs().loc[("flan-t5-small", "classification")].tolist() == [1, 0.5]


def test_the_claim_cannot_hold_while_a_rival_was_not_run(script):
    errors, against_all = np.arange(200) % 2 == 0, chapter(classroom()).against_all
    rows = pd.DataFrame({"dataset": "d", "model": "m", "row": range(200), "is_error": errors})
    perfect, useless = (
        compare.bootstrap(rows.assign(**{"B-CARE": ours, "rival": theirs}), ["B-CARE", "rival"], 50)
        for ours, theirs in [(1.0 * errors, 0.0), (0.0, 1.0 * errors)]
    )
    lead = "+0.500 [+0.500, +0.500] against rival"
    assert against_all(perfect, ["rival", "B-CARE"]) == ("holds", lead)
    partly = ("inconclusive", f"{lead}, with 1 of 2 rivals run")
    assert against_all(perfect, ["rival", "absent"]) == partly
    assert against_all(perfect, ["absent"])[0] == "inconclusive"
    assert against_all(useless, ["rival", "absent"])[0] == "does not hold"
