"""The scales of the International Classification of ROP, and a grade on one of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum
from typing import Generic, TypeVar


class Laterality(StrEnum):
    """Which eye, by DICOM's codes."""

    RIGHT = "R"
    LEFT = "L"


# Every scale below lists its members from best to worst; `rank` depends on that order.


class Stage(IntEnum):
    """The stage of ROP: none, a line, a ridge, vessels growing out of the retina, partial and total detachment."""

    NONE = 0
    ONE = 1
    TWO = 2
    THREE = 3
    FOUR = 4
    FIVE = 5


class Plus(StrEnum):
    """How dilated and tortuous the vessels around the optic disc are."""

    NORMAL = "normal"
    PRE_PLUS = "pre-plus"
    PLUS = "plus"


class Sign(StrEnum):
    """Whether a sign, such as aggressive ROP or laser scars, is there."""

    ABSENT = "absent"
    PRESENT = "present"


class Zone(StrEnum):
    """How near to the optic disc the ROP lies. Zone I is the nearest, and the worst."""

    THREE = "III"
    TWO = "II"
    POSTERIOR_TWO = "posterior-II"
    ONE = "I"


class Severity(StrEnum):
    """The four-level scale that `severity_of` derives from stage and plus."""

    NORMAL = "normal"
    MILD = "mild"
    SEMI_URGENT = "semi-urgent"
    URGENT = "urgent"


class Etrop(StrEnum):
    """The types of the Early Treatment for ROP trial. Type 1 is treated, and type 2 is watched closely."""

    NEITHER = "neither"
    TYPE_2 = "type-2"
    REFER = "refer"  # The trial's table has no type for it, yet it needs a bedside examination.
    TYPE_1 = "type-1"


class Priority(StrEnum):
    """How soon a person must act on an exam."""

    ROUTINE = "routine"
    INCOMPLETE = "incomplete"
    REVIEW = "review"
    URGENT = "urgent"


class Basis(StrEnum):
    """What a grade rests on, from the firmest ground to none."""

    SIGNED = "signed"  # By an ophthalmologist.
    EXPERT_LABELLED = "expert-labelled"
    MEASURED = "measured"
    MODEL_LABELLED = "model-labelled"
    NOT_ASSESSED = "not-assessed"


T = TypeVar("T", bound=Enum)


def rank(value: Enum) -> int:
    """Return a value's position on its scale. Higher is worse."""
    return list(type(value)).index(value)


def at_least(value: T) -> frozenset[T]:
    """Return this value and every worse one on its scale."""
    return frozenset(list(type(value))[rank(value) :])


@dataclass(frozen=True)
class Grade(Generic[T]):
    """A best estimate, if there is one, and the values that the evidence leaves open."""

    estimate: T | None
    possible: frozenset[T]
    basis: Basis
    unassessed: frozenset[T] = frozenset()  # Other values, which this model can never rule out.

    def __post_init__(self) -> None:
        if not self.possible:
            raise ValueError("a grade must leave some value possible")
        if self.estimate is not None and self.estimate not in self.possible:
            raise ValueError(f"the estimate {self.estimate!r} is not among the possible values")
        if self.unassessed & self.possible:
            raise ValueError("a value cannot be both possible and beyond the model")
        scale = type(next(iter(self.possible)))
        if not self.assessed and (self.estimate is not None or len(self.possible) < len(scale)):
            raise ValueError("a grade that was not assessed has no estimate and excludes nothing")

    @property
    def assessed(self) -> bool:
        """Whether the grade has any basis."""
        return self.basis is not Basis.NOT_ASSESSED

    @property
    def ordered(self) -> list[T]:
        """The possible values, best first."""
        return sorted(self.possible, key=rank)

    @property
    def not_ruled_out(self) -> frozenset[T]:
        """What the evidence leaves open, and what the model cannot assess."""
        return self.possible | self.unassessed

    @property
    def floor(self) -> T:
        """The mildest value that the grade claims: its estimate or, without one, the best value that is possible."""
        return min(self.candidates, key=rank)

    @property
    def candidates(self) -> frozenset[T]:
        """The values to act on: the estimate alone or, without one, all that are possible."""
        if self.estimate is None:
            return self.possible
        return frozenset({self.estimate})


def not_assessed(scale: type[T]) -> Grade[T]:
    """Return the grade that rules nothing out."""
    return Grade(None, frozenset(scale), Basis.NOT_ASSESSED)


def weakest_basis(bases: Iterable[Basis]) -> Basis:
    """Return the least firm basis among the grades that were assessed."""
    assessed = [basis for basis in bases if basis is not Basis.NOT_ASSESSED]
    return max(assessed, key=rank, default=Basis.NOT_ASSESSED)


def highest(values: Iterable[float | None]) -> float | None:
    """Return the highest of the values that are known."""
    return max((value for value in values if value is not None), default=None)


def worst(scale: type[T], grades: Iterable[Grade[T]]) -> Grade[T]:
    """Combine several grades into the worst of them, as an eye does with the grades of its images."""
    grades = list(grades)
    if not grades:
        return not_assessed(scale)
    # Whatever one grade has ruled out as too mild is ruled out for all.
    mildest_possible = max((grade.ordered[0] for grade in grades), key=rank)
    possible: frozenset[T] = frozenset()
    unassessed: frozenset[T] = frozenset()
    for grade in grades:
        possible |= grade.possible & at_least(mildest_possible)
        unassessed |= grade.unassessed & at_least(mildest_possible)
    basis = weakest_basis(grade.basis for grade in grades)
    return Grade(_worst_estimate(grades, mildest_possible), possible, basis, unassessed - possible)


def _worst_estimate(grades: list[Grade[T]], mildest_possible: T) -> T | None:
    """Return the worst estimate. A grade without one cannot hide another's finding, but it withholds an all-clear."""
    estimates = [grade.estimate for grade in grades if grade.estimate is not None]
    if not estimates:
        return None
    estimate = max(estimates, key=rank)
    is_all_clear = rank(estimate) == 0
    if is_all_clear and len(estimates) < len(grades):
        return None
    return max(estimate, mildest_possible, key=rank)


def widened(grade: Grade[T], others: Iterable[T]) -> Grade[T]:
    """Return the grade with any worse values among `others` made possible too. They withhold an all-clear."""
    mildest_possible = grade.ordered[0]
    worse = frozenset(value for value in others if rank(value) > rank(mildest_possible))
    if not worse:
        return grade
    estimate = grade.estimate
    if estimate is not None and rank(estimate) == 0:
        estimate = None
    return Grade(estimate, grade.possible | worse, grade.basis, grade.unassessed - worse)
