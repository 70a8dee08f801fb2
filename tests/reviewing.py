"""A small ranked file for the tests of reviews, made from the classroom sample."""

import numpy as np
import pandas as pd

from bcare import paths
from bcare.files import prediction_file, tables
from bcare.files.labels import STANCES
from bcare.triage import ordering

AWKWARD = [
    "=1+1",
    "<script>window.broken = true</script><img src='none.png' onerror='window.broken = true'>",
    'Café "au lait"; NA,\nand a second line 🚲',
    "007",
]


def sample_file(path, rows=60):
    """Its riskiest rows have `AWKWARD` texts. `gold` stands in for the reviewer."""
    random = np.random.default_rng(0)
    table = pd.read_csv(paths.DATA / "classroom.csv", keep_default_na=False)
    table = table.sample(rows, random_state=0, ignore_index=True)
    gold = pd.Index(STANCES).get_indexer(table["gold"])
    predicted = (gold + (random.random(rows) < 0.3)) % 3
    evidence = np.round(np.eye(3)[gold] + 1.5 * random.random((rows, 3)), 3)
    table.insert(0, "id", [f"0{10**18 + row}" for row in range(rows)])
    table["prediction"] = np.array(STANCES)[predicted]
    table[[f"evidence_{name.lower()}" for name in STANCES]] = evidence
    tables.write(table, path)
    table = ordering.rank(prediction_file.read(path), budget=12).table
    table.iloc[: len(AWKWARD), table.columns.get_loc("text")] = AWKWARD
    tables.write(table, path)
    return path
