"""A chapter's code, run from outside it, and the tables that may stand for it."""

import json

import pytest

from bcare import UserError, paths
from bcare.experiment import cells
from bcare.experiment.study import Study
from bcare.inference.cache import digest
from bcare.qa.questions import QuestionStudy

pytestmark = pytest.mark.slow


def edited(folder, chapter, old, new):
    notebook = json.loads((paths.HOME / "notebooks" / f"{chapter}.ipynb").read_bytes())
    (cell,) = (each for each in notebook["cells"] if old in "".join(each["source"]))
    cell["source"] = "".join(cell["source"]).replace(old, new)
    (folder / f"{chapter}.ipynb").write_text(json.dumps(notebook))


def test_the_chapters_readers_are_those_that_were_recorded(monkeypatch):
    """If this fails, record that reader's tables again, and copy the printed list."""
    found = set()

    def note(reader):
        reader = getattr(reader, "func", reader)
        if not reader.__module__.startswith("bcare."):
            name = reader.__qualname__.replace(".<locals>", "")
            found.add(f"{reader.__module__} {name} {digest(cells.source(reader))[:16]}\n")
        return True

    monkeypatch.setattr(cells, "is_recorded", note)
    model, quiz, cue = "google/flan-t5-base", QuestionStudy(["sciq"], 2), cells.run("13_cue")
    cells.run("02_base_inference").greedy(Study(), model)
    cells.run("05_baselines", study=Study(["covid19"], 2), models=[model]).meanings(model)
    cells.run("12_verifier_strength").adapted(Study())
    cells.run("17_better_classifiers").dropout(Study(), "fine-tuned")
    cue.trained(quiz, cue.answered(quiz), cue.word_counts)
    print(listed := "".join(sorted(found)))
    assert cells.READERS.read_text() == listed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"token_sar": np.mean(by_token)', '"token_sar": np.max(by_token)'),
        ("np.asarray(between) / 0.001", "np.asarray(between) / 0.01"),  # in a helper
    ],
)
def test_an_edit_in_a_copy_of_the_book_never_gets_the_old_table(old, new, tmp_path, monkeypatch):
    study = QuestionStudy(["sciq"], 1, max_calls=0)
    assert len(study.run(cells.run("13_cue").samples)) == 1
    edited(tmp_path, "13_cue", old, new)
    monkeypatch.chdir(tmp_path)
    chapter = cells.run("13_cue")
    assert len(study.run(chapter.overlaps)) == 1
    with pytest.raises(UserError, match="max_calls"):
        study.run(chapter.samples)


def test_a_function_is_known_by_the_helpers_and_constants_that_it_uses(monkeypatch):
    before = cells.source(uses_helper)
    assert "doubled(FACTOR)" in before and "number" in " ".join(before)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert cells.source(uses_helper) != before


FACTOR = 2


def doubled(number):
    return 2 * number


def uses_helper():
    return doubled(FACTOR)
