"""The parts of the prose pages that are written at each build, as MyST files to include."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from bcare import coverage, large_verifier, models, paths, records
from bcare.notebook import CLAIMS_KEY, FINDINGS_KEY, plain
from bcare.recording import PLAN


def write(folder: Path, seconds: Mapping[Path, float], given: Mapping[str, Any]) -> None:
    """Write every generated part, from the executed notebooks and the shipped manifests."""
    timings = [
        {"Chapter": _link(path.stem), "Seconds": f"{taken:.0f}"} for path, taken in seconds.items()
    ]
    changed = ", ".join(f"`{name}` = {plain(value)}" for name, value in given.items())
    opening = f"It was built with {changed}." if given else "It was built with every default."
    findings = [
        f"- {each['text']} See {_link(each['chapter'])}" for each in gathered(seconds, FINDINGS_KEY)
    ]
    parts = {
        **_scorecard(pd.DataFrame(gathered(seconds, CLAIMS_KEY))),
        "headline": "".join(findings[:1]).removeprefix("- "),
        "provenance": large_verifier.PROVENANCE,
        "findings": "\n".join(findings),
        "build": f"{opening}\n\n{markdown(pd.DataFrame(timings))}",
        "coverage": markdown(_coverage()),
        "tables": _tables(),
    }
    for name, text in parts.items():
        paths.replace(folder / f"{name}.txt", text + "\n")


def markdown(frame: pd.DataFrame) -> str:
    """A frame, whose cells are already Markdown, as a Markdown table."""
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _link(chapter: str) -> str:
    return f"{{doc}}`/notebooks/{chapter}`"


def gathered(notebooks: Iterable[Path], key: str) -> list[dict[str, str]]:
    """The findings or claims that executed notebooks left, each with its `chapter`."""
    return [
        entry | {"chapter": path.stem}
        for path in notebooks
        for cell in nbformat.read(path, as_version=4).cells
        for output in cell.get("outputs", [])
        for entry in output.get("metadata", {}).get(key, [])
    ]


def _scorecard(claims: pd.DataFrame) -> dict[str, str]:
    """The claims with a column per verifier, and the number of each verdict."""
    if claims.empty:
        return dict.fromkeys(["scorecard", "verdicts"], "No chapter of this build judges a claim.")
    rows = []
    for (statement, chapter), judged in claims.groupby(["statement", "chapter"], sort=False):
        row = {"Claim": f"[{plain(statement)}](/notebooks/{chapter}.ipynb)"}
        row["The paper"] = plain(judged["paper"].iloc[0])
        for each in judged.itertuples():
            verdict = f"[{each.verdict}]{{.verdict .{each.verdict.replace(' ', '-')}}}"
            details = [plain(text) for text in (each.ours, each.rows) if text.strip("–- ")]
            row[f"Verifier: {plain(each.verifier)}"] = "<br>".join([verdict, *details])
        rows.append(row)
    tally = pd.crosstab(claims["verifier"].map(plain).rename("Verifier"), claims["verdict"])
    order = ["holds", "does not hold", "inconclusive", "not recorded", "not applicable"]
    tally = tally.filter(items=order).rename(columns=str.capitalize).reset_index()
    return {"scorecard": markdown(pd.DataFrame(rows).fillna("–")), "verdicts": markdown(tally)}


def _coverage() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Part": part.name,
            "Rows per dataset recorded": f"{coverage.rows(part.name):,}",
            "Planned": f"{part.rows:,}",
        }
        for part in {part.name: part for part in PLAN}.values()
    )


def _tables() -> str:
    runs = pd.DataFrame(
        {
            "Stage": record.spec["stage"],
            "Model": models.short_name(record.spec["model"]),
            "Revision": record.spec["revision"][:7],
            "Precision": record.precision,
            "Hardware": run["setting"]["hardware"],
            **run["cost"],
        }
        for record in map(records.read, sorted(records.SHIPPED.glob("*/*.json")))
        for run in record.runs
        if record.precision
    )
    totals = runs.groupby(["Stage", "Model", "Revision", "Precision"]).sum(numeric_only=True)
    table = pd.DataFrame(
        {
            "Rows": totals["rows"].map("{:,.0f}".format),
            "Calls": totals["calls"].map("{:,.0f}".format),
            "Minutes": (totals["seconds"] / 60).map("{:,.1f}".format),
        }
    )
    return f"Hardware: {'; '.join(runs['Hardware'].unique())}.\n\n{markdown(table.reset_index())}"
