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
_FINDINGS = ("rop", "stage", "plus", "severity", "aggressive", "laser")  # A whole is at least as bad as its parts.
_LINKED = ("rop", "stage", "plus", "severity", "aggressive")


class Contradiction(ValueError):
    """Labels that cannot all be true."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(message)
        self.label = label


def given(labels: Labels) -> dict[str, Any]:
    """The labels that have a value."""
    return {name: value for name in LABELS if (value := getattr(labels, name)) is not None}


def spell(value: Any) -> str:
    """A label as the manifest writes it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).removesuffix(".0")


@lru_cache(maxsize=4096)
def settle(labels: Labels) -> Labels:
    """Fill in every label that the others make certain. Raises Contradiction."""
    known = {name: value for name, value in given(labels).items() if name in _LINKED}
    treated = bool(labels.laser)
    eyes = _fitting(known, treated)
    if not eyes:
        subsets = (names for size in range(2, len(known) + 1) for names in combinations(known, size))
        *others, last = next(names for names in subsets if not _fitting({n: known[n] for n in names}, treated))
        against = " with ".join(f"{name} {spell(known[name])}" for name in others)
        raise Contradiction(last, f"{last} {spell(known[last])} contradicts {against}")
    certain = {name: eyes[0][name] for name in _LINKED if len({eye[name] for eye in eyes}) == 1}
    if labels.severity is None and labels.rop is not False and (labels.plus is None or labels.stage is None):
        certain.pop("aggressive", None)  # A stage alone does not say that anyone looked for it.
    if treated:  # Scars are no stage, and a treated retina is not a normal one.
        certain = {name: value for name, value in certain.items() if name != "stage" and value is not Severity.NORMAL}
    settled = replace(labels, **certain)
    return settled if settled == labels else settle(settled)


def differences(one: Labels, other: Labels) -> list[str]:
    """The labels that both give, and give differently."""
    theirs = given(other)
    return [name for name, value in given(one).items() if theirs.get(name, value) != value]


def combine(descriptions: Iterable[Labels]) -> Labels:
    """Everything that several descriptions of one thing say. Raises Contradiction."""
    known: dict[str, Any] = {}
    for labels in descriptions:
        for name, value in given(labels).items():
            if known.setdefault(name, value) != value:
                raise Contradiction(name, f"{name} {spell(value)} contradicts {name} {spell(known[name])}")
    return settle(Labels(**known))


def worst_of(parts: Sequence[Labels]) -> Labels:
    """The worst of each label, where every part has it or one is as bad as can be."""
    if len(parts) == 1:
        return parts[0]
    labels: dict[str, Any] = {}
    for name, scale in SCALES.items():
        values = [getattr(part, name) for part in parts if name != "zone" or part.rop is not False]
        if values and (None not in values or scale[-1] in values):
            labels[name] = max((value for value in values if value is not None), key=scale.index)
    if len(scores := [part.plus_score for part in parts if part.plus_score is not None]) == len(parts):
        labels["plus_score"] = max(scores)
    return Labels(**labels)


def excess(part: Labels, whole: Labels) -> str | None:
    """A label on which a photograph is worse than its eye, or an eye than its exam."""
    for name in _FINDINGS:
        ours, theirs = getattr(part, name), getattr(whole, name)
        if ours is not None and theirs is not None and _badness(ours) > _badness(theirs):
            return name
    return None


def _badness(value: Enum | bool) -> int:
    return rank(value) if isinstance(value, Enum) else int(value)


def _fitting(known: dict[str, Any], treated: bool) -> list[dict[str, Any]]:
    if "stage" in known:  # Whoever stages an aggressive eye also says that it is one.
        known = {"aggressive": False} | known if known["stage"] < Stage.THREE else known
    eyes = [eye for eye in _possible_eyes(treated) if known.items() <= eye.items()]
    if known.get("stage") is Stage.NONE and not treated and not known.keys() & {"plus", "severity"}:
        return [eye for eye in eyes if eye["rop"] == eye["aggressive"]]  # Stage 0 alone is how people write no ROP.
    return eyes


def _possible_eyes(treated: bool) -> Iterator[dict[str, Any]]:
    for rop, stage, plus, aggressive in product((False, True), Stage, Plus, (False, True)):
        # Plus disease with no stage, and a treated eye, are ROP to some graders and not to others.
        if rop == (aggressive or stage > Stage.NONE) or (rop and (treated or plus is Plus.PLUS)):
            severity = Severity.URGENT if aggressive else severity_of(stage, plus)
            yield {"rop": rop, "stage": stage, "plus": plus, "severity": severity, "aggressive": aggressive}
