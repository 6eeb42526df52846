"""What a reader has signed, in words."""

from collections.abc import Collection

from reports.document import ReportDocument
from reports.wording.grades import name_of
from reports.wording.plain import in_sentence, one_line, sentence
from rop_clinical import (
    Decision,
    Etrop,
    EyeReading,
    Laterality,
    Plus,
    Reading,
    eye_name,
)

NO_TYPE = "Treated eye: no ETROP type"


def decision(reading: Reading) -> str:
    """Return the decision with any eyes that the reader has named, as in "Decision: treat the right eye"."""
    words = f"Decision: {in_sentence(name_of(reading.decision))}"
    if reading.treat:
        words += f" {which_eyes(reading.treat)}"
    return words


def decision_in_full(reading: Reading) -> str:
    """Return the decision with the eyes to treat, whether or not the reader has named them."""
    if reading.decision is Decision.TREAT:
        return f"Treat {which_eyes(reading.eyes_to_treat)}"
    return name_of(reading.decision)


def which_eyes(sides: Collection[Laterality]) -> str:
    """Return "both eyes", "the right eye" or "the left eye"."""
    if len(sides) > 1:
        return "both eyes"
    (side,) = sides
    return f"the {eye_name(side).lower()}"


def type_as_read(eye: EyeReading, *, was_treated: bool) -> str:
    """Return any ETROP type. A treated eye has none, so what would make it pressing is named in its place."""
    if was_treated:
        return _after_treatment(eye)
    if eye.etrop is None:
        return ""
    if eye.etrop in (Etrop.TYPE_1, Etrop.TYPE_2):
        return f"ETROP {in_sentence(name_of(eye.etrop))}"
    if eye.etrop is Etrop.REFER:
        return "Urgent, outside the ETROP types"
    if eye.shows_rop:
        return "Neither ETROP type"
    return ""


def is_active_again(eye: EyeReading) -> bool:
    """Whether the findings, in a treated eye, say that the treatment has not controlled the disease."""
    return eye.detached or eye.aggressive or eye.reactivation or eye.plus is Plus.PLUS


def eye_as_read(eye: EyeReading) -> str:
    """Return all that the reader found in an eye, on one line. It may hold the reader's own text, unescaped."""
    if other_findings(eye):
        return f"{diagnosis(eye)}; {in_sentence(other_findings(eye))}"
    return diagnosis(eye)


def diagnosis(eye: EyeReading) -> str:
    """Return the reader's grades, as in "Stage 3, zone I, plus"."""
    terms = []
    if eye.aggressive:
        terms.append("aggressive ROP")
    if eye.stage or not eye.aggressive:
        terms.append(stage_as_read(eye))
    if eye.incomplete_vascularisation:
        terms.append("incomplete vascularisation")
    terms.append(zone_as_read(eye))
    if eye.plus:
        terms.append(name_of(eye.plus))
    if eye.regression:
        terms.append("regression")
    if eye.reactivation:
        terms.append("reactivation")
    if eye.persistent_avascular_retina:
        terms.append("persistent avascular retina")
    seen = ", ".join(in_sentence(term) for term in terms if term)
    if eye.assessable:
        return sentence(seen)
    if seen:
        return f"Not assessable; seen: {seen}"
    return "Not assessable"


def stage_as_read(eye: EyeReading) -> str:
    """Return the reader's stage, such as "Stage 4A", if there is one."""
    if eye.stage is None:
        return ""
    return name_of(eye.stage) + (eye.substage or "")


def zone_as_read(eye: EyeReading) -> str:
    """Return the reader's zone, such as "Zone I secondary to notch", if there is one."""
    if eye.zone is None:
        return ""
    if eye.notch:
        return f"{name_of(eye.zone)} secondary to notch"
    return name_of(eye.zone)


def other_findings(eye: EyeReading) -> str:
    """Return the reader's own words on anything but ROP, under their label, if there are any."""
    words = one_line(eye.other_findings)
    return f"Other findings: {words}" if words else ""


def signature(document: ReportDocument, reading: Reading | None = None) -> str:
    """Return who signed and when, if anyone has. Without `reading`, it is the document's most pressing one."""
    reading = reading or document.reading
    if reading is None:
        return ""
    signed_at = reading.signed_at
    zone = document.created_zone
    if signed_at.utcoffset() != document.created.utcoffset():  # As when the clocks have changed since.
        zone = f"UTC{signed_at:%z}"
    words = f"Signed by {one_line(reading.reader)}, {signed_at:%Y-%m-%d %H:%M} {zone}".rstrip()
    if reading.blind and not document.at_bedside:
        return f"{words}, blind to the model"
    return words


def as_read(document: ReportDocument) -> list[str]:
    """Return a line for each eye. With several readers, each line names its reader, and their decisions follow."""
    lines = []
    for reading in document.readings:
        eyes = [f"{eye_name(side)}: {in_sentence(eye_as_read(reading.eyes[side]))}" for side in Laterality]
        if document.opinions:
            own = [*eyes, f"Decision: {in_sentence(decision_in_full(reading))}"]
            lines += [f"{one_line(reading.reader)}, {in_sentence(line)}" for line in own]
        else:
            lines += eyes
    return lines


def _after_treatment(eye: EyeReading) -> str:
    if eye.detached:
        return "Detachment after treatment"
    if eye.reactivation:
        return "Reactivation after treatment"
    if is_active_again(eye):
        return "Active disease after treatment"
    return NO_TYPE
