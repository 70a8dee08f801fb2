"""The parts of the prose pages that are written at each build, as MyST files to include."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
from IPython.core.inputtransformer2 import TransformerManager

from bcare import paths
from bcare.builder import dataflow
from bcare.builder.study_plan import PLAN
from bcare.chapter import explorer, parameters
from bcare.chapter.notebook import CLAIMS_KEY, FINDINGS_KEY, plain
from bcare.experiment import coverage, table_store
from bcare.inference import models
from bcare.stance import large_verifier

CUE_CHAPTER = "13_cue"  # a released name
VERDICTS = ["holds", "does not hold", "inconclusive", "not recorded", "not applicable"]
_NO_CLAIM = "No chapter of this build judges such a claim."


def write(
    folder: Path,
    seconds: Mapping[Path, float],
    given: Mapping[str, Any],
    sources: Sequence[Path] = (),
) -> None:
    """Write every generated part, from the executed notebooks, their sources and the manifests."""
    timings = [
        {"Chapter": _link(path.stem), "Seconds": f"{taken:.0f}"} for path, taken in seconds.items()
    ]
    changed = ", ".join(f"`{name}` = {plain(value)}" for name, value in given.items())
    opening = f"It was built with {changed}." if given else "It was built with every default."
    if skipped := len(sources) - len(seconds) if sources else 0:
        opening += f" **{skipped} of its chapters were not run**, and show no results."
    findings = [(_link(each["chapter"]), each["text"]) for each in gathered(seconds, FINDINGS_KEY)]
    parts = {
        **_scorecards(gathered(seconds, CLAIMS_KEY)),
        "headline": "".join(f"{text} See {link}" for link, text in findings[:1]),
        "provenance": large_verifier.PROVENANCE,
        "findings": "\n\n".join(f"**{link}**<br>{text}" for link, text in findings),
        "explorer": explorer.element(gathered(seconds, explorer.KEY)),
        "parameters": markdown(_parameters(sources)),
        "build": f"{opening}\n\n{markdown(pd.DataFrame(timings))}",
        "coverage": markdown(_coverage()),
        **_tables(),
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
    """The findings, claims or queues that executed notebooks left, each with its `chapter`."""
    return [
        entry | {"chapter": path.stem}
        for path in notebooks
        for cell in json.loads(path.read_bytes())["cells"]
        for output in cell.get("outputs", [])
        for entry in output.get("metadata", {}).get(key, [])
    ]


def _scorecards(entries: list[dict[str, str]]) -> dict[str, str]:
    """A table each for B-CARE's claims, CUE's and our own, and the number of each verdict."""
    claims = pd.DataFrame(entries) if entries else pd.DataFrame(columns=["verifier"])
    whose = claims.reindex(columns=["whose"])["whose"].fillna("B-CARE")
    bcare, cue, ours = (claims[whose == each] for each in ("B-CARE", "CUE", "ours"))
    counted = [
        bcare.assign(Claims="B-CARE's, with the verifier " + bcare["verifier"].map(plain)),
        cue.assign(Claims="CUE's, once for each source of answers"),
        ours.assign(Claims="Our own, once for each verifier"),
    ]
    return {
        "standing": _standing(bcare),
        "scorecard": _scorecard(bcare, "The paper", "Verifier: "),
        "scorecard_cue": _scorecard(cue, "The paper", ""),
        "scorecard_ours": _scorecard(ours, "What we expected", "Verifier: "),
        "verdicts": _tally(pd.concat(counted)) if entries else _NO_CLAIM,
    }


def _standing(claims: pd.DataFrame) -> str:
    """The claims as one list per outcome, over the verifiers under which each could be judged."""
    if claims.empty:
        return _NO_CLAIM
    headings = {
        ("holds",): "Holds under every verifier that could test it",
        ("holds", "inconclusive"): "Holds under one verifier, inconclusive under another",
        ("does not hold", "holds"): "Holds under one verifier, fails under another",
        ("does not hold",): "Does not hold",
        ("does not hold", "inconclusive"): "Fails under one verifier, inconclusive under another",
        ("inconclusive",): "Inconclusive",
        (): "Not tested, or not applicable",
    }
    lists: dict[str, list[str]] = {heading: [] for heading in headings.values()}
    for (statement, chapter), judged in claims.groupby(["statement", "chapter"], sort=False):
        outcome = tuple(sorted(set(judged["verdict"]) & set(VERDICTS[:3])))
        lists[headings[outcome[:2]]].append(_claim_link(statement, chapter))
    return "\n".join(
        f"- **{heading}:** {'; '.join(links)}." for heading, links in lists.items() if links
    )


def _claim_link(statement: str, chapter: str) -> str:
    return f"[{plain(statement)}](/notebooks/{chapter}.ipynb)"


def _scorecard(claims: pd.DataFrame, expected: str, prefix: str) -> str:
    """A row per claim, with a column per verifier or source of answers."""
    if claims.empty:
        return _NO_CLAIM
    rows = []
    for (statement, chapter), judged in claims.groupby(["statement", "chapter"], sort=False):
        row = {"Claim": _claim_link(statement, chapter)}
        row[expected] = plain(judged["paper"].iloc[0])
        for each in judged.itertuples():
            verdict = f"[{each.verdict}]{{.verdict .{each.verdict.replace(' ', '-')}}}"
            details = [plain(text) for text in (each.ours, each.rows) if text.strip("–- ")]
            column = prefix + plain(each.verifier)
            row[column] = "<br>".join(filter(None, [row.get(column), verdict, *details]))
        rows.append(row)
    return markdown(pd.DataFrame(rows).fillna("–"))


def _tally(claims: pd.DataFrame) -> str:
    tally = pd.crosstab(claims["Claims"], claims["verdict"]).loc[claims["Claims"].unique()]
    return markdown(tally.filter(items=VERDICTS).rename(columns=str.capitalize).reset_index())


def _parameters(notebooks: Iterable[Path]) -> pd.DataFrame:
    """A row for each parameter's default and comment, with the chapters that share them."""
    chapters: dict[tuple[str, str, str], list[str]] = {}
    for path in notebooks:
        cells = [c for c in nbformat.read(path, as_version=4).cells if c.cell_type == "code"]
        declares = ["parameters" in cell.metadata.get("tags", []) for cell in cells]
        head, body = (
            "\n".join(c.source for c, tagged in zip(cells, declares, strict=True) if tagged is kind)
            for kind in (True, False)
        )
        defaults, comments = parameters.assigned(head), parameters.comments(head)
        fed = dataflow.reaching_summaries(TransformerManager().transform_cell(body), defaults)
        for name, default in defaults.items():
            mark = "†" if name in fed - {"max_calls", "refresh"} else ""  # these change no result
            shown = ", ".join(map(str, default)) if isinstance(default, list) else default
            key = (f"`{name}`", plain(shown) or "(empty)", plain(comments[name]))
            link = f"[{plain(path.stem.partition('_')[0])}](/notebooks/{path.name})"
            chapters.setdefault(key, []).append(link + mark)
    rows = [(*key, ", ".join(links)) for key, links in chapters.items()]
    table = pd.DataFrame(rows, columns=["Parameter", "Default", "Meaning", "Chapters"])
    return table.sort_values("Parameter", kind="stable")


def _coverage() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Part": f"`{part.name}`",
            "Rows per dataset recorded": f"{coverage.rows(part.name):,}",
            "Planned": f"{part.rows:,}",
        }
        for part in {part.name: part for part in PLAN}.values()
    )


def _runs() -> pd.DataFrame:
    """Every run behind a shipped table. What a stage's manifest does not say is a dash, or 0."""
    runs = []
    for path in sorted(table_store.SHIPPED.glob("*/*.json")):
        manifest = json.loads(path.read_bytes())
        spec = manifest.get("spec", {})
        for run in manifest.get("runs", []):
            libraries = run["setting"].get("libraries", {})
            runs.append(
                {
                    "Table": f"{path.parent.name}/{path.stem}",
                    "Stage": path.parent.name.replace("_", " "),
                    "Model": models.short_name(spec.get("model") or "–"),
                    "Revision": (spec.get("revision") or "–")[:7],
                    "Precision": manifest.get("precision") or "–",
                    "Date": run["setting"]["date"],
                    "Hardware": run["setting"]["hardware"],
                    "Libraries": [f"{name} {version}" for name, version in libraries.items()],
                    "Rows": run["cost"].get("rows", 0),
                    "Calls": run["cost"].get("calls", 0),
                    "Minutes": run["cost"].get("seconds", 0) / 60,
                }
            )
    return pd.DataFrame(runs)


def _tables() -> dict[str, str]:
    """The cost of each stage and model, and as HTML, which renders faster, that of each table."""
    runs = _runs()

    def totals(*by: str) -> pd.DataFrame:
        sums = runs.groupby(list(by))[["Rows", "Calls", "Minutes"]].sum()
        minutes = sums["Minutes"].map("{:,.1f}".format)
        return sums.map("{:,.0f}".format).assign(Minutes=minutes).reset_index()

    used = {name: sorted(set(runs[name].explode().dropna())) for name in ("Hardware", "Libraries")}
    setting = [f"- {name}: {plain('; '.join(values))}." for name, values in used.items()]
    by_stage = markdown(totals("Stage", "Model", "Revision", "Precision"))
    by_table = totals("Table", "Date", "Precision").to_html(index=False, border=0, classes="table")
    return {"tables": "\n".join([by_stage, "", *setting]), "every_table": by_table}
