"""`bcare check`: a few calls that say what a model behind an endpoint can be used for."""

import argparse
from typing import Any

from bcare.errors import UserError


def _run(arguments: argparse.Namespace) -> None:
    from bcare.inference import prompts, ratings
    from bcare.inference.backends.endpoint import Endpoint
    from bcare.inference.calls import TOKENS, Generate, Request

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
        read, written = (reply.get(kind) for kind in TOKENS)
        cost = (
            f", with {read:,} prompt and {written or 0:,} completion tokens a row" if read else ""
        )
        failures.append(reply.get("failure"))
        print(f"{use}: " + (f"no ({failures[-1]})." if failures[-1] else f"yes{cost}."))
    if failures[0]:
        raise UserError(f"{endpoint.name} cannot be the verifier: {failures[0]}.")


def add(commands: Any) -> None:
    """Add `check` to the subcommands."""
    parser = commands.add_parser("check", help="try a model behind an endpoint, in a few calls")
    parser.add_argument("model", metavar="NAME@URL", help="its key is read from BCARE_API_KEY")
    parser.set_defaults(run=_run)
