"""The `rop infant` commands that get an infant to its next visit."""

from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.care.records import (
    ByOption,
    DayOption,
    PatientArgument,
    ReasonOption,
    UndoOption,
    UnitOption,
    changing,
    done_in_words,
    standing_of,
    typed_date,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_clinical.record import Record

app = typer.Typer()


@app.command()
def move(
    patient: PatientArgument,
    ward: Annotated[str | None, typer.Option(metavar="TEXT", help="The infant is on this ward, in this cot.")] = None,
    home: Annotated[bool, typer.Option("--home", help="The infant has gone home.")] = False,
    hospital: Annotated[str | None, typer.Option(metavar="NAME", help="The infant is in this other hospital.")] = None,
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Say where an infant is now. It is still owed its exams and treatments after it leaves the hospital."""
    from rop_clinical.record import Admitted, Discharged, Place
    from rop_worker.records.care import visits
    from rop_worker.records.infants import find_infant

    given = []
    if ward is not None:
        given.append((Place.WARD, ward))
    if home:
        given.append((Place.HOME, ""))
    if hospital is not None:
        given.append((Place.OTHER_HOSPITAL, hospital))
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = visits.take_back(session, settings, actor, infant, [Admitted, Discharged])
        elif len(given) == 1:
            place, name = given[0]
            record = visits.move(session, settings, actor, infant, place, printable(name))
        else:
            raise UserError("give one of --ward, --home and --hospital")
    _say("Recorded.", record, undo=undo)


@app.command()
def guardian(
    patient: PatientArgument,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The name, as a letter should give it.")] = "",
    phone: Annotated[str, typer.Option(metavar="NUMBER", help="The number to call.")] = "",
    language: Annotated[str, typer.Option(metavar="CODE", help="The language for letters, such as en or hi.")] = "",
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Give the guardian's name, phone number or language. No roster or feed changes them back."""
    from rop_clinical.record import GuardianGiven
    from rop_worker.records.care import guardians, visits
    from rop_worker.records.infants import find_infant

    given = guardians.typed_guardian(printable(name), printable(phone), printable(language))
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = visits.take_back(session, settings, actor, infant, [GuardianGiven])
        else:
            record = guardians.give_guardian(session, settings, actor, infant, given)
    print(done_in_words("Saved.", undo=undo), printable(f"Guardian: {record.guardian.text or 'not known'}."))


@app.command()
def book(
    patient: PatientArgument,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="The appointment's day.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Its time, as in 09:30.")] = None,
    place: Annotated[str, typer.Option(metavar="TEXT", help="Where the family is to come.")] = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even if the infant is due before that day.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel the appointment.")] = False,
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Book an appointment, in place of any other. It does not change when the infant is due."""
    from rop_clinical.record import Booked, BookingCancelled
    from rop_worker.records.care import visits
    from rop_worker.records.infants import find_infant

    day = typed_date(on, "--on")
    if cancel and (day or undo):
        raise UserError("--cancel takes neither --on nor --undo")

    def change(confirmed: str | bool) -> "Record":
        with changing(config, data_dir, by, reason) as (session, settings, actor):
            infant = find_infant(session, patient, unit=unit)
            if undo:
                return visits.take_back(session, settings, actor, infant, [Booked, BookingCancelled])
            if cancel:
                return visits.cancel_booking(session, settings, actor, infant, None)
            if day is None:
                raise UserError("give the appointment's day: --on DATE")
            booking = Booked(day, visits.typed_time(at or ""), printable(place).strip())
            return visits.book(session, settings, actor, infant, booking, confirmed)

    try:
        record = change(confirmed=yes)
    except visits.LateBooking as warning:  # The records' lock is not held while a person thinks.
        typer.confirm(f"{warning}. Book it all the same?", abort=True)
        record = change(confirmed=str(warning))
    done = "Cancelled." if cancel else "Booked."
    _say(done, record, undo=undo)


@app.command()
def called(
    patient: PatientArgument,
    no_answer: Annotated[bool, typer.Option("--no-answer", help="The family was not reached.")] = False,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What was said.")] = "",
    on: DayOption = None,
    undo: UndoOption = False,
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Log a call to the family."""
    from rop_clinical.record import Contacted
    from rop_worker.records.care import guardians, visits
    from rop_worker.records.infants import find_infant

    call = Contacted(was_reached=not no_answer, note=printable(note).strip())
    with changing(config, data_dir, by, "") as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = visits.take_back(session, settings, actor, infant, [Contacted])
        else:
            record = guardians.log_call(session, settings, actor, infant, call, typed_date(on, "--on"))
    _say("Logged.", record, undo=undo)


@app.command()
def missed(
    patient: PatientArgument,
    on: Annotated[
        str | None, typer.Option(metavar="DATE", help="The day of the visit.", show_default="the appointment's")
    ] = None,
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Record that an infant was not brought to a visit."""
    from rop_clinical.record import VisitMissed
    from rop_worker.records.care import visits
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = visits.take_back(session, settings, actor, infant, [VisitMissed])
        else:
            record = visits.record_missed_visit(session, settings, actor, infant, typed_date(on, "--on"))
    _say("Recorded.", record, undo=undo)


@app.command()
def defer(
    patient: PatientArgument,
    until: Annotated[str | None, typer.Option("--until", "--to", metavar="DATE", help="The new date.")] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the exam is put off.")] = "",
    undo: UndoOption = False,
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Put off a routine exam, on a clinician's word. A treatment, its check and a bedside exam keep their dates."""
    from rop_clinical.record import Deferred
    from rop_worker.records.care import visits
    from rop_worker.records.infants import find_infant

    day = typed_date(until, "--until")
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = visits.take_back(session, settings, actor, infant, [Deferred])
        elif day is None:
            raise UserError("give the new date: --until DATE")
        else:
            record = visits.defer(session, settings, actor, infant, day)
    _say("Deferred.", record, undo=undo)


@app.command()
def transfer(
    patient: PatientArgument,
    to: Annotated[str, typer.Option(metavar="UNIT", help="The unit that follows the infant from now on.")] = "",
    new_id: Annotated[str, typer.Option(metavar="ID", help="The patient ID there.", show_default="the same")] = "",
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Pass an infant to another unit, with its history and all that it is owed."""
    from rop_worker.records.care import transfers
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = transfers.undo_transfer(session, settings, actor, infant)
        elif not to:
            raise UserError("name the receiving unit: --to UNIT")
        else:
            record = transfers.transfer(session, settings, actor, infant, to, printable(new_id))
    _say(f"Transferred to {to}.", record, undo=undo)


def _say(done: str, record: "Record", *, undo: bool) -> None:
    """Print what was done, what the infant is owed, and how the next visit stands."""
    print(done_in_words(done, undo=undo), standing_of(record))
    if record.booking:
        print(printable(f"Appointment: {record.booking.text}."))
    if record.to_arrange:
        print(f"To arrange: {record.to_arrange}.")
