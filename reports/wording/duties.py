"""What has been done for the infant, and what is to be done by when."""

from datetime import date

from reports.document import ReportDocument
from reports.wording.grades import name_of
from reports.wording.plain import one_line
from reports.wording.readings import decision_in_full, which_eyes
from rop_clinical import Decision, Laterality, Reading, Treatment, eye_name
from rop_clinical.record import What


def action(document: ReportDocument, reading: Reading) -> str:
    """Return what a signed report asks for, as in "Treat both eyes": the most that any of its readers asks for."""
    if document.deadlines:
        return f"Treat {which_eyes(document.deadlines)}"
    asked = {opinion.decision for opinion in document.opinions}
    if Decision.BEDSIDE in asked and reading.decision is not Decision.TREAT:
        return name_of(Decision.BEDSIDE)
    if _cannot_stop(document):
        return name_of(Decision.RE_IMAGE)
    return decision_in_full(reading)


def dates(document: ReportDocument) -> list[str]:
    """Return the earliest duty's date, this exam's own if an older duty comes first, and any deadline."""
    lines = [next_exam(document), _own_next_exam(document), deadline(document)]
    return [line for line in lines if line]


def deadline(document: ReportDocument) -> str:
    """Return the last day for the treatment that a reader has decided on, if any."""
    deadlines = document.deadlines
    if not deadlines:
        return ""
    label = "Treatment deadline"
    if any(owed.what is What.TREATMENT for owed in document.still_owed):
        label = "Deadline from this exam alone"
    if len(set(deadlines.values())) == 1:
        return f"{label}: {min(deadlines.values())}"
    each = ", ".join(f"{eye_name(side).lower()} {day}" for side, day in deadlines.items())
    return f"{label}: {each}"


def next_exam(document: ReportDocument) -> str:
    """Return the earliest duty's date in a sentence, which says if no reader has set it yet."""
    if document.next_exam is None:
        return ""
    first = next((owed for owed in document.owed if owed.by == document.next_exam), None)
    if first and first.what is What.TREATMENT:
        return f"Treatment is due: {document.next_exam}"
    if first in document.still_owed:
        return f"Bedside examination is due: {document.next_exam}"
    return _examination_on(document, document.next_exam)


def still_owed(document: ReportDocument) -> str:
    """Return a sentence on the earlier treatments and bedside examinations that are not on record as done."""
    duties = "; ".join(f"{owed.text}, due {owed.by}" for owed in document.still_owed)
    if not duties:
        return ""
    return f"Still owed from before this exam: {duties}."


def treatment(document: ReportDocument) -> str:
    """Return sentences on the recorded treatments, and on how long follow-up must run after an injection."""
    treated: dict[str, set[Laterality]] = {}
    for given in document.treatments:
        treated.setdefault(treatment_in_full(given), set()).add(given.side)
    sentences = []
    for words, sides in treated.items():
        eyes = "Both eyes" if len(sides) > 1 else eye_name(sides.pop())
        sentences.append(f"{eyes}: {words}.")
    if document.follow_up_until:
        has_birth_data = bool(document.born and document.birth.gestational_age)
        sentences.append(follow_up_after_injection(document.follow_up_until, has_birth_data=has_birth_data))
    return " ".join(sentences)


def follow_up_after_injection(until: date, *, has_birth_data: bool) -> str:
    """Return how long an infant who has had an injection must be followed."""
    age = "65 weeks' postmenstrual age"
    if not has_birth_data:
        age += ", at its latest, since birth data are missing"
    return f"After an injection, follow up until at least {until} ({age})."


def treatment_in_full(given: Treatment) -> str:
    """Return a treatment with its details, and without the eye. The details are a user's text, unescaped."""
    details = one_line(given.details.text)
    if details:
        return f"{given.text} ({details})"
    return given.text


def _own_next_exam(document: ReportDocument) -> str:
    """Return the date that this exam sets, if an earlier duty comes first and would otherwise hide it."""
    if not any(owed.by == document.next_exam for owed in document.still_owed):
        return ""
    own = [owed for owed in document.owed if owed not in document.still_owed and owed.what is not What.TREATMENT]
    if not own:
        return ""
    line = _examination_on(document, min(owed.by for owed in own))
    if line == next_exam(document):
        return ""
    return line


def _examination_on(document: ReportDocument, day: date) -> str:
    words = f"Next examination: {day}"
    if _cannot_stop(document):
        return f"{words}. The decision to stop screening cannot take effect yet"
    if document.signed or any(reading.next_exam == day for reading in document.readings):
        return words
    return f"{words}, until a reader sets the date"


def _cannot_stop(document: ReportDocument) -> bool:
    """Whether an exam is still owed after a "stop", as when that is too soon after an injection or is in doubt."""
    if document.reading is None or document.reading.decision is not Decision.STOP:
        return False
    return any(owed.what is What.EXAM for owed in document.owed)
