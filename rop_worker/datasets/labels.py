"""What labels imply, and when they contradict each other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from enum import Enum
from functools import lru_cache
from itertools import combinations, product
from typing import Any

from rop_clinical import Plus, Severity, Stage, Zone, rank, severity_of
from rop_worker.datasets.rows import Labels

LABELS = tuple(field.name for field in fields(Labels))
# Each from best to worst.
SCALES: dict[str, Sequence[Any]] = {
    "rop": (False, True),
    "severity": tuple(Severity),
    "stage": tuple(Stage),
    "plus": tuple(Plus),
    "zone": tuple(Zone),
    "aggressive": (False, True),
    "laser": (False, True),
}
# In these, an eye is at least as bad as each of its photographs, and an exam as each of its eyes.
_FINDINGS = ("rop", "stage", "plus", "severity", "aggressive", "laser")
_LINKED = ("rop", "stage", "plus", "severity", "aggressive")  # Each of these limits what the others can be.


class Contradiction(ValueError):
    """Labels that cannot all be true."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(message)
        self.label = label


def given(labels: Labels) -> dict[str, Any]:
    """Return the labels that have a value, by name."""
    values = {name: getattr(labels, name) for name in LABELS}
    return {name: value for name, value in values.items() if value is not None}


def spell(value: Any) -> str:
    """Return a label's value as the manifest writes it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).removesuffix(".0")


@lru_cache(maxsize=4096)
def settle(labels: Labels) -> Labels:
    """Fill in every label that follows from the others. Raises Contradiction.

    It lists every combination of findings that fits the labels. A value that all of them share is certain.
    """
    known = {name: value for name, value in given(labels).items() if name in _LINKED}
    treated = bool(labels.laser)
    eyes = _fitting_eyes(known, treated)
    if not eyes:
        *others, last = _smallest_conflict(known, treated)
        against = " with ".join(f"{name} {spell(known[name])}" for name in others)
        raise Contradiction(last, f"{last} {spell(known[last])} contradicts {against}")

    certain = {}
    for name in _LINKED:
        values = {eye[name] for eye in eyes}
        if len(values) == 1:
            certain[name] = values.pop()
    if labels.severity is None and labels.rop is not False and (labels.plus is None or labels.stage is None):
        certain.pop("aggressive", None)  # A stage alone does not say that anyone looked for it.
    if treated:  # Scars are no stage, and a treated retina is not a normal one.
        certain = {name: value for name, value in certain.items() if name != "stage" and value is not Severity.NORMAL}
    settled = replace(labels, **certain)
    if settled == labels:
        return settled
    return settle(settled)


def differences(one: Labels, other: Labels) -> list[str]:
    """Return the names of the labels that both give, and give differently."""
    theirs = given(other)
    return [name for name, value in given(one).items() if theirs.get(name, value) != value]


def combine(descriptions: Iterable[Labels]) -> Labels:
    """Join several descriptions of one photograph, eye or exam into one. Raises Contradiction."""
    known: dict[str, Any] = {}
    for labels in descriptions:
        for name, value in given(labels).items():
            if known.setdefault(name, value) != value:
                raise Contradiction(name, f"{name} {spell(value)} contradicts {name} {spell(known[name])}")
    return settle(Labels(**known))


def worst_of(parts: Sequence[Labels]) -> Labels:
    """Return the worst value of each label among the parts, such as an eye's photographs.

    A label stays empty if some part lacks it, unless another part already has its worst possible value.
    """
    if len(parts) == 1:
        return parts[0]
    labels: dict[str, Any] = {}
    for name, scale in SCALES.items():
        # A part without ROP has no zone.
        values = [getattr(part, name) for part in parts if name != "zone" or part.rop is not False]
        if values and (None not in values or scale[-1] in values):
            labels[name] = max((value for value in values if value is not None), key=scale.index)
    scores = [part.plus_score for part in parts if part.plus_score is not None]
    if len(scores) == len(parts):
        labels["plus_score"] = max(scores)
    return Labels(**labels)


def excess(part: Labels, whole: Labels) -> str | None:
    """Return the name of a label in which a photograph is worse than its eye, or an eye than its exam, if any."""
    for name in _FINDINGS:
        ours = getattr(part, name)
        theirs = getattr(whole, name)
        if ours is not None and theirs is not None and _badness(ours) > _badness(theirs):
            return name
    return None


def _badness(value: Enum | bool) -> int:
    return rank(value) if isinstance(value, Enum) else int(value)


def _smallest_conflict(known: dict[str, Any], treated: bool) -> tuple[str, ...]:
    """Return the names of the fewest of these contradictory labels that still contradict each other."""
    for size in range(2, len(known)):
        for names in combinations(known, size):
            if not _fitting_eyes({name: known[name] for name in names}, treated):
                return names
    return tuple(known)


def _fitting_eyes(known: dict[str, Any], treated: bool) -> list[dict[str, Any]]:
    """Return the combinations of findings that agree with the known labels."""
    if "stage" in known and known["stage"] < Stage.THREE:
        known = {"aggressive": False} | known  # Whoever stages an aggressive eye also says that it is one.
    eyes = [eye for eye in _possible_eyes(treated) if known.items() <= eye.items()]
    if known.get("stage") is Stage.NONE and not treated and not known.keys() & {"plus", "severity"}:
        return [eye for eye in eyes if eye["rop"] == eye["aggressive"]]  # Stage 0 alone is how people write no ROP.
    return eyes


def _possible_eyes(treated: bool) -> Iterator[dict[str, Any]]:
    """Yield every combination of the linked labels that an eye can have."""
    for rop, stage, plus, aggressive in product((False, True), Stage, Plus, (False, True)):
        # Plus disease with no stage, and a treated eye, are ROP to some graders and not to others.
        if rop == (aggressive or stage > Stage.NONE) or (rop and (treated or plus is Plus.PLUS)):
            severity = Severity.URGENT if aggressive else severity_of(stage, plus)
            yield {"rop": rop, "stage": stage, "plus": plus, "severity": severity, "aggressive": aggressive}
