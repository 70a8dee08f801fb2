"""`bcare evaluate` and `bcare learn`: what gold labels in a ranked file are good for."""

import argparse
import json
from pathlib import Path
from typing import Any

from bcare.commands import options
from bcare.errors import UserError

_AT_RANDOM = "The result holds for the whole file only if those were drawn at random."


def _show(table: Any, as_json: bool) -> None:
    shown = table.to_string(index=False, float_format="{:.3f}".format, na_rep="undefined")
    print(table.to_json(orient="records", indent=1) if as_json else shown)


def _refuse_corrected(given: Any) -> None:
    if given.headers["gold"] in ("corrected", "decision") and "stratum" in given.table:
        raise UserError(
            "A review's rows are not a random sample, and its unreviewed rows are not known to be "
            "right: name the review's folder in place of this file."
        )


def _outcome(arguments: argparse.Namespace) -> Any:
    from bcare.review.folder import Review

    return options.outcome(Review.open(arguments.file, encoding=arguments.encoding))


def _evaluate_review(arguments: argparse.Namespace) -> None:
    from bcare.review import weighting

    if arguments.plot or arguments.score or arguments.against or arguments.by:
        raise UserError(
            "A review's own order is measured: leave out --plot, --score, --against, --by."
        )
    resamples = 1000 if arguments.resamples is None else arguments.resamples
    table = weighting.evaluate(_outcome(arguments), resamples, arguments.level, arguments.seed)
    options.tell(
        ["The audit has too few errors for an interval."] * bool(table["low"].isna().all())
    )
    _show(table, arguments.json)


def _evaluate(arguments: argparse.Namespace) -> None:
    from bcare.triage import evaluation, reopening

    if arguments.file.is_dir():
        return _evaluate_review(arguments)
    ranked = reopening.read(
        arguments.file, options.layout(arguments), ["gold"], not arguments.score
    )
    _refuse_corrected(ranked)
    if arguments.score or arguments.against or arguments.by:
        if arguments.plot:
            raise UserError(
                "--plot draws the file's own order: leave out --score, --against, --by."
            )
        names = ("budget", "resamples", "level", "seed", "score", "against", "by")
        table = evaluation.frame(ranked, **{name: getattr(arguments, name) for name in names})
        options.tell(ranked.notes)
        return _show(table, arguments.json)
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
    if arguments.file.is_dir():
        from bcare.review import weighting

        model = weighting.learn(_outcome(arguments))
        paths.replace(arguments.out, model.dumps())
        return options.tell([f"Learnt from {model.rows:,} rows, weighted by the review's design."])
    given = prediction_file.read(arguments.file, options.layout(arguments), ["gold"])
    _refuse_corrected(given)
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
    add(
        "file", type=Path, metavar="FILE", help="with risk, prediction and gold; or a review folder"
    )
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
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="with gold labels on random rows; or a review folder",
    )
    add("--out", type=Path, required=True, metavar="FILE.json", help="for `bcare rank --ranker`")
    options.add_layout(parser)
    parser.set_defaults(run=_learn)
