"""What to do about a result: the default advice, or a site's own table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rop_clinical.assessment.eye import EyeResult, Gap
from rop_clinical.assessment.refusals import Refusal
from rop_clinical.assessment.triage import ADVICE, GUIDELINE, Cause, ExamResult, Reason
from rop_clinical.follow_up.guidelines import Guideline
from rop_clinical.grades import Laterality, Plus, Priority, Stage, Zone

EXPORT_ADVICE = "The fault is in the export or transfer: correct it, or have the originals read, within 24 hours"
FAILURE_ADVICE = "Grading failed: have the originals read within 24 hours"
HISTORICAL_ADVICE = "An old study, graded for the record: compare it with the child's notes"

_DISCHARGE = re.compile(
    r"discharg|\bno (further|more) (rop |eye )?(screen|exam|follow|review|imag)|\bno follow"
    r"|\b(stop|end|cease|discontinue|terminate) (rop |the )?(screen|exam|follow)"
    r"|screening (can |may |is )?(be )?(stop|end|ceas|complete|finish|discontinu|no longer)",
    re.IGNORECASE,
)
# The causes for which a table's interval applies. Any other means that the eyes must be seen now, or seen again.
_CAUSES_WITH_INTERVAL = (Cause.ROP, Cause.STAGE_3_POSSIBLE, Cause.PRE_PLUS, Cause.WORSE)


@dataclass(frozen=True)
class FollowUp:
    """An interval to the next exam, for eyes with these findings."""

    text: str
    stage: frozenset[Stage] = frozenset(Stage)
    zone: frozenset[Zone] = frozenset(Zone)
    plus: frozenset[Plus] = frozenset(Plus)
    days: int | None = None  # The same interval as a number, for the next date.

    def may_fit(self, eye: EyeResult) -> bool:
        """Whether some stage, zone and plus that the eye may have are covered here."""
        stages = self.stage & eye.stage.candidates
        zones = self.zone & eye.zone.candidates
        vessels = self.plus & eye.plus.candidates
        return bool(stages and zones and vessels)


@dataclass(frozen=True)
class AdviceTable:
    """The advice for each priority, and the intervals to the next exam. Raises ValueError for unsafe advice."""

    guideline: str
    by_priority: Mapping[Priority, str]
    follow_up: tuple[FollowUp, ...] = ()  # The soonest first.
    preset: Guideline | None = None  # The published schedule that the site chose.

    def __post_init__(self) -> None:
        missing = [priority.value for priority in Priority if not self.by_priority.get(priority, "").strip()]
        if missing:
            raise ValueError(f"there is no advice for {', '.join(missing)}")
        for text in [*self.by_priority.values(), *(row.text for row in self.follow_up)]:
            found = _DISCHARGE.search(text)
            if found:
                raise ValueError(
                    f"advice may not speak of ending screening ({found[0]!r}); photographs cannot decide it"
                )


DEFAULT_ADVICE = AdviceTable(GUIDELINE, ADVICE)


def advise(exam: ExamResult, table: AdviceTable, *, historical: bool = False) -> ExamResult:
    """Return the result with the table's advice, unless that would call for an examination which cannot help."""
    advice = table.by_priority[exam.priority]
    row = _follow_up(exam, table)
    if historical:
        advice = HISTORICAL_ADVICE
    elif exam.priority is Priority.INCOMPLETE and not any(_needs_imaging(reason, exam) for reason in exam.reasons):
        faults = {refusal for refusal in exam.refusals if refusal.blocks_routine}
        advice = FAILURE_ADVICE if faults == {Refusal.FAILED} else EXPORT_ADVICE
    elif row:
        advice = f"{advice.rstrip('. ')}. {row.text}"
    return replace(exam, advice=advice, guideline=table.guideline)


def may_have_more_views(exam: ExamResult, side: Laterality | None) -> bool:
    """Whether the views that this eye lacks may be among images that were not read, or have no side."""
    eye = exam.eye(side)
    if eye and Gap.IMAGE_UNSEEN in eye.gaps:
        return True
    of_unknown_side = exam.eye(None)
    if of_unknown_side is None:
        return False
    return Gap.IMAGE_UNSEEN in of_unknown_side.gaps or bool(of_unknown_side.gradable_images)


def _needs_imaging(reason: Reason, exam: ExamResult) -> bool:
    if reason.cause is Cause.VIEWS_MISSING:
        return not may_have_more_views(exam, reason.laterality)
    return reason.cause is Cause.SIDE_CONFLICT  # One eye may have been photographed twice.


def _follow_up(exam: ExamResult, table: AdviceTable) -> FollowUp | None:
    """Return the soonest interval that either eye may need. There is none unless both are well seen and have a row."""
    if any(reason.cause not in _CAUSES_WITH_INTERVAL for reason in exam.reasons):
        return None
    fitting = []
    for eye in exam.eyes:
        if eye.laterality is None:
            continue
        rows = [row for row in table.follow_up if row.may_fit(eye)]
        if not rows:
            return None
        fitting += rows
    return min(fitting, key=table.follow_up.index)
