"""What the networks that `rop train` adds to a bundle say of one view."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rop_clinical import Box, Circle, Grade, Plus, Point, Severity, Sign, Stage, not_assessed, rank, worst
from rop_clinical.grades import T, highest
from rop_worker.grading.preprocess.view import Array

_LIKELY = 0.8
_NO_STAGE, _NO_PLUS = not_assessed(Stage), not_assessed(Plus)
_NO_SIGN, _NO_SEVERITY = not_assessed(Sign), not_assessed(Severity)


@dataclass(frozen=True)
class Opinion:
    rop_probability: float | None = None
    suspicious: bool = False  # It forbids calling the view normal.
    replaces: frozenset[str] = frozenset()  # The screen's grades that give way to it. Otherwise the worse stands.
    poor: bool | None = None  # Too poor to grade.
    stage: Grade[Stage] = _NO_STAGE
    plus: Grade[Plus] = _NO_PLUS
    aggressive: Grade[Sign] = _NO_SIGN
    laser: Grade[Sign] = _NO_SIGN
    severity: Grade[Severity] = _NO_SEVERITY
    plus_probability: float | None = None
    plus_score: float | None = None
    aggressive_probability: float | None = None
    laser_probability: float | None = None
    boxes: tuple[Box, ...] = ()  # In the source frame.
    disc: Circle | None = None  # In the view, as are the next two.
    fovea: Point | None = None
    heat: Array | None = None  # 0-1.

    @property
    def finds_disease(self) -> bool:
        """Such a view must reach a reader, however poor it is."""
        grades: tuple[Grade[Any], ...] = (self.stage, self.plus, self.aggressive, self.laser, self.severity)
        likely = self.suspicious and (self.rop_probability or 0) >= _LIKELY
        return likely or any(min(map(rank, grade.candidates)) > 0 for grade in grades)


NO_OPINION = Opinion()


def merge(opinions: Sequence[Opinion]) -> Opinion:
    """The worst that any of them says."""

    def gravest(scale: type[T], grades: Iterable[Grade[T]]) -> Grade[T]:
        return worst(scale, (grade for grade in grades if grade.assessed))

    return Opinion(
        rop_probability=highest(o.rop_probability for o in opinions),
        suspicious=any(o.suspicious for o in opinions),
        replaces=frozenset(name for o in opinions for name in o.replaces),
        poor=max((o.poor for o in opinions if o.poor is not None), default=None),
        stage=gravest(Stage, (o.stage for o in opinions)),
        plus=gravest(Plus, (o.plus for o in opinions)),
        aggressive=gravest(Sign, (o.aggressive for o in opinions)),
        laser=gravest(Sign, (o.laser for o in opinions)),
        severity=gravest(Severity, (o.severity for o in opinions)),
        plus_probability=highest(o.plus_probability for o in opinions),
        plus_score=highest(o.plus_score for o in opinions),
        aggressive_probability=highest(o.aggressive_probability for o in opinions),
        laser_probability=highest(o.laser_probability for o in opinions),
        boxes=tuple(box for o in opinions for box in o.boxes),
        disc=next((o.disc for o in opinions if o.disc), None),
        fovea=next((o.fovea for o in opinions if o.fovea), None),
        heat=next((o.heat for o in opinions if o.heat is not None), None),
    )
