"""The review panel for JupyterLab."""

import contextlib
import re
import string
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
from IPython import get_ipython

from bcare.errors import UserError
from bcare.review import decisions
from bcare.review.decisions import UNSURE

_HERE = Path(__file__).parent
PLAN_EVERY = 10  # decisions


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


class Panel:
    """Shows a reviewer's undecided items of a `Review`, one by one.

    It asks who is reviewing if the folder is a team's and no `reviewer` is given. With `blind`, an
    item's prediction and evidence leave the kernel only once it has a label.
    """

    def __init__(self, review: Any, blind: bool = True, reviewer: str = "") -> None:
        self.review, self._blind = review, blind
        self._turn = self._current = 0
        self._join(reviewer or review.reviewer)

    def _join(self, name: str) -> None:
        self._person = self.review.named(name)
        # Each step is an item, its decision ("" for a skip), and what the log held before.
        logged: dict[int, str] = self.review.logged(self._person)
        self._history = [(*each, "") for each in logged.items()]
        # Items that were moved to the end, or by a negative number to the front even if decided.
        self._moved: dict[int, int] = {}

    def __repr__(self) -> str:
        return f"{self.review!r} To decide its items, run this cell in JupyterLab."

    def _repr_mimebundle_(self, **options: Any) -> Any:
        kernel, data = getattr(get_ipython(), "kernel", None), {"text/plain": repr(self)}
        # papermill and nbconvert tell the kernel that no person is there. A page that is built from
        # a notebook with any widget would fetch scripts from the network.
        if not (kernel and kernel.get_parent().get("content", {}).get("allow_stdin")):
            return data
        shown, metadata = _Widget(self)._repr_mimebundle_(**options) or ({}, {})
        return shown | data, metadata

    def answer(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Carry out a message from the panel, and return what it should show next."""
        review, notice = self.review, ""
        if message["action"] == "join":
            self._join(message["name"])
        if review.reviewers and not self._person:
            return {"team": review.reviewers}
        try:
            if message["action"] not in ("show", "join"):
                self._act(message)
        except (UserError, OSError) as error:
            notice = f"Not saved. {error}"
        self._turn += 1
        labels = review.labels
        state = {"turn": self._turn, "reviewer": self._person, "last": self._last(), "row": None}
        state["choices"] = [
            {"label": name, "keys": own, "description": labels.meanings.get(name, "")}
            for name, own in zip(labels.names, keys(labels.names), strict=True)
        ]
        try:
            return state | {"notice": notice} | self._next()
        except (UserError, OSError) as error:  # such as a colleague's sheet that cannot be read
            stopped = {"decided": 0, "total": 0, "unsure": 0, "ending": "Run this cell again."}
            return state | stopped | {"notice": notice or str(error)}

    def catch_up(self, action: str) -> None:
        """What can wait until the next item is on the screen."""
        is_decision = action in ("decide", "unsure")
        if action == "undo" or (is_decision and not self._current):
            for listener in self.review.listeners:
                listener()
        elif is_decision and len(self._history) % PLAN_EVERY == 0:
            with contextlib.suppress(UserError, OSError):  # `answer` has shown it
                self.review.plan_again([self._person])

    def _act(self, message: Mapping[str, Any]) -> None:
        action, item = message["action"], self._current
        if message["turn"] != self._turn:
            raise UserError("The panel had moved on: choose again for the item shown.")
        logged = self.review.logged(self._person)
        decide = partial(self.review.decide, reviewer=self._person)
        if action == "revisit":
            self._moved |= dict.fromkeys(self._unsure(), -self._turn)
        elif action == "undo" and self._history:
            item, decision, before = self._history[-1]
            if logged.get(item) == decision:
                decide(item, before, replacing=decision)
            self._history.pop()
            self._moved[item] = -self._turn
        elif action != "undo" and item:
            before = UNSURE if logged.get(item) == UNSURE else ""
            label = {"decide": message.get("label"), "unsure": UNSURE}.get(action)
            label = decide(item, label, replacing=before) if label else ""
            self._history.append((item, label, before))
            self._moved[item] = 0 if label else self._turn

    def _unsure(self) -> list[int]:
        """The items that have no label, although this reviewer has seen them."""
        return [
            item
            for item, own in sorted(self.review.said().items())
            if not decisions.labels_given(own)
            and (not self.review.reviewers or any(each.person == self._person for each in own))
        ]

    def _next(self) -> dict[str, Any]:
        review, waiting = self.review, self.review.waiting(self._person)
        offered = [*waiting, *(item for item, place in self._moved.items() if place < 0)]
        self._current = min(offered, key=lambda item: self._moved.get(item, 0), default=0)
        total = sum(not review.reviewers or self._person in x for x in review.dealt().values())
        state = {"decided": total - len(waiting), "total": total, "unsure": len(self._unsure())}
        if not self._current:
            summary = review.report().summary
            return state | {"ending": f"Your items are decided, and saved.\n{summary}"}
        item = review.entries.loc[self._current]
        row = {"item": self._current, "target": item.target, "text": item.text}
        return state | {"row": row if self._blind else row | {"model": self._model(self._current)}}

    def _last(self) -> str:
        if not self._history:
            return ""
        item, decision, _ = self._history[-1]
        if decision in ("", UNSURE):
            return f"Item {item}: {'you were unsure' if decision else 'skipped'}."
        return f"Item {item}: you chose {decision}.\n{self._model(item)}"

    def _model(self, number: int) -> str:
        item = self.review.look_up([number])[number]
        evidence = ", ".join(f"{name} {value:.3g}" for name, value in item.evidence.items())
        words = f"The prediction is {item.prediction}."
        return f"{words} Evidence: {evidence}." if evidence else words


class _Widget(anywidget.AnyWidget):
    """Rows travel as messages, not as widget state, so a saved notebook holds none of them."""

    _esm = (_HERE / "widget.js").read_text(encoding="utf-8")
    _css = (_HERE / "widget.css").read_text(encoding="utf-8")

    def __init__(self, panel: Panel) -> None:
        super().__init__()

        def reply(_: object, message: Mapping[str, Any], buffers: object) -> None:
            self.send(panel.answer(message))
            panel.catch_up(message["action"])

        self.on_msg(reply)
