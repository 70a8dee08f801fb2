"""`bcare evaluate` and `bcare learn`: what gold labels in a ranked file are good for."""

import argparse
import json
from pathlib import Path
from typing import Any

from bcare.commands import options
from bcare.errors import UserError

_AT_RANDOM = "The result holds for the whole file only if those were drawn at random."


def _evaluate(arguments: argparse.Namespace) -> None:
    from bcare.triage import evaluation, reopening

    ranked = reopening.read(
        arguments.file, options.layout(arguments), ["gold"], not arguments.score
    )
    if arguments.score or arguments.against or arguments.by:
        if arguments.plot:
            raise UserError(
                "--plot draws the file's own order: leave out --score, --against, --by."
            )
        names = ("budget", "resamples", "level", "seed", "score", "against", "by")
        table = evaluation.frame(ranked, **{name: getattr(arguments, name) for name in names})
        options.tell(ranked.notes)
        shown = table.to_string(index=False, float_format="{:.3f}".format, na_rep="undefined")
        print(table.to_json(orient="records", indent=1) if arguments.json else shown)
        return
    resamples = evaluation.RESAMPLES if arguments.resamples is None else arguments.resamples
    result = evaluation.evaluate(
        ranked, arguments.budget, resamples, arguments.level, arguments.seed
    )
    if arguments.plot:
        evaluation.save_plot(ranked, result["budget"], arguments.plot)
    options.tell(filter(None, [*ranked.notes, evaluation.caution(result)]))
    if result["unlabelled"]:
        options.tell(
            [f"Only {result['n']:,} of {len(ranked.tidy):,} rows have a gold label. {_AT_RANDOM}"]
        )
    if arguments.json:
        print(json.dumps(result, indent=1))
        return
    print(f"{result['errors']:,} of {result['n']:,} labelled predictions are wrong.\n")
    print(evaluation.table(result).to_string(), end="\n\n")
    if result["auroc"] is None:
        print("A ranking can be judged only where some predictions are right and some wrong.")
        return
    print(f"No ranking could capture more than {result['capture_ceiling']:.3f} with this budget.")
    if result["resamples"]:
        print(f"Brackets hold {100 * arguments.level:g}% bootstrap intervals.")


def _learn(arguments: argparse.Namespace) -> None:
    from bcare import error_model, paths
    from bcare.files import prediction_file

    if arguments.out.suffix.lower() != ".json":
        raise UserError(f"Cannot write {arguments.out}: name a file that ends in .json.")
    if arguments.out.exists():
        try:
            error_model.load(arguments.out.read_text(encoding="utf-8", errors="replace"))
        except UserError:
            raise UserError(
                f"{arguments.out} is not an earlier model: choose another name."
            ) from None
    given = prediction_file.read(arguments.file, options.layout(arguments), ["gold"])
    known = given.take(
        (given.tidy[["gold", "prediction"]] != "").all(axis=1).to_numpy().nonzero()[0]
    )
    options.tell(given.notes)
    if known.evidence is None or known.tidy.empty:
        raise UserError(f"{arguments.file} needs the evidence from `bcare rank`, and gold labels.")
    predicted, names = known.tidy["prediction"], known.labels.names
    model = error_model.fit(
        predicted != known.tidy["gold"],
        known.evidence,
        known.labels.indices(predicted),
        known.probabilities,
        labels=names,
        verifiers=known.verifiers,
    )
    paths.replace(arguments.out, model.dumps())
    options.tell([f"Learnt from {model.rows:,} rows, {model.errors:,} of them wrong. {_AT_RANDOM}"])


def add(commands: Any) -> None:
    """Add `evaluate` and `learn` to the subcommands."""
    parser = commands.add_parser("evaluate", help="measure a ranking against gold labels")
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="with the columns risk, prediction and gold")
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", type=Path, metavar="FILE", help="also draw the curves, as PNG, SVG or PDF")
    add("--budget", default="0.2", help="for error capture: a share, or a count (default: 0.2)")
    add("--resamples", type=int, help="for the intervals (default: 1000, or 10000 with --against)")
    for name, value, words in [
        ("--score", "NAME", "a column risk_NAME to measure, or bcare, entropy or msp"),
        ("--against", "NAME", "a rival score: gives paired differences, with Holm's correction"),
        ("--by", "COLUMN", "measure each value of this column apart"),
    ]:
        add(name, action="append", default=[], metavar=value, help=words)
    add("--level", type=float, default=0.95, help="of the intervals")
    add("--seed", type=int, default=0, help="of the resamples")
    options.add_layout(parser)
    parser.set_defaults(run=_evaluate)

    parser = commands.add_parser("learn", help="fit an error probability to some gold labels")
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a ranked file with gold labels on random rows")
    add("--out", type=Path, required=True, metavar="FILE.json", help="for `bcare rank --ranker`")
    options.add_layout(parser)
    parser.set_defaults(run=_learn)
