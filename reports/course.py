"""The infant's exams in order of time, and what has changed, in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time
from itertools import groupby
from typing import Any

from reports import wording
from reports.report import OtherExam, Report
from reports.subject import subject_of
from rop_clinical import Grade, Laterality, Sign, Vascular, Visit, Worsening, eye_name, worsening


@dataclass(frozen=True)
class Course:
    earlier: tuple[OtherExam, ...]  # Oldest first, as are the later ones.
    today: Visit
    later: tuple[OtherExam, ...]  # Taken after this exam, but reported before it.

    @property
    def visits(self) -> list[Visit]:
        return [*(exam.visit for exam in self.earlier), self.today, *(exam.visit for exam in self.later)]

    def worsened(self, visit: Visit) -> list[Worsening]:
        return worsening(self.visits, visit)

    @property
    def worse(self) -> list[str]:
        """Sentences on how this exam is worse than those before it."""
        return self._sentences(self.today)

    @property
    def overtaken(self) -> list[str]:
        """Sentences for the report of an exam that came late. The next exam's report could not compare with it."""
        if not self.later:
            return []
        latest, following = self.later[-1].visit, self.later[0].visit
        notice = f"This is not the latest exam: that of {latest.when:%Y-%m-%d} is {latest.priority.upper()}."
        return [notice, *(f"Worse on {following.when:%Y-%m-%d}: {line}" for line in self._sentences(following))]

    @property
    def treated_before(self) -> list[str]:
        """Sentences on each eye that is staged now, though an earlier exam showed scars. They do not fade."""
        notices = []
        for side in Laterality:
            treated = [exam.visit for exam in self.earlier if (eye := exam.visit.eye(side)) and eye.treated]
            if treated and (now := self.today.eye(side)) and now.stage.assessed:
                notices.append(
                    f"{eye_name(side)}: laser scars were seen on {treated[-1].when:%Y-%m-%d}, but not in these images. "
                    "If it was treated, its stage, zone and ETROP type do not apply"
                    + self._caveat(treated[-1], self.today)
                )
        return notices

    def _sentences(self, visit: Visit) -> list[str]:
        groups = groupby(self.worsened(visit), lambda change: (change.laterality, change.since))
        return [
            f"{eye_name(side)}, since {since.when:%Y-%m-%d}: {_changes(changes)}{self._caveat(since, visit)}"
            for (side, since), changes in groups
        ]

    def _caveat(self, since: Visit, visit: Visit) -> str:
        caveats = {
            "graded by another model version": since.model_version != visit.model_version,
            "check that both exams are of this infant": any(
                exam.doubt and exam.visit in (since, visit) for exam in (*self.earlier, *self.later)
            ),
        }
        return "".join(f" ({caveat})" for caveat, applies in caveats.items() if applies)


def course_of(report: Report) -> Course | None:
    """None if there is nothing to compare with."""
    subject = subject_of(report)
    if report.withdrawn or not report.history or subject.exam_date is None:
        return None
    when = datetime.combine(subject.exam_date, subject.exam_time or time())
    others = sorted(report.history, key=lambda exam: exam.visit.when)
    return Course(
        earlier=tuple(exam for exam in others if exam.visit.when <= when),
        today=Visit.of(report.exam, when, report.model_version),
        later=tuple(exam for exam in others if exam.visit.when > when),
    )


def _changes(changes: Iterable[Worsening]) -> str:
    def word(value: Grade[Any] | Vascular) -> str:
        if isinstance(value, Vascular):
            return f"{value.score:+.1f} SD"
        verdict = wording.verdict(value)
        return verdict[0].lower() + verdict[1:]

    def measure(value: Grade[Any] | Vascular) -> str:
        if isinstance(value, Vascular):
            return "vascular score "
        return "aggressive ROP " if isinstance(value.ordered[0], Sign) else ""

    return "; ".join(f"{measure(change.after)}from {word(change.before)} to {word(change.after)}" for change in changes)
