"""Which sentences a letter takes from its language's text, and in what order."""

import re
from dataclasses import dataclass
from datetime import date

from reports.document import Paper
from reports.letters.text import LetterText
from reports.wording import person_names
from rop_clinical import Laterality
from rop_clinical.letter import Letter


@dataclass(frozen=True, kw_only=True, repr=False)
class Letterhead:
    """Who a letter is from and about."""

    site_name: str
    logo: bytes | None
    paper: Paper
    phone: str
    place: str  # Where visits are, unless the booking says otherwise.
    name: str = ""  # The infant's, as Family^Given.
    patient_id: str = ""
    born: date | None = None
    guardian: str = ""


@dataclass(frozen=True, repr=False)
class LetterLine:
    """A paragraph, or a value beside its label."""

    words: str
    label: str = ""
    is_stressed: bool = False


def title_and_opening(letter: Letter, text: LetterText) -> tuple[str, str]:
    """Return the title and the first paragraph, which are all that the letter's form decides."""
    form = letter.form.name.lower()
    return text.say(f"{form}_title"), text.say(f"{form}_opening", letter.missed_on)


def addressing(letter: Letter, head: Letterhead, text: LetterText) -> list[LetterLine]:
    """Return the lines on who the letter is about and for, without what is not known."""
    born = text.date_in_words(head.born) if head.born else ""
    values = {
        "baby": " / ".join(person_names(head.name)[:2]),
        "patient_id": head.patient_id,
        "born": born,
        "guardian": head.guardian,
        "written": text.date_in_words(letter.written_on),
    }
    return [LetterLine(value, text.say(key), is_stressed=key == "baby") for key, value in values.items() if value]


def next_steps(letter: Letter, head: Letterhead, text: LetterText) -> list[LetterLine]:
    """Return the lines on what is owed by when, the visit, its place and the phone number."""
    lines = []
    if letter.treat_by:
        eyes = "both"
        if len(letter.to_treat) == 1:
            (side,) = letter.to_treat
            eyes = side.name.lower()
        when = "treat_overdue" if letter.treat_by < letter.written_on else "treat_by"
        lines.append(LetterLine(f"{text.say(f'treat_{eyes}')} {text.say(when, letter.treat_by)}", is_stressed=True))
    if letter.needs_bedside:
        lines.append(LetterLine(text.say("bedside")))
    if letter.examine_by:
        when = "examine_overdue" if letter.examine_by < letter.written_on else "examine_by"
        lines.append(LetterLine(text.say(when, letter.examine_by), is_stressed=True))
    if letter.is_call_back:
        lines.append(LetterLine(text.say("examine_soon"), is_stressed=True))
    if letter.ends_screening:
        lines.append(LetterLine(text.say("complete"), is_stressed=True))
    else:
        lines += _visit(letter, head, text)
    return [*lines, LetterLine(_in_dialling_order(head.phone), text.say("phone"), is_stressed=True)]


def what_is_known(letter: Letter, text: LetterText) -> list[LetterLine]:
    """Return the lines on what was found in each eye, and on its latest treatment."""
    if letter.is_before_first_exam:
        return [LetterLine(text.say("not_examined"))]
    if letter.findings:
        lines = [LetterLine(text.say("examined", letter.examined_on))]
    else:
        lines = [LetterLine(text.say("no_finding"))]
    for side in Laterality:
        sentences = []
        if letter.findings:
            sentences.append(text.say(letter.findings[side]))
        sentences += [text.say(f"had_{given.kind}", given.on) for given in letter.treatments if given.side is side]
        if sentences:
            lines.append(LetterLine(" ".join(sentences), text.say(f"{side.name.lower()}_eye")))
    if letter.has_other_findings:
        lines.append(LetterLine(text.say("other_findings")))
    return lines


def why_it_matters(letter: Letter, text: LetterText) -> list[LetterLine]:
    """Return the lines on why to come, and what to watch for."""
    why = "why_complete" if letter.ends_screening else "why"
    lines = [LetterLine(text.say(why))]
    if letter.follow_up_until:
        lines.append(LetterLine(text.say("after_injection", letter.follow_up_until)))
    if letter.is_just_treated:
        lines.append(LetterLine(text.say("after_treatment"), is_stressed=True))
    return [*lines, LetterLine(text.say("closing"))]


def _in_dialling_order(phone: str) -> str:
    """Mark a phone number as left-to-right. Beside Arabic words, its groups would be printed from the right."""
    return re.sub(r"[+(]?\d[\d ()-]*\d", "\N{LEFT-TO-RIGHT OVERRIDE}\\g<0>\N{POP DIRECTIONAL FORMATTING}", phone)


def _visit(letter: Letter, head: Letterhead, text: LetterText) -> list[LetterLine]:
    """Return the lines on the appointment and its place. After a hand-over, that is not this site's usual place."""
    lines = []
    visit = letter.appointment
    if visit and visit.at:
        lines.append(LetterLine(text.say("booked_at", visit.on, f"{visit.at:%H:%M}"), is_stressed=True))
    elif visit:
        lines.append(LetterLine(text.say("booked", visit.on), is_stressed=True))
    elif not (letter.handed_over_to or letter.is_call_back):  # Those have their own request to phone.
        lines.append(LetterLine(text.say("not_booked")))
    if letter.is_booked_too_late:
        lines.append(LetterLine(text.say("booked_too_late"), is_stressed=True))
    place = letter.place
    if letter.handed_over_to:
        lines += [LetterLine(text.say("handed_over")), LetterLine(letter.handed_over_to, text.say("new_team"))]
    elif not place:
        place = head.place or head.site_name
    if place:
        lines.append(LetterLine(place, text.say("place")))
    return lines
