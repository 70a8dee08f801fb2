"""The queue as Label Studio tasks, and that tool's export as decisions."""

import json
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from bcare import paths
from bcare.errors import UserError
from bcare.files.labels import LabelSet
from bcare.review import decisions
from bcare.review.decisions import Decision
from bcare.review.sheets import Item

FOLDER = "label-studio"


def write(folder: Path, review: str, items: Mapping[int, Item], labels: LabelSet) -> None:
    """Write `tasks.json`, in the queue's order and with no prediction, and `config.xml`."""
    tasks = [
        {"data": {"review": review, "item": number, "target": item.target, "text": item.text}}
        for number, item in items.items()
    ]
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Header", value="$target")
    ElementTree.SubElement(view, "Text", name="text", value="$text")
    choices = ElementTree.SubElement(
        view, "Choices", name="decision", toName="text", required="true"
    )
    for name in [*labels.names, "?"]:
        hint = labels.meanings.get(name, "unsure" * (name == "?"))
        ElementTree.SubElement(choices, "Choice", value=name, **{"hint": hint} if hint else {})  # type: ignore[arg-type]
    ElementTree.indent(view)
    paths.replace(folder / "tasks.json", json.dumps(tasks, indent=1) + "\n")
    paths.replace(folder / "config.xml", ElementTree.tostring(view, "unicode") + "\n")


def is_export(path: Path) -> bool:
    """Whether a file is JSON, as Label Studio's export is and no table that we read is."""
    return path.suffix.lower() == ".json" and path.is_file()


def read(path: Path, review: str, items: Mapping[int, Item], labels: LabelSet) -> list[Decision]:
    """The choices in an export of the format "JSON". A task that was skipped has none."""
    try:
        chosen = [
            (task["data"], annotation["completed_by"], choice)
            for task in json.loads(path.read_bytes())
            for annotation in task["annotations"]
            for result in annotation["result"]
            for choice in result["value"].get("choices", ())
            if not annotation.get("was_cancelled")
        ]
    except (ValueError, LookupError, TypeError):
        raise UserError(
            f'{path} is not Label Studio\'s export in the format "JSON": export it so, or move it.'
        ) from None
    found = []
    for data, user, choice in chosen:
        if data.get("review") != review or data.get("item") not in items:
            raise UserError(f"{path} belongs to another review: use it with that review's folder.")
        if not (decision := decisions.meaning(choice, labels)):
            raise UserError(
                f"{path} has {choice!r} for item {data['item']}: {decisions.cure(labels)}."
            )
        who = f"user {user['id'] if isinstance(user, dict) else user}"
        found.append(Decision(data["item"], decision, f"{who} in {path.name}", who))
    return found
