"""Ranked files for the tests of reviews, and reviewers who know the truth."""

import numpy as np
import pandas as pd

import bcare
from bcare import paths
from bcare.files import tables
from bcare.files.labels import STANCES
from bcare.review.widget import Reviewer

AWKWARD = [
    "=1+1",
    "<script>window.broken = true</script><img src='none.png' onerror='window.broken = true'>",
    'Café "au lait"; NA,\nand a second line 🚲',
    "007",
]
EVIDENCE = [f"evidence_{name.lower()}" for name in STANCES]


def sample_file(path, rows=60):
    """From the classroom sample. Its riskiest rows have `AWKWARD` texts, and `gold` is known."""
    random = np.random.default_rng(0)
    table = pd.read_csv(paths.DATA / "classroom.csv", keep_default_na=False)
    table = table.sample(rows, random_state=0, ignore_index=True)
    gold = pd.Index(STANCES).get_indexer(table["gold"])
    predicted = (gold + (random.random(rows) < 0.3)) % 3
    table.insert(0, "id", [f"0{10**18 + row}" for row in range(rows)])
    table["prediction"] = np.array(STANCES)[predicted]
    table[EVIDENCE] = np.round(np.eye(3)[gold] + 1.5 * random.random((rows, 3)), 3)
    table = bcare.rank(table, budget=12).sort_values("rank")
    table.iloc[: len(AWKWARD), table.columns.get_loc("text")] = AWKWARD
    tables.write(table, path)
    return path


def simulated(rows, seed=0, skill=0.0):
    """Predictions whose confidence is informative, with evidence that by default is noise."""
    random = np.random.default_rng(seed)
    gold = random.integers(3, size=rows)
    chances = np.exp(2 * (1.5 * np.eye(3)[gold] + random.normal(size=(rows, 3))))
    chances /= chances.sum(axis=1, keepdims=True)
    table = pd.DataFrame({"id": range(rows), "target": random.choice(["trams", "parks"], rows)})
    table["text"] = [f"Text {seed} number {row}" for row in range(rows)]
    table["gold"], table["prediction"] = np.take(STANCES, [gold, chances.argmax(axis=1)])
    table[[f"p_{name.lower()}" for name in STANCES]] = chances.round(4)
    table[EVIDENCE] = (skill * np.eye(3)[gold] + 2 * random.random((rows, 3))).round(3)
    return table


def truth(review):
    """The gold label of every item that a review may ever offer."""
    rows = review.rows()
    gold = dict(zip(zip(rows["target"], rows["text"], strict=True), rows["gold"], strict=True))
    return {
        number: gold.get(item[:2])
        for number, item in review.look_up(list(review.entries.index)).items()
    }


def sheet(review, decided=(), name="queue.csv"):
    """A sheet of the review's as a spreadsheet holds it, with some decisions filled in."""
    table = tables.read(review.folder / name, ["item", "text"]).astype({"item": int})
    return table.assign(decision=table["item"].map(dict(decided)).astype(object).fillna(""))


def other(label):
    """A label that is not this one."""
    return "NONE" if label != "NONE" else "FAVOR"


class Window:
    """The browser's side of a panel."""

    def __init__(self, review, **options):
        self.panel, self.state = Reviewer(review, **options), {}
        self.press("show")

    @property
    def item(self):
        return self.state["row"] and self.state["row"]["item"]

    def press(self, action, label=None, **more):
        message = {"action": action, "label": label, "turn": self.state.get("turn"), **more}
        self.state = self.panel.answer(message)
        self.panel.catch_up(action)
        return self.state.get("row") and self.item

    def work(self, labels, most=10**6):
        """Decide what is offered, and return those items."""
        done = []
        while self.item and len(done) < most:
            done.append(self.item)
            self.press("decide", labels[self.item])
            assert not self.state["notice"]
        return done
