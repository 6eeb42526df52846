"""`rop infant`: showing an infant's record, and adding facts to it. The service then revises the reports."""

import getpass
import json
from collections.abc import Iterator
from dataclasses import fields
from enum import StrEnum
from typing import Annotated, Any

import typer

from rop_clinical import Decision, Laterality, TreatmentDetails, TreatmentKind, plan_without_grades
from rop_clinical.plurals import count
from rop_worker.cli.care import letters, newborns, visits
from rop_worker.cli.care.records import (
    REVISED,
    BornOption,
    ByOption,
    DayOption,
    GestationOption,
    JsonOption,
    NameOption,
    PatientArgument,
    ReasonOption,
    SexOption,
    UndoOption,
    UnitOption,
    WeightOption,
    cached_in_words,
    changing,
    details_from_options,
    in_words,
    known_unit,
    spoken,
    standing_of,
    typed_date,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

app = typer.Typer(no_args_is_help=True, help="Show or change an infant's record.")
app.add_typer(visits.app)
app.add_typer(letters.app)
app.add_typer(newborns.app)


class EyeChoice(StrEnum):
    RIGHT = "right"
    LEFT = "left"
    BOTH = "both"

    @property
    def sides(self) -> list[Laterality]:
        """The one or two eyes that it names."""
        return list(Laterality) if self is EyeChoice.BOTH else [Laterality[self.name]]


class ClosureChoice(StrEnum):
    COMPLETE = "complete"
    HANDED_OVER = "handed-over"
    DIED = "died"


@app.command()
def show(
    patient: PatientArgument,
    unit: UnitOption = None,
    as_json: JsonOption = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Show an infant's identifiers, birth data, exams, treatments, and what it is owed."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.care.summary import summary_of
    from rop_worker.records.infants import find_infant
    from rop_worker.records.writer import read_record

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        summary = summary_of(session, read_record(session, find_infant(session, patient, unit=unit).id))
    print(json.dumps(summary) if as_json else "\n".join(map(printable, _summary_lines(summary))))


@app.command()
def doubts(
    unit: UnitOption = None, as_json: JsonOption = False, config: Config = None, data_dir: DataDir = None
) -> None:
    """List the exams that may be another infant's. Settle each with rop confirm, rop reassign or rop withdraw."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.care.due import exams_in_doubt

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        rows = exams_in_doubt(session, None if known_unit(settings, unit) is None else [unit or ""])
    print(json.dumps(rows) if as_json else "\n".join(map(_doubt_line, rows)) or "No exam is in doubt.")


@app.command()
def enrol(
    patient: Annotated[str, typer.Argument(metavar="ID", help="The patient ID, as the camera will send it.")],
    name: NameOption = "",
    sex: SexOption = "",
    born: BornOption = None,
    gestation: GestationOption = "",
    weight: WeightOption = "",
    unit: Annotated[str | None, typer.Option(metavar="NAME", help="The infant's unit.")] = None,
    issuer: Annotated[str, typer.Option(metavar="NAME", help="Who issued the ID.", show_default="the unit's")] = "",
    new: Annotated[bool, typer.Option("--new", help="It is a new infant, though another has a like ID.")] = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Begin to follow an infant who has not been imaged."""
    from rop_worker.records.feed.apply import take_over_listed
    from rop_worker.records.patients import details
    from rop_worker.records.writer import read_record

    given = details_from_options(name, sex, born, gestation, weight)
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        if unit is None and settings.units:
            raise UserError(f"say whose infant it is: --unit {' or '.join(settings.units)}, or --unit '' for no unit")
        try:
            infant = details.enrol(
                session,
                settings,
                actor,
                details.IdInUnit(unit or "", printable(patient), printable(issuer)),
                given,
                is_new=new,
            )
        except details.LikeId as error:
            raise UserError(f"{printable(str(error))}; if this is another infant, add --new") from None
        take_over_listed(session, settings)
        record = read_record(session, infant.id)
    print(f"Enrolled. {standing_of(record)}")


@app.command()
def edit(
    patient: PatientArgument,
    name: NameOption = "",
    sex: SexOption = "",
    born: BornOption = None,
    gestation: GestationOption = "",
    weight: WeightOption = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last correction.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Correct an infant's name, sex or birth data. No camera, roster or feed changes them back."""
    from rop_worker.records.infants import find_infant
    from rop_worker.records.patients.details import edit_details, undo_edit

    given = details_from_options(name, sex, born, gestation, weight)
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = undo_edit(session, settings, actor, infant)
        else:
            record = edit_details(session, settings, actor, infant, given)
    print(f"{'Taken back' if undo else 'Saved'}. {REVISED}", standing_of(record), sep="\n")


@app.command()
def merge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID")],
    new: Annotated[str, typer.Argument(metavar="NEW_ID")],
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Make two records one, under the new ID."""
    from rop_worker.records.infants import find_infant
    from rop_worker.records.patients import merges
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infants = [find_infant(session, each, unit=unit) for each in (old, new)]
        conflicts = merges.conflicts_of_merge(*(read_record(session, each.id) for each in infants))
        record = merges.merge(session, settings, actor, *infants)
    print(f"Merged. {REVISED}", *conflicts, standing_of(record), sep="\n")


@app.command()
def unmerge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID")],
    other: Annotated[str | None, typer.Argument(metavar="[OTHER_ID]")] = None,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Undo a merge, or say that two records which are alike are two infants."""
    from rop_worker.records.infants import find_infant, members
    from rop_worker.records.patients import merges
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, old, unit=unit)
        together = members(session, infant.record_id)
        if other:
            merges.say_they_are_two(session, settings, actor, infant, find_infant(session, other, unit=unit))
        else:
            merges.unmerge(session, settings, actor, infant)
        parted = [each for each in together if each.record_id == each.id]
        lines = [f"{each.patient_id}: {standing_of(read_record(session, each.id))}" for each in parted]
    print(f"They are two records. {REVISED}")
    if len(lines) > 1:
        print("Each keeps what was entered under its own ID. Check that it was meant for that infant:")
        print(*map(printable, lines), sep="\n")


@app.command()
def treated(
    patient: PatientArgument,
    kind: Annotated[TreatmentKind, typer.Option(case_sensitive=False, help="The treatment.")],
    eye: Annotated[EyeChoice, typer.Option(case_sensitive=False, help="The eye that had it.")],
    on: DayOption = None,
    drug: Annotated[str, typer.Option(metavar="TEXT", help="What was injected.")] = "",
    dose: Annotated[str, typer.Option(metavar="TEXT", help="For each eye, with its unit.")] = "",
    laser: Annotated[str, typer.Option(metavar="TEXT", help="Such as the laser's kind, power and burns.")] = "",
    operator: Annotated[str, typer.Option(metavar="NAME", help="Who gave the treatment.")] = "",
    complication: Annotated[str, typer.Option(metavar="TEXT", help="Any complication.")] = "",
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Record a laser treatment, an injection or an operation. Repeat it to add or correct its details."""
    from rop_worker.records.care.follow_up import TreatedEyes, record_treatment, undo_treatment
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        day = typed_date(on, "--on") or settings.today(infant.unit)
        if undo:
            record = undo_treatment(session, settings, actor, infant, TreatedEyes(kind, eye.sides, day))
        else:
            typed = {"drug": drug, "dose": dose, "laser": laser, "operator": operator, "complication": complication}
            details = TreatmentDetails(**{name: printable(words).strip() for name, words in typed.items()})
            record = record_treatment(session, settings, actor, infant, TreatedEyes(kind, eye.sides, day), details)
    print(f"{'Taken back' if undo else 'Recorded'}. {standing_of(record)}")


@app.command()
def examined(
    patient: PatientArgument,
    decision: Annotated[Decision | None, typer.Option(case_sensitive=False, help="What was decided.")] = None,
    on: DayOption = None,
    next_exam: Annotated[
        str | None, typer.Option("--next", metavar="DATE", help="The date that was set.", show_default="by the rules")
    ] = None,
    eye: Annotated[
        EyeChoice, typer.Option(case_sensitive=False, help="The eye to treat, or not to after all.")
    ] = EyeChoice.BOTH,
    aggressive: Annotated[bool, typer.Option("--aggressive", help="Treat within 48 hours, and not 72.")] = False,
    why_not_treat: Annotated[
        str, typer.Option(metavar="TEXT", help="Why a treatment that is owed is no longer needed.")
    ] = "",
    undo: UndoOption = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Record the outcome of a bedside examination, or of photographs that were read in the PACS."""
    from rop_worker.records.care.follow_up import record_bedside_exam, undo_bedside_exam
    from rop_worker.records.infants import find_infant

    why = "; ".join(filter(None, (why_not_treat.strip(), reason)))
    with changing(config, data_dir, by, why) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        day = typed_date(on, "--on") or settings.today(infant.unit)
        if undo:
            record = undo_bedside_exam(session, settings, actor, infant, day)
        elif decision is None:
            raise UserError(f"say what was decided: --decision {' or '.join(Decision)}")
        else:
            next_day, gives_reason = typed_date(next_exam, "--next"), bool(why_not_treat.strip())
            plan = plan_without_grades(decision, next_day, eye.sides, aggressive=aggressive, gives_reason=gives_reason)
            record = record_bedside_exam(session, settings, actor, infant, plan, day)
    print(f"{'Taken back' if undo else 'Recorded'}. {standing_of(record)}")


@app.command()
def close(
    patient: PatientArgument,
    reason: Annotated[ClosureChoice, typer.Option(case_sensitive=False, help="Why screening ends here.")],
    to: Annotated[str, typer.Option(metavar="WHOM", help="Who takes over the care.")] = "",
    on: Annotated[str | None, typer.Option(metavar="DATE", help="The day of a death.", show_default="today")] = None,
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """End an infant's screening. Unless the infant has died, a later exam or treatment opens it again."""
    from rop_clinical.record import Closure
    from rop_worker.records.care.follow_up import close_record
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, "") as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        record = close_record(session, settings, actor, infant, Closure(reason), printable(to), typed_date(on, "--on"))
    print(standing_of(record) if record.owed else "Closed.")
    if record.closed_by and record.closed_by.event.owed:
        print(f"Tell {record.closed_by.event.to} what is still owed: {in_words(record.closed_by.event.owed)}.")


@app.command()
def reopen(
    patient: PatientArgument,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Take back a closure, so that the infant is owed what it was before."""
    from rop_worker.records.care.follow_up import reopen_record
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        record = reopen_record(session, settings, actor, find_infant(session, patient, unit=unit))
    if record.closure:
        print(f"Taken back, but it was closed before that too: {record.closure}. Reopen it again to follow the infant.")
    else:
        print(f"Reopened. {standing_of(record)}")


@app.command()
def erase(
    patient: PatientArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Remove an infant's record, images and reports for good, under all of its IDs."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.ledger.storage.spool import Spool
    from rop_worker.records.care.summary import summary_of
    from rop_worker.records.feed.newborns import newborns_with_id, settled_with_id
    from rop_worker.records.infants import find_infant, infants_with_id
    from rop_worker.records.patients import erasure
    from rop_worker.records.writer import Actor, read_record

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, explaining("the erasure did not finish; run it again"):
        with ledger.read() as session:
            listed = newborns_with_id(session, patient, unit) or settled_with_id(session, patient, unit)
            has_record = bool(infants_with_id(session, patient.strip(), unit=unit))
        if len(listed) == 1 and not has_record:
            if not yes:
                typer.confirm(f"{newborns.line_of(listed[0])}\nErase this listed newborn for good?", abort=True)
            erasure.erase_listed(ledger, Actor(by or getpass.getuser(), reason), listed[0])
            print("Erased from the list of newborns. Backups are unchanged.")
            return
        with ledger.read() as session:
            record = read_record(session, find_infant(session, patient, unit=unit).id)
            summary = summary_of(session, record)
        if not yes:
            print(*map(printable, _summary_lines(summary)), sep="\n")
            typer.confirm("Erase all of this for good?", abort=True)
        actor = Actor(by or getpass.getuser(), reason)
        erased = erasure.erase(settings, ledger, Spool(settings.data_dir), actor, record.infant_ids)
    print(f"Erased, with {count(erased.exams, 'exam')}. Backups and the PACS are unchanged.")
    if erased.other_ids:
        print(
            printable(f"These IDs had only this infant's misfiled images, and went too: {', '.join(erased.other_ids)}.")
        )
    if erased.reassigned:
        print(
            f"Exams that were reassigned to another infant stay ({erased.reassigned}), and their files carry this ID."
        )


def _doubt_line(row: dict[str, Any]) -> str:
    stated = f"the images name {spoken(row['stated_name'])}" if row["stated_name"] else ""
    parts = (
        row["exam"][:8],
        row["day"],
        f"{row['priority'] or 'no report':10}",
        row["patient_id"],
        row["unit"],
        spoken(row["name"]),
        f"in doubt: {', '.join(row['doubts'])}",
        stated,
    )
    return printable("  ".join(filter(None, parts)))


def _summary_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Record   {summary['record']}"
    for each in summary["identifiers"]:
        yield "ID       " + "  ".join(
            filter(None, (each["patient_id"], each["issuer"], each["unit"], spoken(each["name"])))
        )
    weight = summary["birth_weight_grams"] and f"{summary['birth_weight_grams']} g"
    yield f"Born     {', '.join(filter(None, (summary['born'], summary['gestational_age'], weight))) or 'not known'}"
    yield from (f"         {sentence}" for sentence in summary["disagreements"])
    if summary["whereabouts"]:
        yield f"Where    {summary['whereabouts']}"
    if any(summary["guardian"].values()):
        yield f"Guardian {', '.join(filter(None, summary['guardian'].values()))}"
    if summary["due"]:
        yield f"Due      {summary['due']}"
        yield f"Owed     {cached_in_words(summary['owed'])}"
    if summary["appointment"]:
        yield f"Booked   {', '.join(filter(None, summary['appointment'].values()))}"
    if summary["to_arrange"]:
        yield f"Arrange  {summary['to_arrange']}"
    yield from map(_order_line, summary["orders"])
    if summary["closed"]:
        yield "Closed   " + " to ".join(filter(None, (summary["closed"], summary["handed_over_to"])))
    if summary["handed_over"]:
        yield f"         Still owed then: {cached_in_words(summary['handed_over'])}"
    events = [(exam["visit"], _exam_line(exam)) for exam in summary["exams"]]
    events += [(each["on"], f"examined, decision: {each['decision']}") for each in summary["bedside_exams"]]
    events += [(each["on"], _treatment_line(each)) for each in summary["treatments"]]
    events += [(day, "missed a visit") for day in summary["missed_visits"]]
    events += [(each["on"], f"deferred until {each['until']}: {each['reason']}") for each in summary["deferrals"]]
    events += [(each["on"], _call_line(each)) for each in summary["calls"]]
    events += [(each["on"], f"transferred to {each['to']}") for each in summary["transfers"]]
    yield from (f"  {day}  {event}" for day, event in sorted(events, key=lambda event: event[0]))


def _call_line(call: dict[str, Any]) -> str:
    outcome = "reached" if call["reached"] else "no answer"
    return ", ".join(filter(None, ("called the family", outcome, call["note"])))


def _order_line(order: dict[str, Any]) -> str:
    words = [cached_in_words([order])]
    if order["stated_name"]:
        words.append(f"its images name {spoken(order['stated_name'])}")
    if order["acknowledged_by"]:
        words.append(f"acknowledged by {order['acknowledged_by']} at {order['acknowledged_at']}")
    else:
        words.append("not acknowledged by the unit")
    return f"Ordered  {'; '.join(words)}"


def _treatment_line(treatment: dict[str, str]) -> str:
    details = TreatmentDetails(**{each.name: treatment.get(each.name, "") for each in fields(TreatmentDetails)})
    return ", ".join(filter(None, (treatment["kind"], treatment["eye"], details.text)))


def _exam_line(exam: dict[str, Any]) -> str:
    words = [f"exam {exam['id'][:8]}", exam["priority"] or ("not yet reported" if exam["images"] else "withdrawn")]
    if exam["signed"]:
        words.append("signed")
    if exam["doubts"]:
        words.append(f"in doubt ({', '.join(exam['doubts'])})")
    return ", ".join(words)
