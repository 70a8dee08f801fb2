"""A chapter's tables and figures as files for a paper, with what made them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from bcare import paths, versioned
from bcare.experiment import own, table_store
from bcare.files import tables
from bcare.stats import Interval

FORMAT = 1
MANIFEST = "run.json"
_FILES = re.compile(r"(table|figure|claims)-\d+(-\d+)?\.(csv|tex|pdf)")


class Export:
    """Writes into `folder`, in place of an earlier run's files.

    A file is numbered after its cell's place among the chapter's `cells` that show such a thing,
    so other parameters never give its name to another result.
    """

    def __init__(self, folder: Path, cells: Sequence[str], parameters: Mapping[str, Any]) -> None:
        self._folder, self._cells, self._seen = folder, list(cells), Counter[str]()
        for path in folder.glob("*"):
            if _FILES.fullmatch(path.name):
                path.unlink()
        lists = (each for each in parameters.values() if isinstance(each, list))
        files = [name for each in lists for name in each if own.is_file(str(name))]
        made = {
            "parameters": parameters,
            "files": {name: own.read(name).digest for name in files},
            **table_store.run(None)["setting"],
        }
        paths.replace(folder / MANIFEST, versioned.dumps(FORMAT, made))

    def _path(self, kind: str, cell: str) -> Path:
        if cell.strip() not in self._cells:  # a reader's own, or one that was edited
            self._cells.append(cell.strip())
        place = self._cells.index(cell.strip())
        name = f"{kind}-{1 + sum(f'notebook.{kind}(' in x for x in self._cells[:place]):02}"
        self._seen[name] += 1
        return self._folder / (name + f"-{self._seen[name]}" * (self._seen[name] > 1))

    def table(self, frame: pd.DataFrame, style: Any, cell: str, kind: str = "table") -> None:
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
        path = self._path(kind, cell)
        tables.write(pd.DataFrame(found), path.with_suffix(".csv"))
        paths.replace(path.with_suffix(".tex"), style.to_latex(hrules=True))

    def figure(self, cell: str) -> None:
        """The current figure as PDF, with TrueType fonts, since publishers refuse Type 3."""
        with plt.rc_context({"pdf.fonttype": 42}):
            plt.savefig(self._path("figure", cell).with_suffix(".pdf"), bbox_inches="tight")


def _heading(name: Any) -> str:
    return ": ".join(map(str, name)) if isinstance(name, tuple) else str(name)
