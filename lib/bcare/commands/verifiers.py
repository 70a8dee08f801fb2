"""`bcare check` tries a model behind an endpoint, and `bcare distil` adapts a compact verifier."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from bcare.commands import options
from bcare.errors import UserError
from bcare.inference import adapters, models, prompts, ratings
from bcare.inference.backends.endpoint import Endpoint
from bcare.inference.calls import TOKENS, Generate, Request


def _check(arguments: argparse.Namespace) -> None:
    endpoint, labels = Endpoint(arguments.model), tuple(ratings.MEANINGS)
    text, target, _ = prompts.DEMONSTRATIONS[0]
    label = prompts.classify(target, text, labels, prompts.INSTRUCTION)
    uses: dict[str, Request] = {
        "As a verifier": ratings.blind(target, text, labels),
        "As a base model, with label probabilities": label,
        "For sampled answers": Generate(label.prompt, 8, temperature=1.0, top_p=0.9),
    }
    failures = []
    for use, request in uses.items():
        # Past the cache, which would answer for a server that no longer does.
        (reply,) = (each for batch in endpoint.answer([request]) for each in batch.values())
        read, written = (reply.get(kind, 0) for kind in TOKENS)
        cost = f", with {read:,} prompt and {written:,} completion tokens a row" if read else ""
        failures.append(reply.get("failure"))
        print(f"{use}: " + (f"no ({failures[-1]})." if failures[-1] else f"yes{cost}."))
    if failures[0]:
        raise UserError(f"{endpoint.name} cannot be the verifier: {failures[0]}.")


def _distil(arguments: argparse.Namespace) -> None:
    from bcare.files import prediction_file
    from bcare.files.labels import LabelSet

    given = prediction_file.read_rated(arguments.file, options.layout(arguments))
    options.tell(given.notes)
    assert given.evidence is not None
    evidence, labels, out = given.evidence.copy(), given.labels.names, arguments.out.expanduser()
    if start := adapters.find(arguments.verifier):
        # A verifier learns nothing from the rows that it rated itself.
        own = [row for row, name in enumerate(given.verifiers) if start.signed(name)]
        evidence[own] = float("nan")
        if own:
            options.tell([f"Leaving out the {len(own):,} rows that {arguments.verifier} rated."])
        known = tuple(map(LabelSet(start.labels).find, labels))
        if len(set(known) - {""}) == len(known):
            labels = known
    how = (arguments.verifier, arguments.epochs, arguments.seed)
    rows = models.distil(given.tidy, evidence, labels, out, *how)
    place = shlex.quote(str(out if out.parent != Path() else f"./{out}"))
    options.tell([f"Learnt from {rows:,} rows. Use it with `bcare rank FILE --verifier {place}`."])


def add(commands: Any) -> None:
    """Add `distil` and `check` to the subcommands."""
    parser = commands.add_parser("distil", help="train a compact verifier on a file's evidence")
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="with target, text and evidence_<label>")
    add("--out", type=Path, required=True, metavar="DIR", help="for `bcare rank --verifier`")
    add("--verifier", default="compact", metavar="NAME", help="to start from (default: compact)")
    add("--epochs", type=int, default=adapters.EPOCHS, help="passes (default: %(default)s)")
    add("--seed", type=int, default=0, help="of the order of the rows")
    options.add_layout(parser)
    parser.set_defaults(run=_distil)

    parser = commands.add_parser("check", help="try a model behind an endpoint, in a few calls")
    parser.add_argument("model", metavar="NAME@URL", help="its key is read from BCARE_API_KEY")
    parser.set_defaults(run=_check)
