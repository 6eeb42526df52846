"""What a signature would do, and what its reader must confirm first. The form and the API both sign through this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from rop_clinical import (
    Decision,
    Etrop,
    Laterality,
    Plan,
    Priority,
    Reading,
    eye_name,
    rank,
    reading_warnings,
)
from rop_clinical.plurals import count
from rop_clinical.record import Duty, ExamEntry, ExaminedAtBedside, Fact, Owed, Read, Record, What, earliest_of_each
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam
from rop_worker.records.reading.bedside_exams import (
    already_signed,
    as_if_signed_at_bedside,
    bedside_event_of,
    sign_at_bedside,
)
from rop_worker.records.reading.readings import (
    ExamChanged,
    Signature,
    as_if_signed,
    event_of,
    is_reported_whole,
    latest_document,
    reading_of,
    refuse_if_overtaken,
    sign,
    signable_entry,
)
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Outlook:
    """What would follow from a signature."""

    owed: list[Owed]  # As the report would give it.
    warnings: list[str]  # For the reader to confirm.
    readers_disagree: bool = False
    needs_second_look: bool = False  # A blind reader must not be told this before signing.


class Unconfirmed(UserError):
    """The reading has warnings that the reader has yet to confirm."""

    def __init__(self, warnings: list[str]) -> None:
        super().__init__("confirm the warnings, or change the reading")
        self.warnings = warnings


def sign_once_confirmed(
    session: Session, settings: Settings, exam: Exam, signature: Signature, confirms: Callable[[list[str]], bool]
) -> tuple[Exam, Outlook]:
    """Sign a locked exam or a new bedside examination, if `confirms` accepts its warnings, which may be none.

    Returns the exam that holds the reading. Raises Unconfirmed, ExamChanged or UserError before it changes anything.
    """
    account = signature.account
    reading = signature.reading
    refuse_if_overtaken(exam, account, signature.revision, signature.readings_seen)
    if signature.images_seen not in (None, exam.image_count) and exam.is_reportable:
        raise ExamChanged("images have come or gone meanwhile; look at them, and sign again")
    if exam.at_bedside and not exam.readings:
        record = read_record(session, exam.infant_id)
        repeated = already_signed(session, record, account, exam.day, reading)
        if repeated:
            return repeated, Outlook(record.owed, [])
    outlook = outlook_of(session, settings, exam, signature)
    if not confirms(outlook.warnings):
        raise Unconfirmed(outlook.warnings)
    if exam.at_bedside:
        sign_at_bedside(session, settings, account, exam, reading, signature.advice)
    else:
        sign(session, settings, exam.id, replace(signature, readings_seen=len(exam.readings)))
    return exam, outlook


def outlook_of(session: Session, settings: Settings, exam: Exam, signature: Signature) -> Outlook:
    """Work out a signature without storing it. Raises UserError for whatever would refuse it."""
    before = read_record(session, exam.infant_id)
    if exam.at_bedside:
        return _at_bedside(before, settings, exam, signature)
    return _of_photographs(before, settings, exam, signature)


def _of_photographs(before: Record, settings: Settings, exam: Exam, signature: Signature) -> Outlook:
    reading = signature.reading
    entry = signable_entry(before, exam)
    read = event_of(before, entry, exam, signature)
    after = as_if_signed(before, entry, exam, read)
    signed = after.exam(exam.id)
    assert signed is not None
    still_standing = [*signed.readings, *signed.other_readings]
    replaced = [fact for fact in (*entry.readings, *entry.other_readings) if fact not in still_standing]
    from_other_exams = [duty for duty in before.duties if duty.exam_id != exam.id]
    warnings = [
        *reading_warnings(reading, entry.day, settings.today(exam.unit), signature.advice),
        *_on_eyes_without_photographs(exam, reading),
        *_on_the_models_result(exam, entry, signature),
        *_on_orders_taken_back([fact.event.plan for fact in replaced], read.plan),
        *_on_colleagues_readings([fact for fact in replaced if fact in entry.readings], read),
        *_on_earlier_orders(from_other_exams, after, reading),
    ]
    owed = earliest_of_each(after.duties_from(signed))
    return Outlook(owed, warnings, signed.readers_disagree, signed.needs_second_look)


def _at_bedside(before: Record, settings: Settings, exam: Exam, signature: Signature) -> Outlook:
    reading = signature.reading
    today = settings.today(exam.unit)
    event = bedside_event_of(before, exam, reading, signature.advice, today)
    after = as_if_signed_at_bedside(before, exam, event)
    signed = after.bedside_exam(exam.id)
    assert signed is not None
    corrected = before.bedside_exam(exam.id)
    warnings = reading_warnings(reading, exam.day, today, signature.advice)
    treatments = [duty for duty in before.duties if duty.what is What.TREATMENT]
    if corrected:
        treatments = [duty for duty in treatments if duty.signed_at != corrected.at]
        warnings += _on_orders_taken_back([corrected.event.plan], event.plan)
        if exam.readings[-1].signed_by != signature.account:
            warnings.append(f"This replaces the reading that {reading_of(exam.readings[-1]).reader} signed.")
    elif any(fact.day == exam.day and fact.event.exam_id for fact in before.facts.of(ExaminedAtBedside)):
        warnings.append(f"A bedside examination of {exam.day} is signed already. This adds a second one.")
    warnings += _on_earlier_orders(treatments, after, reading)
    if reading.decision is Decision.RE_IMAGE:
        for side in Laterality:
            if not reading.eyes[side].assessable:
                warnings.append(f"{eye_name(side)}: it was not assessable, and no further bedside examination is owed.")
    owed = earliest_of_each(after.duties_from_bedside(signed))
    if owed and after.closed_by:
        warnings.append(
            "This infant's record stays closed, so nobody here is reminded of the date. Reopen it for that."
        )
    return Outlook(owed, warnings)


def _on_eyes_without_photographs(exam: Exam, reading: Reading) -> Iterator[str]:
    labelled: set[str] = set()
    for image in exam.counted_images:
        labelled.update(image.labels["sides"] or "?")
    if not labelled <= set(Laterality):  # An image of no known side may show either eye.
        return
    for side in Laterality:
        if side not in labelled and reading.eyes[side].assessable:
            yield f"{eye_name(side)}: it is graded, though this exam has no photograph of it."


def _on_the_models_result(exam: Exam, entry: ExamEntry, signature: Signature) -> Iterator[str]:
    """Nothing here may tell a blind reader whether the model found disease."""
    reading = signature.reading
    if not is_reported_whole(exam):
        yield f"The model has not reported on all of this exam's {count(exam.image_count, 'image')}."
    document = latest_document(exam)
    if document:
        by_model = document.exam.priority_of_findings
        eyes = [document.exam.eye(side) for side in Laterality]
        is_incomplete = bool(exam.losses) or any(eye is None or eye.gaps for eye in eyes)
    else:
        by_model = exam.priority or Priority.INCOMPLETE
        is_incomplete = by_model is Priority.INCOMPLETE
    if is_incomplete and reading.decision is Decision.STOP:
        yield "Screening would stop, though this exam is incomplete."
    if by_model is Priority.URGENT and rank(reading.priority) < rank(by_model) and not exam.is_blind:
        own = [fact.event for fact in entry.readings if fact.event.reader == signature.account]
        saw_all = [read for read in own if read.saw_model and exam.photographs <= read.photographs]
        was_confirmed = any(read.plan.priority is not Priority.URGENT for read in saw_all)
        if not was_confirmed:
            yield f"The model found this exam urgent, and your reading makes it {reading.priority}."


def _on_orders_taken_back(replaced: Iterable[Plan], plan: Plan) -> Iterator[str]:
    ordered: set[Laterality] = set()
    for earlier in replaced:
        ordered.update(earlier.treat_within)
    for side in Laterality:
        if side in ordered and side not in plan.treat_within:
            yield f"This takes back the signed decision to treat the {eye_name(side).lower()}."


def _on_colleagues_readings(replaced: Iterable[Fact[Read]], read: Read) -> Iterator[str]:
    """Warn of each colleague's reading that this one replaces.

    A resolution is meant to replace them, so it warns only of one that asked for more.
    """
    for fact in replaced:
        if fact.event.reader == read.reader:
            continue
        if read.is_opinion:
            yield f"This replaces the reading that {fact.author} signed before the latest images."
        elif fact.event.plan.asks_for_more_than(read.plan):
            yield f"This replaces the reading of {fact.author}, which asked for more or for an earlier date."


def _on_earlier_orders(duties: Iterable[Duty], after: Record, reading: Reading) -> Iterator[str]:
    """Warn of what the reading does to the treatments and bedside examinations that were ordered before."""
    ordered = [duty for duty in duties if duty.is_pressing and duty.signed_at]
    for owed in earliest_of_each(duty for duty in ordered if duty not in after.duties):
        yield f"This ends the {owed.text} that was ordered before, for the reason in your comment."
    if reading.decision not in (Decision.RE_IMAGE, Decision.STOP):
        return
    for owed in earliest_of_each(duty for duty in ordered if duty in after.duties):
        can_end = owed.eye is not None and reading.eyes[owed.eye].etrop is not Etrop.TYPE_1
        remedy = " To end it, assess that eye and say why not in the comment." if can_end else ""
        yield f"The {owed.text} that was ordered before is still owed.{remedy}"
