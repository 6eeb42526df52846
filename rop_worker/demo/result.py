"""An exam's result on the terminal, in the report's own words."""

from collections import Counter
from enum import Enum
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from reports import wording
from rop_clinical import Laterality, Plus, Severity, Sign, Stage, Zone, eye_name, read_grade
from rop_clinical.plurals import count
from rop_worker.text.escaping import printable

_GRADES: dict[str, tuple[str, type[Enum]]] = {
    "severity": ("Severity", Severity),
    "stage": ("Stage", Stage),
    "zone": ("Zone", Zone),
    "plus": ("Plus", Plus),
    "aggressive": ("Aggressive ROP", Sign),
    "laser": ("Laser scars", Sign),
}
_STYLES = {"urgent": "bold red", "review": "bold yellow", "incomplete": "bold yellow", "routine": "bold green"}


def describe(patient_id: str, result: dict[str, Any]) -> Group:
    """Lay out a result, which has the shape that `rop grade --json` prints."""
    priority = result["priority"]
    notes = [*result["reasons"], *result.get("flags", ())]
    for eye in result["eyes"]:
        refusals = Counter(image["reason"] for image in eye["images"] if not image["gradable"])
        notes += [f"{_name(eye)}: {count(n, 'image')} not graded. {reason}" for reason, n in refusals.items()]
    return Group(
        Text.assemble(f"Patient {printable(patient_id) or '(no ID)'}: ", (priority.upper(), _STYLES[priority])),
        Text(f"Severity: {wording.verdict(read_grade(Severity, result['severity']))}"),
        Text(f"Advice: {result['advice']}"),
        Text(),
        _eyes(result["eyes"]),
        Text(),
        *(Text(f"- {note}") for note in notes),
    )


def _eyes(eyes: list[dict[str, Any]]) -> Table:
    table = Table("", *map(_name, eyes), box=None, pad_edge=False, padding=(0, 2))
    for key, (label, scale) in _GRADES.items():
        table.add_row(label, *(wording.verdict(read_grade(scale, eye[key])) for eye in eyes))
    table.add_row("ROP probability", *map(_probability, eyes))
    table.add_row("Images graded", *map(_graded, eyes))
    return table


def _probability(eye: dict[str, Any]) -> str:
    if eye["rop_probability"] is None:
        return "-"
    return wording.probability(eye["rop_probability"])


def _graded(eye: dict[str, Any]) -> str:
    graded = [image for image in eye["images"] if image["gradable"]]
    return f"{len(graded)} of {len(eye['images'])}"


def _name(eye: dict[str, Any]) -> str:
    return eye_name(eye["laterality"] and Laterality(eye["laterality"]), disputed=eye["side_disputed"])
