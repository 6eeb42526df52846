"""The infant's exams in order of time, and the notices on what has changed."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

from reports import wording
from reports.document import OtherExam, ReportDocument, Status
from rop_clinical import Grade, Laterality, Sign, Substage, Treatment, Vascular, Visit, Worsening, eye_name, worsening


@dataclass(frozen=True)
class Course:
    """An exam among the infant's other exams and its treatments."""

    earlier: tuple[OtherExam, ...]  # Oldest first, as are the later ones.
    today: Visit
    later: tuple[OtherExam, ...]  # Taken after this exam, but reported before it.
    treatments: tuple[Treatment, ...]  # Up to the day of this exam.

    @classmethod
    def of(cls, document: ReportDocument) -> Self:
        """Return the course of the document's exam, from the history that the document holds."""
        today = document.visit
        return cls(
            earlier=tuple(exam for exam in document.history if exam.visit.when <= today.when),
            today=today,
            later=tuple(exam for exam in document.history if exam.visit.when > today.when),
            treatments=document.treatments,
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
    def worse_in_brief(self) -> list[str]:
        """Sentences on what each eye that is worse was like before, to stand beside a reader's diagnosis.

        The vascular score is the model's, so it is left out.
        """
        of_grades = [change for change in self.changes(self.today) if not isinstance(change.after, Vascular)]
        sentences = []
        for side, since in dict.fromkeys((change.laterality, change.since) for change in of_grades):
            before = since.eye(side)
            assert before is not None  # A signed eye has a sure side, and is compared only with an exam of that side.
            was = wording.in_sentence(wording.grades_in_brief(before))
            caveat = self._caveat(since, self.today)
            sentences.append(f"{eye_name(side)}, since {since.when:%Y-%m-%d} (then {was}){caveat}")
        return sentences

    @property
    def overtaken(self) -> list[str]:
        """Sentences for the report of an exam that came late. The next exam's report could not compare with it."""
        if not self.later:
            return []
        latest = self.later[-1].visit
        priority = wording.priority_word(latest.priority, signed=latest.signed)
        sentences = [f"This is not the latest exam: that of {latest.when:%Y-%m-%d} is {priority}."]
        following = self.later[0].visit
        sentences += [f"Worse on {following.when:%Y-%m-%d}: {line}" for line in self._sentences(following)]
        return sentences

    @property
    def treated_before(self) -> list[str]:
        """Sentences on each eye that shows no laser scars now, though an earlier exam did. Scars do not fade."""
        if self.today.at_bedside:
            return []
        sentences = []
        for side in Laterality:
            with_scars = [exam.visit for exam in self.earlier if _shows_scars(exam.visit, side)]
            now = self.today.eye(side)
            if with_scars and now and not now.treated:
                last_seen = with_scars[-1]
                sentences.append(
                    f"{eye_name(side)}: laser scars were seen on {last_seen.when:%Y-%m-%d}, but not in these images. "
                    "If it was treated, its stage, zone and ETROP type do not apply"
                    + self._caveat(last_seen, self.today)
                )
        return sentences

    def changes(self, visit: Visit) -> list[Worsening]:
        """Return how one of the visits is worse than those before it."""
        return worsening(self.visits, visit, self.treatments)

    def _sentences(self, visit: Visit) -> list[str]:
        groups = groupby(self.changes(visit), lambda change: (change.laterality, change.since))
        sentences = []
        for (side, since), changes in groups:
            eye = eye_name(side, disputed=side is None)
            what = "; ".join(map(change_in_words, changes))
            sentences.append(f"{eye}, since {since.when:%Y-%m-%d}: {what}{self._caveat(since, visit)}")
        return sentences

    def _caveat(self, since: Visit, visit: Visit) -> str:
        """Return whatever weakens a comparison of these two visits, each in brackets."""
        caveats = []
        if not since.signed and not visit.signed and since.model_version != visit.model_version:
            caveats.append("graded by another model version")
        if visit.signed and not since.signed:
            caveats.append("that exam is unsigned")
        if any(exam.doubt and exam.visit in (since, visit) for exam in (*self.earlier, *self.later)):
            caveats.append("check that both exams are of this infant")
        return "".join(f" ({caveat})" for caveat in caveats)


def notices(document: ReportDocument, *, brief: bool = False) -> list[tuple[str, str]]:
    """Return the notices under the banner, each as a label and a sentence.

    `brief` is for a page that shows the signed diagnosis beside them.
    """
    if document.withdrawn:
        return [("FLAG", flag) for flag in document.flag_texts]
    course = Course.of(document)
    worse = course.worse_in_brief if brief else course.worse
    lines = {
        "DISAGREE": [wording.disagreement(document)],
        "UNREAD": [wording.unread(document)],
        "OWED": [wording.still_owed(document)],
        "RETAKE": wording.retakes(document),
        "VIEWS": [wording.why_views_missing(document)],
        "WORSE": worse,
        "TREATED": [wording.treatment(document)],
        "LATER": course.overtaken,
        "LASER": course.treated_before,
        "FLAG": document.flag_texts,
    }
    if document.status is not Status.FINAL:  # A first signature is expected, and revises nothing.
        label = "UPDATED" if document.signed and document.opinions else "REVISED"
        lines[label] = [wording.replacement(document)]
    labelled = []
    for label, sentences in lines.items():
        labelled += [(label, sentence) for sentence in sentences if sentence]
    return labelled


def change_in_words(change: Worsening) -> str:
    """Return a change in words, such as "from stage 2 to stage 3"."""
    words = f"from {_value(change.before)} to {_value(change.after)}"
    if isinstance(change.after, Vascular):
        return f"vascular score {words}"
    if isinstance(change.after.floor, Sign):
        return f"aggressive ROP {words}"
    return words


def _value(value: Grade[Any] | Vascular) -> str:
    if isinstance(value, Vascular):
        return f"{value.score:+.1f} SD"
    if isinstance(value.floor, Substage):
        return f"stage 4{value.floor}"
    return wording.in_sentence(wording.verdict(value))


def _shows_scars(visit: Visit, side: Laterality) -> bool:
    return any(eye.treated and eye.sure_side is side for eye in visit.eyes)
