"""An exam's result on the terminal, in the report's own words."""

from collections import Counter
from enum import Enum
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from reports import wording
from rop_clinical import Basis, Grade, Laterality, Plus, Severity, Sign, Stage, Zone, eye_name
from rop_worker.terminal import printable

_SCALES: dict[str, type[Enum]] = {"severity": Severity, "stage": Stage, "zone": Zone, "plus": Plus}
_SIGNS = {"aggressive": "Aggressive ROP", "laser": "Laser scars"}
_STYLES = {"urgent": "bold red", "review": "bold yellow", "incomplete": "bold yellow", "routine": "bold green"}


def describe(patient_id: str, result: dict[str, Any]) -> Group:
    """`result` has the shape that `rop grade --json` prints."""
    priority = result["priority"]
    notes = [*result["reasons"], *result.get("flags", ())]
    for eye in result["eyes"]:
        refusals = Counter(image["reason"] for image in eye["images"] if not image["gradable"])
        notes += [f"{_name(eye)}: {wording.count(n, 'image')} not graded. {reason}" for reason, n in refusals.items()]
    return Group(
        Text.assemble(f"Patient {printable(patient_id) or '(no ID)'}: ", (priority.upper(), _STYLES[priority])),
        Text(f"Severity: {wording.verdict(_grade(Severity, result['severity']))}"),
        Text(f"Advice: {result['advice']}"),
        Text(),
        _eyes(result["eyes"]),
        Text(),
        *(Text(f"- {note}") for note in notes),
    )


def _eyes(eyes: list[dict[str, Any]]) -> Table:
    table = Table("", *map(_name, eyes), box=None, pad_edge=False, padding=(0, 2))
    for key, scale in _SCALES.items():
        table.add_row(key.capitalize(), *(_eye_verdict(scale, eye[key], treated=eye["treated"]) for eye in eyes))
    for key, name in _SIGNS.items():
        table.add_row(name, *(_sign_verdict(_grade(Sign, eye[key])) for eye in eyes))
    probabilities = (None if eye["treated"] else eye["rop_probability"] for eye in eyes)  # It would count the scars.
    table.add_row("ROP probability", *("-" if p is None else wording.probability(p) for p in probabilities))
    table.add_row("Images graded", *(f"{sum(i['gradable'] for i in e['images'])} of {len(e['images'])}" for e in eyes))
    return table


def _name(eye: dict[str, Any]) -> str:
    return eye_name(eye["laterality"] and Laterality(eye["laterality"]))


def _eye_verdict(scale: type[Enum], written: dict[str, Any], *, treated: bool) -> str:
    grade = _grade(scale, written)
    if treated and not grade.assessed and scale is not Plus:
        return "Treated; not staged" if scale is Stage else "Not given after treatment"
    return wording.verdict(grade)


def _sign_verdict(sign: Grade[Sign]) -> str:
    return "; ".join(filter(None, [wording.verdict(sign), wording.not_excluded(sign).lower()]))


def _grade(scale: type[Enum], grade: dict[str, Any]) -> Grade[Any]:
    estimate = None if grade["estimate"] is None else scale(grade["estimate"])
    return Grade(estimate, frozenset(map(scale, grade["possible"])), Basis(grade["basis"]))
