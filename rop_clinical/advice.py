"""A site's own advice, in place of the default table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rop_clinical.eye import EyeResult
from rop_clinical.grades import Plus, Priority, Stage, Zone
from rop_clinical.triage import ADVICE, GUIDELINE, Cause, ExamResult

_DISCHARGE = re.compile(
    r"discharg|\bno (further|more) (rop |eye )?(screen|exam|follow|review|imag)|\bno follow"
    r"|\b(stop|end|cease|discontinue|terminate) (rop |the )?(screen|exam|follow)"
    r"|screening (can |may |is )?(be )?(stop|end|ceas|complete|finish|discontinu|no longer)",
    re.IGNORECASE,
)
_SETTLED = (Cause.ROP, Cause.PRE_PLUS)  # Any other cause means that the eyes must be seen now, or seen again.


@dataclass(frozen=True)
class FollowUp:
    """An interval to the next exam, for eyes with these findings."""

    text: str
    stage: frozenset[Stage] = frozenset(Stage)
    zone: frozenset[Zone] = frozenset(Zone)
    plus: frozenset[Plus] = frozenset(Plus)

    def may_fit(self, eye: EyeResult) -> bool:
        return all(
            (self.stage & eye.stage.candidates, self.zone & eye.zone.candidates, self.plus & eye.plus.candidates)
        )


@dataclass(frozen=True)
class AdviceTable:
    guideline: str
    by_priority: Mapping[Priority, str]
    follow_up: tuple[FollowUp, ...] = ()  # The soonest first.

    def __post_init__(self) -> None:
        if missing := [priority.value for priority in Priority if not self.by_priority.get(priority, "").strip()]:
            raise ValueError(f"there is no advice for {', '.join(missing)}")
        for text in (*self.by_priority.values(), *(row.text for row in self.follow_up)):
            if found := _DISCHARGE.search(text):
                raise ValueError(
                    f"advice may not speak of ending screening ({found[0]!r}); photographs cannot decide it"
                )


DEFAULT_ADVICE = AdviceTable(GUIDELINE, ADVICE)


def advise(exam: ExamResult, table: AdviceTable) -> ExamResult:
    advice = table.by_priority[exam.priority]
    if (row := _follow_up(exam, table)) is not None:
        advice = f"{advice.rstrip('. ')}. {row.text}"
    return replace(exam, advice=advice, guideline=table.guideline)


def _follow_up(exam: ExamResult, table: AdviceTable) -> FollowUp | None:
    """The soonest that either eye may need. None unless both are well seen and each has a row."""
    if any(reason.cause not in _SETTLED for reason in exam.reasons):
        return None
    fits = [[n for n, row in enumerate(table.follow_up) if row.may_fit(eye)] for eye in exam.eyes if eye.laterality]
    return table.follow_up[min(map(min, fits))] if all(fits) else None
