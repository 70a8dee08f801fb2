"""What int8 costs a compact verifier: its AUROC on TF-IDF's dev errors, beside float32's."""

import argparse

import pandas as pd

from bcare import compare
from bcare.experiment import datasets, frames
from bcare.experiment.study import KEY, Study
from bcare.inference import adapters, calls, models
from bcare.inference.verifier import Verifier
from bcare.stance import risk_frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verifier", nargs="?", default=adapters.DEFAULT)
    parser.add_argument("--rows", type=int, default=200, help="dev rows per dataset")
    arguments = parser.parse_args()
    study = Study(limit=arguments.rows, split="dev")
    rows = study.rows().merge(pd.concat(datasets.load(name, "dev") for name in study.datasets))
    verifier = Verifier(arguments.verifier)
    asked = [verifier.requests(x.target, x.text) for x in rows.itertuples()]
    judged = risk_frames.predictions(study, ["tfidf"])
    for precision in ["int8", "float32"]:
        replies = calls.ask_each(models.backend(arguments.verifier, precision), asked)
        rated = rows[KEY].copy()
        rated[frames.class_columns("evidence", datasets.LABELS)] = list(map(verifier.read, replies))
        judged[precision] = risk_frames.with_evidence(judged, rated)["B-CARE"]
    drawn = compare.bootstrap(judged, ["int8", "float32"])
    print(f"{len(rows)} rows: float32 {drawn.mean('float32'):.4f}")
    print(f"int8 less float32: {drawn.mean('int8', minus='float32'):+.4f}")


if __name__ == "__main__":
    main()
