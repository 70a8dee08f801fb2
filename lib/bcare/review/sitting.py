"""One person's pass through a review: which item is next, and what each key does."""

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from bcare.errors import UserError
from bcare.review.folder import Review
from bcare.review.report import UNSURE


def keys(labels: Sequence[str]) -> list[list[str]]:
    """Each label's keys: a free character, from its name if possible, and its place if 1 to 9."""
    free = dict.fromkeys(string.ascii_lowercase + string.digits)
    found: list[list[str]] = [[] for _ in labels]
    # Every label gets a chance at its initial before any takes a second choice.
    for pattern in (r"^.", r"(?<![a-z]).", r".", None):
        for label, own in zip(labels, found, strict=True):
            wanted = re.findall(pattern, label.lower()) if pattern else list(free)
            if not own and (key := next((each for each in wanted if each in free), None)):
                own.append(key)
                del free[key]
    if all(digit in free for digit in string.digits):
        for digit, own in zip("123456789", found, strict=False):
            own.append(digit)
    return found


class Sitting:
    """The state behind a review panel. Decisions go to the log; skips last for the sitting."""

    def __init__(self, review: Review, blind: bool = True) -> None:
        self._review, self._blind = review, blind
        self._in_sheets = {each.item for each in review.written()} | set(review.carried())
        self._history = list(review.logged().items())  # (item, decision), with "" for a skip
        self._waiting = list(review.items)
        self._current: int | None = None
        self._turn = 0
        self._choices = [
            {"label": name, "keys": own, "description": review.labels.meanings.get(name, "")}
            for name, own in zip(review.labels.names, keys(review.labels.names), strict=True)
        ]

    def answer(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Carry out a message from the panel, and return what it should show next."""
        notice = ""
        try:
            if message["action"] != "show":
                self._act(message)
        except (UserError, OSError) as error:
            notice = f"Not saved. {error}"
        decided = self._in_sheets | set(self._review.logged())
        self._current = next((item for item in self._waiting if item not in decided), None)
        self._turn += 1
        return {
            "turn": self._turn,
            "choices": self._choices,
            "decided": len(decided),
            "total": len(self._waiting),
            "row": self._row(),
            "last": self._last(),
            "notice": notice,
        }

    def _act(self, message: Mapping[str, Any]) -> None:
        action, item = message["action"], self._current
        if message["turn"] != self._turn:
            raise UserError("The panel had moved on: choose again for the item shown.")
        if action == "undo":
            self._undo()
        elif item is not None and action == "skip":
            self._waiting.remove(item)
            self._waiting.append(item)
            self._history.append((item, ""))
        elif item is not None:
            label = "?" if action == "unsure" else message["label"]
            self._history.append((item, self._review.decide(item, label, replacing="")))

    def _undo(self) -> None:
        if not self._history:
            return
        item, decision = self._history[-1]
        if decision and self._review.logged().get(item) == decision:
            self._review.decide(item, "", replacing=decision)
        self._history.pop()
        self._waiting.remove(item)
        self._waiting.insert(0, item)

    def _row(self) -> dict[str, Any] | None:
        if self._current is None:
            return None
        row = self._review.items[self._current]
        shown = {"item": self._current, "target": row.target, "text": row.text}
        return shown if self._blind else shown | {"model": self._model(self._current)}

    def _last(self) -> str:
        if not self._history:
            return ""
        item, decision = self._history[-1]
        if decision in ("", UNSURE):
            return f"Item {item}: {'you were unsure' if decision else 'skipped'}."
        return f"Item {item}: you chose {decision}.\n{self._model(item)}"

    def _model(self, item: int) -> str:
        row = self._review.items[item]
        evidence = ", ".join(f"{name} {value:.3g}" for name, value in row.evidence.items())
        return f"The prediction is {row.prediction}." + f" Evidence: {evidence}." * bool(evidence)
