"""Write a file of 50,000 real tweets, on which to time `bcare rank`. It holds source texts.

The benchmarks have about 37,000, so the rest are asked about again with another target. The
predictions and their confidence are random, which does not change the time.
"""

import sys

import numpy as np
import pandas as pd

from bcare.experiment import datasets

ROWS = 50_000

if __name__ == "__main__":
    tweets = pd.concat(
        datasets.load(name, split)
        for name in datasets.BENCHMARKS
        for split in ("train", "dev", "test")
    )
    tweets = tweets[["target", "text"]].drop_duplicates().sample(frac=1, random_state=0)
    rows = pd.concat([tweets, tweets.assign(target="the government")]).drop_duplicates()
    generator = np.random.default_rng(0)
    made_up = {
        "prediction": generator.choice(datasets.LABELS, ROWS),
        "confidence": generator.uniform(0.34, 1, ROWS).round(6),
    }
    rows.head(ROWS).assign(**made_up).to_csv(sys.argv[1], index=False)
