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
    """A national screening guideline: those of the United States, the United Kingdom, India and China."""

    AAP_2018 = "aap-2018"
    UK_2022 = "uk-2022"
    INDIA_RBSK = "india-rbsk"
    CHINA_2014 = "china-2014"


def first_exam_due(guideline: Guideline | None, born: date, gestation: Age | None, weight: int | None) -> date:
    """Return the day by which an infant is first examined, for a birth weight in grams.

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
    """Return the most days to an untreated eye's next examination. Without a guideline, the fewest that any allows."""
    if plus is Plus.PLUS or stage >= Stage.THREE:
        weeks = _by_guideline(aap=1, uk=1, india=1, china=1)
    elif zone is Zone.ONE and regressing:
        weeks = _by_guideline(aap=2, uk=1, india=1, china=2)
    elif zone is Zone.ONE:
        weeks = _by_guideline(aap=1, uk=1, india=1, china=1)
    elif zone is Zone.THREE:
        weeks = _by_guideline(aap=3, uk=2, india=3, china=3)
    elif stage is Stage.TWO:
        weeks = _by_guideline(aap=2, uk=2, india=2, china=1)
    elif stage is Stage.ONE:
        weeks = _by_guideline(aap=2, uk=2, india=2, china=2)
    else:
        weeks = _by_guideline(aap=2, uk=2, india=2, china=3)
    if zone is Zone.POSTERIOR_TWO:
        weeks[Guideline.AAP_2018] = 1
    if zone is Zone.POSTERIOR_TWO or plus is Plus.PRE_PLUS:
        weeks[Guideline.UK_2022] = 1
        weeks[Guideline.INDIA_RBSK] = 1
    if guideline is None:
        return _ONE_WEEK * min(weeks.values())
    return _ONE_WEEK * weeks[guideline]


def _by_guideline(*, aap: int, uk: int, india: int, china: int) -> dict[Guideline, int]:
    return {Guideline.AAP_2018: aap, Guideline.UK_2022: uk, Guideline.INDIA_RBSK: india, Guideline.CHINA_2014: china}


def _first_exam_by_aap(gestation: Age | None) -> int:
    """Return the age in days at the later of 31 weeks' postmenstrual age and 4 weeks old."""
    if gestation is None:
        return _FOUR_WEEKS
    return max(_FOUR_WEEKS, Age.of(31).days - gestation.days)


def _first_exam_in_uk(gestation: Age | None) -> int:
    """Return the age in days, which is the AAP's for an infant born before 31 weeks.

    For one born later, it is the sooner of 36 weeks' postmenstrual age and 4 weeks old, and at least a week.
    """
    if gestation is None or gestation < Age.of(31):
        return _first_exam_by_aap(gestation)
    sooner = min(_FOUR_WEEKS, Age.of(36).days - gestation.days)
    return max(_ONE_WEEK, sooner)


def _first_exam_in_india(gestation: Age | None, weight: int | None) -> int:
    """Return the age in days: 4 weeks, or 3 for the smallest infants and for those who may be among them."""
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
