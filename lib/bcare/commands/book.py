"""`bcare book`, `sweep`, `init` and `record`: build, vary, copy and record the book."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bcare import paths
from bcare.builder import book as builder
from bcare.builder import edition, running, study_plan
from bcare.errors import UserError
from bcare.files.typed import tell

Pairs = Sequence[tuple[str, str]]


def book(
    out: Path = Path("_build"), profile: str = "default", given: Pairs = (), **options: Any
) -> None:
    page = builder.build(out, builder.read_profile(profile) | dict(given), **options)
    tell([f"The book is at {page}"])


def sweep(chapter: Path, grid: Sequence[Sequence[str]], out: Path, given: Pairs = ()) -> None:
    values = {name: texts for name, *texts in grid}
    if not all(values.values()):
        raise UserError("Each -g needs its values, as in -g budget 0.1 0.2.")
    if not chapter.is_file():
        chapter = builder.home() / "notebooks" / f"{chapter.stem}.ipynb"
    if not chapter.is_file():
        raise UserError(f"There is no chapter {chapter.stem}: name one such as 04_ranking_errors.")
    tell([f"The results are in {running.sweep(chapter, values, dict(given), out)}"])


def init(folder: Path, student: bool = False, course: bool = False) -> None:
    if course:
        names = ", ".join(edition.write_course(folder))
        tell([f"Run nbgrader in {folder}. Its assignments are {names}."])
    else:
        edition.write(folder, student)
        tell([f"Run `jupyter lab` in {folder}, and open README.md."])


def record(
    summaries: bool = False, check: bool = False, dry_run: bool = False, **options: Any
) -> None:
    if summaries:
        builder.record_summaries()
    elif check:
        with builder.fresh_summaries(builder.plan(paths.HOME, {})) as work:
            builder.check_summaries(work)
    elif dry_run:
        options.pop("step", None)
        needed = study_plan.calls_needed(**options)
        for name, count in [*needed.items(), ("in all", sum(needed.values()))]:
            print(f"{count:>9,}  {name}")
        tell(["No call was made. Those that depend on earlier replies are estimated."])
    else:
        study_plan.record(**options)
