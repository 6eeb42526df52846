"""The fullest letters that a text can give, with which it is tested before any family needs one."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time, timedelta

from reports.letters.compose import Letterhead
from reports.letters.text import LetterText
from rop_clinical import Laterality, Treatment, TreatmentKind
from rop_clinical.letter import Appointment, Finding, Form, Letter

_LONG_NAME = "Wwwwwwwww " * 6
_LONG_PLACE = "Example place " * 14


def fullest_letters(text: LetterText, head: Letterhead) -> Iterator[tuple[Letter, Letterhead]]:
    """Yield letters for an infant who is owed everything at once, with long names and the longest of each choice."""
    year = [date(2027, 1, 1) + timedelta(days=days) for days in range(365)]
    day = max(year, key=lambda each: len(text.date_in_words(each)))
    finding = max(Finding, key=lambda each: len(text.sentences[each]))
    kind = max(TreatmentKind, key=lambda each: len(text.sentences[f"had_{each}"]))
    head = replace(head, name=_LONG_NAME, guardian=_LONG_NAME, patient_id="0" * 30, born=day)
    fullest = Letter(
        form=Form.DISCHARGE,
        written_on=day + timedelta(weeks=1),
        examined_on=day,
        findings=dict.fromkeys(Laterality, finding),
        has_other_findings=True,
        treatments=tuple(Treatment(kind, side, day) for side in Laterality),
        is_just_treated=True,
        follow_up_until=day,
        to_treat=frozenset(Laterality),
        treat_by=day,
        examine_by=day,
        needs_bedside=True,
        appointment=Appointment(day + timedelta(weeks=2), time(10, 30)),
        place=_LONG_PLACE,
        missed_on=day,
    )
    for form in Form:
        yield replace(fullest, form=form), head
    handed_over = replace(fullest, written_on=day, appointment=None, place="", handed_over_to=_LONG_PLACE)
    without_exam = replace(fullest, examine_by=None, needs_bedside=False, findings={})
    called_back = replace(without_exam, form=Form.MISSED_VISIT, is_call_back=True)
    screening_ended = replace(without_exam, treat_by=None)
    for letter in (handed_over, called_back, screening_ended):
        yield letter, head
