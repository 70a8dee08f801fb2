"""The chapters on a user's own file: parameters, exports, sweeps and a book with a scorecard."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest

from bcare import UserError, compare, paths, stats
from bcare.builder import running
from bcare.chapter import notebook
from bcare.commands import cli
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.stance import risk_frames
from made_up import FIVE, TWO, write

CHAPTER = paths.HOME / "notebooks" / "04_ranking_errors.ipynb"


def auroc(path):
    rows = risk_frames.load(Study([str(path)]), ["own"], verifier="own")
    return compare.measure(rows, ["B-CARE"])["AUROC"].item()


@pytest.mark.parametrize("labels", [TWO, FIVE])
def test_a_file_is_a_dataset_and_an_edited_one_is_read_anew(labels, tmp_path):
    for seed in [0, 1]:
        expected = write(tmp_path / "mine.csv", labels, 300 + seed, seed)
        assert auroc(tmp_path / "mine.csv") == pytest.approx(expected)


def test_a_bad_file_stops_the_book_before_any_work(tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("target,text,prediction\nlanes,yes,FAVOR\n")
    words = ["book", "-p", "datasets", str(tmp_path / "mine.csv"), "--out", str(tmp_path / "out")]
    assert cli.main(words) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert "gold" in said and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_own_predictions_on_a_benchmark_need_no_call(tmp_path):
    rows = datasets.load("covid19").assign(prediction="FAVOR")
    rows[["target", "text", "prediction"]].sample(frac=1, random_state=0).to_csv(
        tmp_path / "mine.csv", index=False
    )
    study = Study(["covid19"], limit="all", max_calls=0)
    found = risk_frames.load(study, [str(tmp_path / "mine.csv")], "google/flan-t5-large")
    assert found["is_error"].mean() == pytest.approx((rows["gold"] != "FAVOR").mean())


@pytest.mark.slow
def test_a_sweep_exports_each_run_gathers_them_and_resumes(tmp_path):
    expected, out = write(tmp_path / "mine.csv", FIVE), tmp_path / "sweep"
    fixed = {"datasets": str(tmp_path / "mine.csv"), "resamples": "50"}
    given = [word for pair in fixed.items() for word in ("-p", *pair)]
    assert cli.main(["sweep", CHAPTER.stem, "-g", "budget", "10%", *given, "--out", str(out)]) == 0
    (first,) = (out / "runs").glob("*.ipynb")
    made = first.stat().st_mtime_ns
    found = pd.read_csv(running.sweep(CHAPTER, {"budget": ["10%", "60"]}, fixed, out))
    assert first.stat().st_mtime_ns == made and set(found["budget"]) == {"10%", "60"}
    assert found["value"].sub(expected).abs().min() < 1e-12
    folder = first.with_suffix("") / CHAPTER.stem
    assert json.loads((folder / "run.json").read_text())["parameters"]["budget"] == 0.1
    assert r"\begin{tabular}" in (folder / "table-01.tex").read_text()
    figures = [path.read_bytes() for path in folder.glob("*.pdf")]
    assert figures and not any(b"/Type3" in each for each in figures)
    with pytest.raises(UserError, match="budget"):
        running.sweep(CHAPTER, {"budgte": ["10%"]}, fixed, out)


def test_an_export_replaces_its_own_files_and_keeps_an_edited_one(tmp_path, monkeypatch):
    history, frame = [], pd.DataFrame({"n": [1]})
    monkeypatch.setattr(notebook, "get_ipython", lambda: SimpleNamespace(user_ns={"In": history}))

    def run(*cells):
        monkeypatch.setattr(notebook, "_export", notebook.Export(tmp_path / "out", [], {}))
        for cell in cells:
            history.append(f"notebook.table({cell})")
            notebook.table(frame)
        return sorted(path.name for path in (tmp_path / "out").glob("*.csv"))

    assert run("a", "a", "b") == ["table-01.csv", "table-02.csv"]
    (tmp_path / "out" / "table-01.csv").write_text("mine")
    assert run("a") == ["table-01.csv", "table-01.kept-1.csv"]
    assert (tmp_path / "out" / "table-01.kept-1.csv").read_text() == "mine"


def test_an_export_is_exact_as_csv_and_as_shown_in_latex(tmp_path, monkeypatch):
    monkeypatch.setattr(notebook, "get_ipython", lambda: SimpleNamespace(user_ns={"In": [""]}))
    monkeypatch.setattr(notebook, "_export", notebook.Export(tmp_path, [], {}))
    cells = {("a", "lead"): [stats.Interval(0.12345, 0.1, 0.2, 1)], ("a", "share"): [-1e-9]}
    frame = pd.DataFrame(cells, pd.Index(["x_y"], name="Method"))
    notebook.table(frame, {("a", "share"): "{:.0%}"})
    assert (tmp_path / "table-01.csv").read_text(encoding="utf-8-sig").splitlines() == [
        'Method,a: lead,"a: lead, low","a: lead, high",a: share',
        "x_y,0.12345,0.1,0.2,-1e-09",
    ]
    assert r"x\_y & 0.123 [0.100, 0.200] & 0\% \\" in (tmp_path / "table-01.tex").read_text()
