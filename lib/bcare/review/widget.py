"""The review panel for JupyterLab."""

from pathlib import Path
from typing import Any

import anywidget
from IPython import get_ipython

from bcare.review.folder import Review
from bcare.review.sitting import Sitting

_HERE = Path(__file__).parent


class _Panel(anywidget.AnyWidget):
    """Rows travel as messages, not as widget state, so a saved notebook holds none of them."""

    _esm = (_HERE / "widget.js").read_text(encoding="utf-8")
    _css = (_HERE / "widget.css").read_text(encoding="utf-8")

    def __init__(self, sitting: Sitting) -> None:
        super().__init__()
        self.on_msg(lambda _, message, buffers: self.send(sitting.answer(message)))


def _is_attended() -> bool:
    """Whether a person ran this cell. papermill and nbconvert tell the kernel that none did."""
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


class Reviewer:
    """Shows a review's undecided items one by one. Make it the last line of a cell.

    With `blind`, an item's prediction and evidence leave the kernel only once it has a label.
    """

    def __init__(self, review: Review | str | Path, blind: bool = True) -> None:
        self.review = review if isinstance(review, Review) else Review.open(review)
        self._sitting = Sitting(self.review, blind)

    def __repr__(self) -> str:
        return "The review panel needs a running kernel: run this cell in JupyterLab."

    def _repr_mimebundle_(self, **options: Any) -> Any:
        # A page built from a notebook that made any widget would fetch scripts from the network.
        if not _is_attended():
            return {"text/plain": repr(self)}
        data, metadata = _Panel(self._sitting)._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": repr(self)}, metadata
