"""Published screening schedules. Where one gives a range of days, the last of them is used.

Only China's intervals were seen in the original. The other tables come from summaries.
"""

from datetime import date, timedelta
from enum import StrEnum

from rop_clinical.ages import Age
from rop_clinical.grades import Plus, Stage, Zone


class Guideline(StrEnum):
    AAP_2018 = "aap-2018"
    UK_2022 = "uk-2022"
    INDIA_RBSK = "india-rbsk"
    CHINA_2014 = "china-2014"


def first_exam_due(guideline: Guideline | None, born: date, gestation: Age | None, weight: int | None) -> date:
    """The day by which an infant is first examined, for a birth weight in grams. What is unknown brings it forward."""
    four_weeks = 28
    small = gestation is None or gestation < Age.of(28) or weight is None or weight < 1200
    india = 21 if small else four_weeks
    aap = uk = four_weeks
    if gestation:
        aap = uk = max(four_weeks, Age.of(31).days - gestation.days)
        if gestation >= Age.of(31):
            uk = max(7, min(four_weeks, Age.of(36).days - gestation.days))
    days = {Guideline.AAP_2018: aap, Guideline.UK_2022: uk, Guideline.INDIA_RBSK: india}
    earliest = min(days.values())  # Also for China, whose rule is not held here.
    return born + timedelta(days=days.get(guideline, earliest) if guideline else earliest)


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
        weeks = {Stage.NONE: (2, 2, 3, 3), Stage.ONE: (2, 2, 3, 2), Stage.TWO: (2, 2, 3, 1)}[stage]
    allowed = dict(zip(Guideline, weeks, strict=True))
    if zone is Zone.POSTERIOR_TWO or plus is Plus.PRE_PLUS:
        allowed[Guideline.UK_2022] = allowed[Guideline.INDIA_RBSK] = 1
    return 7 * (allowed[guideline] if guideline else min(allowed.values()))
