"""The reading form: from what a reader typed to a reading, with what follows from it and what is wrong with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from sqlalchemy.orm import Session

from reports import ReportDocument, wording
from rop_clinical import Decision, EyeReading, Laterality, Plus, Priority, Reading, Stage, Substage, Zone, eye_name
from rop_worker.ledger import Exam, now
from rop_worker.records.reading.readings import Signature, suggestion_for
from rop_worker.records.reading.signing import Outlook, outlook_of, sign_once_confirmed
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Typed
from rop_worker.web.accounts import digest
from rop_worker.web.pages import read_date

Pairs = list[tuple[str, str]]
_SIGNS = ("aggressive", "notch", "regression", "reactivation", "persistent_avascular_retina")
_IMMATURE, _NOT_ASSESSABLE = "immature", "not-assessable"  # These stand in the row of stages.
_NO_ZONE = "none"
_NOT_OPENED = "Some images have not been opened."


@dataclass(frozen=True)
class Seen:
    """How far an exam had come when a reader's page showed it. The form carries this as its `state`."""

    revision: int = 0
    images: int = 0
    readings: int = 0

    @classmethod
    def of(cls, exam: Exam) -> "Seen":
        """The exam as it is now."""
        return cls(exam.revision, exam.image_count, len(exam.readings))

    @classmethod
    def in_form(cls, typed: Typed, exam: Exam) -> "Seen":
        """What a form carries. A later revision that only puts the readings seen in a report is no news."""
        numbers = typed.get("state", "").split(".")
        if len(numbers) != 3 or not all(number.isdecimal() and len(number) < 10 for number in numbers):
            return cls()
        seen = cls(*map(int, numbers))
        if seen.readings and _are_only_signed_versions(exam, seen.revision):
            return cls(exam.revision, seen.images, seen.readings)
        return seen

    def __str__(self) -> str:
        return f"{self.revision}.{self.images}.{self.readings}"


@dataclass
class Checked:
    """A form as far as it goes."""

    eyes: dict[Laterality, EyeReading] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # What is missing, or would make the signing fail.
    reading: Reading | None = None  # Once the form itself has no faults.
    outlook: Outlook | None = None  # Once the record has none with it either.
    warnings: list[str] = field(default_factory=list)

    @property
    def next_exam(self) -> date | None:
        """The date that the report would give."""
        return min((owed.by for owed in self.outlook.owed), default=None) if self.outlook else None

    @property
    def confirmation(self) -> str:
        """What the form sends to confirm exactly these warnings."""
        return _confirmation_of(self.warnings)


def check(session: Session, caller: Caller, exam: Exam | None, typed: Typed) -> Checked:
    """Read a form, and work out what signing it would do to this exam as it is now."""
    checked = _read(caller, typed)
    if checked.reading is None or exam is None:
        return checked
    signature = _signature(caller, exam, checked.reading, typed)
    try:
        checked.outlook = outlook_of(session, caller.room.settings, exam, signature)
    except UserError as error:
        checked.faults.append(str(error))
        return checked
    checked.warnings = [*checked.outlook.warnings, *_own_warnings(typed)]
    return checked


def sign_form(session: Session, caller: Caller, exam: Exam) -> Exam:
    """Sign the caller's form for a locked exam, and return the exam that holds it. Raises UserError."""
    checked = _read(caller, caller.form)
    if checked.reading is None:
        raise UserError(" ".join(checked.faults))
    signature = _signature(caller, exam, checked.reading, caller.form)

    def confirms(warnings: list[str]) -> bool:
        every_warning = [*warnings, *_own_warnings(caller.form)]
        return not every_warning or caller.text("confirmed") == _confirmation_of(every_warning)

    signed, _ = sign_once_confirmed(session, caller.room.settings, exam, signature, confirms)
    return signed


def reading_typed_by(caller: Caller) -> Reading | None:
    """The reading in the caller's form, if that is whole."""
    return _read(caller, caller.form).reading


def suggestion(exam: Exam, document: ReportDocument | None) -> Pairs:
    """The form as the model would fill it. What to do about an urgent or unsettled exam is left to the reader."""
    eyes = suggestion_for(exam, document)
    if not (document and eyes):
        return []
    pairs = [*_eye_fields(eyes), ("accepted", "yes")]
    if len(eyes) == len(Laterality) and document.exam.priority is not Priority.URGENT:
        pairs.append(("decision", Decision.RE_IMAGE.value))
    return pairs


def as_typed(reading: Reading) -> Pairs:
    """The form of a signed reading, to be corrected."""
    rest = {"decision": reading.decision, "next_exam": reading.next_exam or "", "comment": reading.comment}
    named = [("treat", side.value) for side in sorted(reading.treat)]
    return [*_eye_fields(reading.eyes), *named, *((name, str(value)) for name, value in rest.items())]


def _read(caller: Caller, typed: Typed) -> Checked:
    checked = Checked()
    for side in Laterality:
        try:
            checked.eyes[side] = _read_eye(typed, side)
        except ValueError as error:
            checked.faults.append(f"{eye_name(side)}: {wording.in_sentence(str(error))}")
    if typed.get("decision") not in list(Decision):
        checked.faults.append("Choose a decision.")
    try:
        day = read_date(typed.get("next_exam", ""), "the next date")
        if checked.faults:
            return checked
        decision = Decision(typed["decision"])
        checked.reading = Reading(
            eyes=checked.eyes,
            decision=decision,
            treat=frozenset(map(Laterality, typed.getlist("treat") if decision is Decision.TREAT else ())),
            next_exam=None if decision is Decision.STOP else day,
            comment=typed.get("comment", "").strip(),
            reader=caller.account.full_name,
            signed_at=now(),
            accepted_suggestion=bool(typed.get("accepted")),
        )
    except (UserError, ValueError) as error:
        checked.faults.append(str(error))
    return checked


def _read_eye(typed: Typed, side: Laterality) -> EyeReading:
    choice = typed.get(f"{side}.stage", "")  # Such as "2" or "4A".
    zone = typed.get(f"{side}.zone", _NO_ZONE)
    plus = typed.get(f"{side}.plus")
    signs = typed.getlist(f"{side}.signs")
    is_staged = choice[:1].isdecimal()
    return EyeReading(
        assessable=choice != _NOT_ASSESSABLE,
        stage=Stage(int(choice[0])) if is_staged else None,
        substage=Substage(choice[1:]) if is_staged and choice[1:] else None,
        incomplete_vascularisation=choice == _IMMATURE,
        zone=None if zone == _NO_ZONE else Zone(zone),
        plus=Plus(plus) if plus else None,
        clock_hours=frozenset(map(int, typed.getlist(f"{side}.hours"))),
        aggressive="aggressive" in signs,
        notch="notch" in signs,
        regression="regression" in signs,
        reactivation="reactivation" in signs,
        persistent_avascular_retina="persistent_avascular_retina" in signs,
        other_findings=typed.get(f"{side}.other", "").strip(),
    )


def _eye_fields(eyes: Mapping[Laterality, EyeReading]) -> Pairs:
    pairs: list[tuple[str, object]] = []
    for side, eye in eyes.items():
        pairs += [(f"{side}.stage", _stage_choice(eye)), (f"{side}.zone", eye.zone), (f"{side}.plus", eye.plus)]
        pairs += [(f"{side}.hours", hour) for hour in sorted(eye.clock_hours)]
        pairs += [(f"{side}.signs", sign) for sign in _SIGNS if getattr(eye, sign)]
        pairs += [(f"{side}.other", eye.other_findings or None)]
    return [(name, str(value)) for name, value in pairs if value is not None]


def _stage_choice(eye: EyeReading) -> str | None:
    if not eye.assessable:
        return _NOT_ASSESSABLE
    if eye.incomplete_vascularisation:
        return _IMMATURE
    return None if eye.stage is None else f"{eye.stage.value}{eye.substage or ''}"


def _signature(caller: Caller, exam: Exam, reading: Reading, typed: Typed) -> Signature:
    seen = Seen.in_form(typed, exam)
    return Signature(
        account=caller.account.name,
        reading=reading,
        advice=caller.room.advice_for(exam.unit),
        resolves=bool(typed.get("resolves")),
        revision=seen.revision,
        images_seen=seen.images,
        readings_seen=seen.readings,
    )


def _own_warnings(typed: Typed) -> list[str]:
    """Only the page knows which images it has shown."""
    return [_NOT_OPENED] if typed.get("unseen") else []


def _confirmation_of(warnings: list[str]) -> str:
    return digest("\n".join(warnings))[:16]


def _are_only_signed_versions(exam: Exam, revision: int) -> bool:
    """Whether each revision after this one holds a reading, and rests on the same images under the same patient ID."""
    if revision > exam.revision:
        return False
    if not all(later.result.get("reading") for later in exam.revisions[revision:]):
        return False
    since = exam.revisions[max(revision - 1, 0) :]
    return len({(each.basis, each.filed_under) for each in since}) <= 1
