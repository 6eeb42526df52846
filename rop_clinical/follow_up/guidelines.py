"""Published screening schedules.

Where a guideline gives a range of weeks to the next examination, the last day of it is used. Where our sources differ
on what a guideline says, the shorter interval is. Only China's intervals were seen in the original.
"""

from datetime import date, timedelta
from enum import StrEnum

from rop_clinical.ages import Age
from rop_clinical.grades import Plus, Stage, Zone

_ONE_WEEK = 7
_THREE_WEEKS = 21
_FOUR_WEEKS = 28


class Guideline(StrEnum):
    AAP_2018 = "aap-2018"
    UK_2022 = "uk-2022"
    INDIA_RBSK = "india-rbsk"
    CHINA_2014 = "china-2014"


def first_exam_due(guideline: Guideline | None, born: date, gestation: Age | None, weight: int | None) -> date:
    """The day by which an infant is first examined, for a birth weight in grams.

    Without a guideline, it is the earliest of the American, British and Indian days. That is never after 4 weeks of
    age, which China's guideline allows too.
    """
    days_old = {
        Guideline.AAP_2018: _first_exam_by_aap(gestation),
        Guideline.UK_2022: _first_exam_in_uk(gestation),
        Guideline.INDIA_RBSK: _first_exam_in_india(gestation, weight),
    }
    if guideline is None:
        return born + timedelta(days=min(days_old.values()))
    days_old[Guideline.CHINA_2014] = _first_exam_in_china(gestation)
    return born + timedelta(days=days_old[guideline])


def longest_interval(guideline: Guideline | None, zone: Zone, stage: Stage, plus: Plus, *, regressing: bool) -> int:
    """The most days to an untreated eye's next examination. Without a guideline, the fewest that any allows."""
    # Weeks, in the order of `Guideline`.
    if plus is Plus.PLUS or stage >= Stage.THREE:
        weeks = 1, 1, 1, 1
    elif zone is Zone.ONE:
        weeks = (2, 1, 1, 2) if regressing else (1, 1, 1, 1)
    elif zone is Zone.THREE:
        weeks = 3, 2, 3, 3
    else:
        weeks = {Stage.NONE: (2, 2, 2, 3), Stage.ONE: (2, 2, 2, 2), Stage.TWO: (2, 2, 2, 1)}[stage]
    allowed = dict(zip(Guideline, weeks, strict=True))
    if zone is Zone.POSTERIOR_TWO:
        allowed[Guideline.AAP_2018] = 1
    if zone is Zone.POSTERIOR_TWO or plus is Plus.PRE_PLUS:
        allowed[Guideline.UK_2022] = 1
        allowed[Guideline.INDIA_RBSK] = 1
    return 7 * (allowed[guideline] if guideline else min(allowed.values()))


def _first_exam_by_aap(gestation: Age | None) -> int:
    """The later of 31 weeks' postmenstrual age and 4 weeks old."""
    if gestation is None:
        return _FOUR_WEEKS
    return max(_FOUR_WEEKS, Age.of(31).days - gestation.days)


def _first_exam_in_uk(gestation: Age | None) -> int:
    """As the AAP's. For an infant born from 31 weeks, the sooner of 36 weeks' postmenstrual age and 4 weeks old."""
    if gestation is None or gestation < Age.of(31):
        return _first_exam_by_aap(gestation)
    sooner = min(_FOUR_WEEKS, Age.of(36).days - gestation.days)
    return max(_ONE_WEEK, sooner)


def _first_exam_in_india(gestation: Age | None, weight: int | None) -> int:
    """At 4 weeks old, or at 3 for the smallest infants and for those who may be."""
    if gestation is None or weight is None or gestation < Age.of(28) or weight < 1200:
        return _THREE_WEEKS
    return _FOUR_WEEKS


def _first_exam_in_china(gestation: Age | None) -> int:
    """The guideline says at 4 to 6 weeks old or at 31 to 32 weeks' postmenstrual age, and we take the sooner.

    An infant born from 31 weeks has reached that age at birth, so only its own age counts.
    """
    if gestation is None or gestation >= Age.of(31):
        return _FOUR_WEEKS
    end_of_week_32 = Age.of(33).days - 1
    return min(_FOUR_WEEKS, end_of_week_32 - gestation.days)
