"""The scales of the International Classification of ROP, and a grade on one of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum
from typing import Generic, TypeVar


class Laterality(StrEnum):
    RIGHT = "R"
    LEFT = "L"


# Every scale below lists its members from best to worst; `rank` depends on that order.


class Stage(IntEnum):
    NONE = 0
    ONE = 1
    TWO = 2
    THREE = 3
    FOUR = 4
    FIVE = 5


class Plus(StrEnum):
    NORMAL = "normal"
    PRE_PLUS = "pre-plus"
    PLUS = "plus"


class Sign(StrEnum):
    ABSENT = "absent"
    PRESENT = "present"


class Zone(StrEnum):
    THREE = "III"
    TWO = "II"
    POSTERIOR_TWO = "posterior-II"
    ONE = "I"


class Severity(StrEnum):
    NORMAL = "normal"
    MILD = "mild"
    SEMI_URGENT = "semi-urgent"
    URGENT = "urgent"


class Etrop(StrEnum):
    NEITHER = "neither"
    TYPE_2 = "type-2"
    REFER = "refer"  # The trial's table has no type for it, yet it needs a bedside examination.
    TYPE_1 = "type-1"


class Priority(StrEnum):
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
    """The position on its scale: higher is worse."""
    return list(type(value)).index(value)


def at_least(value: T) -> frozenset[T]:
    """`value` and everything worse."""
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
        """The least that it claims: the estimate or, without one, the best possible value."""
        return min(self.candidates, key=rank)

    @property
    def candidates(self) -> frozenset[T]:
        """The estimate alone or, without one, all that is possible."""
        return self.possible if self.estimate is None else frozenset({self.estimate})


def not_assessed(scale: type[T]) -> Grade[T]:
    """The grade that rules nothing out."""
    return Grade(None, frozenset(scale), Basis.NOT_ASSESSED)


def weakest_basis(bases: Iterable[Basis]) -> Basis:
    """The least firm ground that a derived grade draws on."""
    return max((basis for basis in bases if basis is not Basis.NOT_ASSESSED), key=rank, default=Basis.NOT_ASSESSED)


def highest(values: Iterable[float | None]) -> float | None:
    """The highest of the values that are known."""
    return max((value for value in values if value is not None), default=None)


def worst(scale: type[T], grades: Iterable[Grade[T]]) -> Grade[T]:
    """The worst of several grades.

    A grade without an estimate cannot hide another's finding, but it does withhold an all-clear,
    and an estimate that it has ruled out.
    """
    grades = list(grades)
    if not grades:
        return not_assessed(scale)
    floor = max((grade.ordered[0] for grade in grades), key=rank)
    possible = frozenset(value for grade in grades for value in grade.possible) & at_least(floor)
    estimates = [grade.estimate for grade in grades if grade.estimate is not None]
    estimate = max(estimates, key=rank, default=None)
    if estimate is not None and len(estimates) < len(grades):
        estimate = None if rank(estimate) == 0 else max(estimate, floor, key=rank)
    unassessed = frozenset(value for grade in grades for value in grade.unassessed) & at_least(floor)
    return Grade(estimate, possible, weakest_basis(grade.basis for grade in grades), unassessed - possible)


def widened(grade: Grade[T], others: Iterable[T]) -> Grade[T]:
    """The grade, with any worse values among `others` made possible too. They withhold an all-clear."""
    worse = frozenset(value for value in others if rank(value) > rank(grade.ordered[0]))
    if not worse:
        return grade
    estimate = None if grade.estimate is None or rank(grade.estimate) == 0 else grade.estimate
    return Grade(estimate, grade.possible | worse, grade.basis, grade.unassessed - worse)
