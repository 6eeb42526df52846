"""The infant's exams in order of time, and the notices on what has changed."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from reports import wording
from reports.document import OtherExam, ReportDocument
from rop_clinical import Grade, Laterality, Sign, Vascular, Visit, Worsening, eye_name, worsening


@dataclass(frozen=True)
class Course:
    earlier: tuple[OtherExam, ...]  # Oldest first, as are the later ones.
    today: Visit
    later: tuple[OtherExam, ...]  # Taken after this exam, but reported before it.

    @classmethod
    def of(cls, document: ReportDocument) -> Self:
        """The document's exam among the others in its history."""
        today = document.visit
        return cls(
            earlier=tuple(exam for exam in document.history if exam.visit.when <= today.when),
            today=today,
            later=tuple(exam for exam in document.history if exam.visit.when > today.when),
        )

    @property
    def visits(self) -> list[Visit]:
        """Every visit in order of time, today's among them."""
        return [*(exam.visit for exam in self.earlier), self.today, *(exam.visit for exam in self.later)]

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
        """Sentences on each eye that shows no scars now, though an earlier exam did. They do not fade."""
        sentences = []
        for side in Laterality:
            treated = [
                e.visit for e in self.earlier if any(eye.treated and eye.sure_side is side for eye in e.visit.eyes)
            ]
            now = self.today.eye(side)
            if treated and now and not now.treated:
                sentences.append(
                    f"{eye_name(side)}: laser scars were seen on {treated[-1].when:%Y-%m-%d}, but not in these images. "
                    "If it was treated, its stage, zone and ETROP type do not apply"
                    + self._caveat(treated[-1], self.today)
                )
        return sentences

    def _sentences(self, visit: Visit) -> list[str]:
        groups = groupby(worsening(self.visits, visit), lambda change: (change.laterality, change.since))
        sentences = []
        for (side, since), changes in groups:
            eye, what = eye_name(side, disputed=side is None), "; ".join(map(change_in_words, changes))
            sentences.append(f"{eye}, since {since.when:%Y-%m-%d}: {what}{self._caveat(since, visit)}")
        return sentences

    def _caveat(self, since: Visit, visit: Visit) -> str:
        caveats = {
            "graded by another model version": since.model_version != visit.model_version and not since.signed,
            "check that both exams are of this infant": any(
                exam.doubt and exam.visit in (since, visit) for exam in (*self.earlier, *self.later)
            ),
        }
        return "".join(f" ({caveat})" for caveat, applies in caveats.items() if applies)


def notices(document: ReportDocument) -> list[tuple[str, str]]:
    """What stands under the banner, each with its label."""
    course = Course.of(document)
    found = [("UNREAD", line) for line in [wording.unread(document)] if line]
    found += [("OWED", line) for line in [wording.still_owed(document)] if line]
    found += [("WORSE", line) for line in course.worse]
    found += [("TREATED", line) for line in [wording.treatment(document)] if line]
    found += [("LATER", line) for line in course.overtaken]
    found += [("LASER", line) for line in course.treated_before]
    found += [("FLAG", flag) for flag in document.flag_texts]
    if document.replaces and not document.withdrawn:
        found.append(("REVISED", wording.replacement(document)))
    return found


def change_in_words(change: Worsening) -> str:
    """Such as "from stage 2 to stage 3"."""
    if isinstance(change.after, Vascular):
        measure = "vascular score "
    else:
        measure = "aggressive ROP " if isinstance(change.after.floor, Sign) else ""
    return f"{measure}from {_value(change.before)} to {_value(change.after)}"


def _value(value: Grade[Any] | Vascular) -> str:
    return f"{value.score:+.1f} SD" if isinstance(value, Vascular) else wording.in_sentence(wording.verdict(value))
