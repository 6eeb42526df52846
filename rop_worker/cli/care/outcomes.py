"""The `rop infant` commands that record treatments, examinations and the end of screening."""

from enum import StrEnum
from typing import Annotated

import typer

from rop_clinical import Decision, Laterality, TreatmentDetails, TreatmentKind, plan_without_grades
from rop_worker.cli.care.records import (
    ByOption,
    DayOption,
    PatientArgument,
    ReasonOption,
    UndoOption,
    UnitOption,
    changing,
    done_in_words,
    in_words,
    joined,
    standing_of,
    typed_date,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

app = typer.Typer()


class EyeChoice(StrEnum):
    """The values of --eye."""

    RIGHT = "right"
    LEFT = "left"
    BOTH = "both"

    @property
    def sides(self) -> list[Laterality]:
        """The one or two eyes that it names."""
        if self is EyeChoice.BOTH:
            return list(Laterality)
        return [Laterality[self.name]]


class ClosureChoice(StrEnum):
    """The reasons for which a person may close a record."""

    COMPLETE = "complete"
    HANDED_OVER = "handed-over"
    DIED = "died"


@app.command()
def treated(
    patient: PatientArgument,
    kind: Annotated[TreatmentKind, typer.Option(case_sensitive=False, help="The treatment.")],
    eye: Annotated[EyeChoice, typer.Option(case_sensitive=False, help="The eye that had it.")],
    on: DayOption = None,
    drug: Annotated[str, typer.Option(metavar="TEXT", help="What was injected.")] = "",
    dose: Annotated[str, typer.Option(metavar="TEXT", help="The dose for each eye, with its unit.")] = "",
    laser: Annotated[str, typer.Option(metavar="TEXT", help="The laser's kind, power and number of burns.")] = "",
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
        treatment = TreatedEyes(kind, eye.sides, day)
        if undo:
            record = undo_treatment(session, settings, actor, infant, treatment)
        else:
            typed = {"drug": drug, "dose": dose, "laser": laser, "operator": operator, "complication": complication}
            details = TreatmentDetails(**{name: printable(words).strip() for name, words in typed.items()})
            record = record_treatment(session, settings, actor, infant, treatment, details)
    print(done_in_words("Recorded.", undo=undo), standing_of(record))


@app.command()
def examined(
    patient: PatientArgument,
    decision: Annotated[Decision | None, typer.Option(case_sensitive=False, help="What was decided.")] = None,
    on: DayOption = None,
    next_exam: Annotated[
        str | None,
        typer.Option(
            "--next", metavar="DATE", help="The next date that the examiner set.", show_default="by the rules"
        ),
    ] = None,
    eye: Annotated[
        EyeChoice, typer.Option(case_sensitive=False, help="The eye to treat or, with --why-not-treat, not to treat.")
    ] = EyeChoice.BOTH,
    aggressive: Annotated[
        bool, typer.Option("--aggressive", help="The ROP is aggressive: treat within 48 hours, and not 72.")
    ] = False,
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

    why = joined("; ", why_not_treat.strip(), reason)
    with changing(config, data_dir, by, why) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        day = typed_date(on, "--on") or settings.today(infant.unit)
        if undo:
            record = undo_bedside_exam(session, settings, actor, infant, day)
        elif decision is None:
            raise UserError(f"say what was decided: --decision {' or '.join(Decision)}")
        else:
            next_day = typed_date(next_exam, "--next")
            gives_reason = bool(why_not_treat.strip())
            plan = plan_without_grades(decision, next_day, eye.sides, aggressive=aggressive, gives_reason=gives_reason)
            record = record_bedside_exam(session, settings, actor, infant, plan, day)
    print(done_in_words("Recorded.", undo=undo), standing_of(record))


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
    if record.owed:
        print(standing_of(record))
    else:
        print("Closed.")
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
    """Reopen a closed record, so that the infant is again owed what it was before."""
    from rop_worker.records.care.follow_up import reopen_record
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        record = reopen_record(session, settings, actor, find_infant(session, patient, unit=unit))
    if record.closure:
        print(f"Taken back, but it was closed before that too: {record.closure}. Reopen it again to follow the infant.")
    else:
        print(f"Reopened. {standing_of(record)}")
