"""Turns what a reader typed into a reading, and works out what is wrong with it and what would follow from it."""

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
from rop_worker.web import choices
from rop_worker.web.access import Caller, Typed
from rop_worker.web.accounts import short_digest
from rop_worker.web.dates import read_date

Pairs = list[tuple[str, str]]  # A form's names and values. A name may come several times.
_NOT_OPENED = "Some images have not been opened."


@dataclass(frozen=True)
class Seen:
    """How far an exam had come when a reader's page showed it. The form carries this as its `state`."""

    revision: int = 0
    images: int = 0
    readings: int = 0

    @classmethod
    def of(cls, exam: Exam) -> "Seen":
        """Return how far the exam has come by now."""
        return cls(exam.revision, exam.image_count, len(exam.readings))

    @classmethod
    def in_form(cls, typed: Typed, exam: Exam) -> "Seen":
        """Read the state that a form carries. A later revision that only reports the readings seen is no change."""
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
    """The result of checking a form, which may be only partly filled in."""

    eyes: dict[Laterality, EyeReading] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # What is missing, or would make the signing fail.
    reading: Reading | None = None  # It is set once the form itself has no faults.
    outlook: Outlook | None = None  # It is set once the infant's record allows the reading too.
    warnings: list[str] = field(default_factory=list)

    @property
    def next_exam(self) -> date | None:
        """The date that the report would give."""
        if self.outlook is None:
            return None
        return min((owed.by for owed in self.outlook.owed), default=None)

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
    """Return the reading in the caller's form, or None if the form has faults."""
    return _read(caller, caller.form).reading


def suggestion(exam: Exam, document: ReportDocument | None) -> Pairs:
    """Fill in the form as the model would. What to do about an urgent or unsettled exam is left to the reader."""
    eyes = suggestion_for(exam, document)
    if not (document and eyes):
        return []
    pairs = [*_eye_fields(eyes), ("accepted", "yes")]
    if len(eyes) == len(Laterality) and document.exam.priority is not Priority.URGENT:
        pairs.append(("decision", Decision.RE_IMAGE.value))
    return pairs


def as_typed(reading: Reading) -> Pairs:
    """Fill in the form from a signed reading, so that it can be corrected."""
    pairs = _eye_fields(reading.eyes)
    pairs += [("treat", side.value) for side in sorted(reading.treat)]
    pairs.append(("decision", reading.decision.value))
    pairs.append(("next_exam", str(reading.next_exam or "")))
    pairs.append(("comment", reading.comment))
    return pairs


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
        if not checked.faults:
            checked.reading = _reading_from(caller, typed, checked.eyes, day)
    except (UserError, ValueError) as error:
        checked.faults.append(str(error))
    return checked


def _reading_from(caller: Caller, typed: Typed, eyes: dict[Laterality, EyeReading], next_exam: date | None) -> Reading:
    """Build the reading, leaving out the fields that do not go with its decision. Raises ValueError."""
    decision = Decision(typed["decision"])
    to_treat = typed.getlist("treat") if decision is Decision.TREAT else []
    if decision is Decision.STOP:
        next_exam = None
    return Reading(
        eyes=eyes,
        decision=decision,
        treat=frozenset(map(Laterality, to_treat)),
        next_exam=next_exam,
        comment=typed.get("comment", "").strip(),
        reader=caller.account.full_name,
        signed_at=now(),
        accepted_suggestion=bool(typed.get("accepted")),
    )


def _read_eye(typed: Typed, side: Laterality) -> EyeReading:
    stage_choice = typed.get(f"{side}.stage", "")
    stage, substage = _read_stage(stage_choice)
    zone_choice = typed.get(f"{side}.zone", choices.NO_ZONE)
    zone = None if zone_choice == choices.NO_ZONE else Zone(zone_choice)
    plus_choice = typed.get(f"{side}.plus")
    plus = Plus(plus_choice) if plus_choice else None
    ticked = typed.getlist(f"{side}.signs")
    signs = {sign: sign in ticked for sign in choices.SIGNS}
    return EyeReading(
        assessable=stage_choice != choices.NOT_ASSESSABLE,
        stage=stage,
        substage=substage,
        incomplete_vascularisation=stage_choice == choices.IMMATURE,
        zone=zone,
        plus=plus,
        clock_hours=frozenset(map(int, typed.getlist(f"{side}.hours"))),
        other_findings=typed.get(f"{side}.other", "").strip(),
        **signs,
    )


def _read_stage(choice: str) -> tuple[Stage | None, Substage | None]:
    """Read a choice such as "2" or "4A". The choices that do not begin with a digit give no stage."""
    digit = choice[:1]
    letter = choice[1:]
    if not digit.isdecimal():
        return None, None
    stage = Stage(int(digit))
    substage = Substage(letter) if letter else None
    return stage, substage


def _eye_fields(eyes: Mapping[Laterality, EyeReading]) -> Pairs:
    pairs: list[tuple[str, object]] = []
    for side, eye in eyes.items():
        pairs += [(f"{side}.stage", _stage_choice(eye)), (f"{side}.zone", eye.zone), (f"{side}.plus", eye.plus)]
        pairs += [(f"{side}.hours", hour) for hour in sorted(eye.clock_hours)]
        pairs += [(f"{side}.signs", sign) for sign in choices.SIGNS if getattr(eye, sign)]
        pairs += [(f"{side}.other", eye.other_findings or None)]
    return [(name, str(value)) for name, value in pairs if value is not None]


def _stage_choice(eye: EyeReading) -> str | None:
    if not eye.assessable:
        return choices.NOT_ASSESSABLE
    if eye.incomplete_vascularisation:
        return choices.IMMATURE
    if eye.stage is None:
        return None
    return choices.stage_value(eye.stage, eye.substage)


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
    """Return the warning that only the page can give, since only it knows which images it has shown."""
    return [_NOT_OPENED] if typed.get("unseen") else []


def _confirmation_of(warnings: list[str]) -> str:
    return short_digest("\n".join(warnings))


def _are_only_signed_versions(exam: Exam, revision: int) -> bool:
    """Whether each revision after this one holds a reading, and rests on the same images under the same patient ID."""
    if revision > exam.revision:
        return False
    if not all(later.result.get("reading") for later in exam.revisions[revision:]):
        return False
    since = exam.revisions[max(revision - 1, 0) :]
    return len({(each.basis, each.filed_under) for each in since}) <= 1
