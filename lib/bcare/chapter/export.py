"""A chapter's tables and figures as files for a paper, with what made them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython

from bcare import paths, versioned
from bcare.chapter import parameters
from bcare.experiment import table_store
from bcare.files import tables
from bcare.stats import Interval

FORMAT = 1
_FILES = re.compile(r"(table|figure|claims)-\d+(-\d+)?\.(csv|tex|pdf)")


class Export:
    """Writes into `folder`, in place of an earlier run's files. One that was edited is kept.

    A file is numbered after its cell's place among the chapter's `cells` that show such a thing,
    so other parameters never give its name to another result.
    """

    def __init__(self, folder: Path, cells: Sequence[str], values: Mapping[str, Any]) -> None:
        self._folder, self._cells = folder, list(cells)
        self._seen = Counter[tuple[str, int]]()
        for path in folder.glob("*"):
            if _FILES.fullmatch(path.name) and paths.is_ours(path):
                path.unlink()
        files = {str(path): paths.checksum(path) for path in parameters.files(values)}
        made = {"parameters": values, "files": files, **table_store.run(None)["setting"]}
        paths.write(folder / "run.json", versioned.dumps(FORMAT, made))

    def _path(self, kind: str) -> Path:
        history = get_ipython().user_ns["In"]
        if (cell := history[-1].strip()) not in self._cells:  # a reader's own, or an edited one
            self._cells.append(cell)
        earlier = self._cells[: self._cells.index(cell)]
        name = f"{kind}-{1 + sum(f'notebook.{kind}(' in each for each in earlier):02}"
        self._seen[name, len(history)] += 1
        count = self._seen[name, len(history)]
        return self._folder / (f"{name}-{count}" if count > 1 else name)

    def table(self, frame: pd.DataFrame, style: Any, kind: str = "table") -> None:
        """CSV at full precision, an interval as three columns; and LaTeX, as the page shows it."""
        flat = frame.set_axis([_heading(name) for name in frame.columns], axis=1)
        flat = flat.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        found: dict[str, Any] = {}
        for name, cells in flat.items():
            ends = pd.DataFrame(
                asdict(x) if isinstance(x, Interval) else {"estimate": x} for x in cells
            )
            found[str(name)] = ends.get("estimate")
            found |= {f"{name}, {end}": ends[end] for end in ("low", "high") if end in ends}
        path = self._path(kind)
        tables.write(pd.DataFrame(found), path.with_suffix(".csv"))
        paths.write(path.with_suffix(".tex"), style.to_latex(hrules=True))

    def figure(self) -> None:
        """The current figure as PDF, with TrueType fonts, since publishers refuse Type 3."""
        path = self._path("figure").with_suffix(".pdf")
        with plt.rc_context({"pdf.fonttype": 42}), paths.writing(path) as draft:
            plt.savefig(draft, format="pdf", bbox_inches="tight")


def _heading(name: Any) -> str:
    return ": ".join(map(str, name)) if isinstance(name, tuple) else str(name)
