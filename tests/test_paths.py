"""The one way to write a user's file."""

import pytest

from bcare import paths


def names(folder):
    return sorted(path.name for path in folder.glob("*.csv"))


def test_our_own_output_is_replaced_in_silence(tmp_path, capsys):
    for text in ("first", "second"):
        paths.write(tmp_path / "out.csv", text)
    assert names(tmp_path) == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "second"
    assert not capsys.readouterr().err


def test_every_edit_is_kept_and_named(tmp_path, capsys):
    path = tmp_path / "out.csv"
    for edit in ("mine", "mine too"):
        path.write_text(edit)
        paths.write(path, "ours")
    assert [(tmp_path / name).read_text() for name in names(tmp_path)] == [
        "ours",
        "mine",
        "mine too",
    ]
    assert "kept as out.kept-2.csv" in capsys.readouterr().err


def test_our_output_copied_over_another_file_is_kept(tmp_path):
    paths.write(tmp_path / "a.csv", "week 1")
    (tmp_path / "b.csv").write_text("week 1")
    paths.write(tmp_path / "b.csv", "week 2")
    assert (tmp_path / "b.kept-1.csv").read_text() == "week 1"


def test_a_failed_write_changes_nothing(tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(ZeroDivisionError), paths.writing(tmp_path / "out.csv") as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert names(tmp_path) == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "mine"
