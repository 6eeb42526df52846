"""`rop withdraw`, `rop reassign` and `rop confirm`, which say whose an exam is."""

from typing import Annotated

import typer

from rop_clinical.plurals import count
from rop_worker.cli.care.records import (
    REVISED,
    ByOption,
    ExamArgument,
    ReasonOption,
    UndoOption,
    changing,
    done_in_words,
    standing_of,
)
from rop_worker.cli.options import Config, DataDir


def withdraw(
    exam: ExamArgument,
    reason: Annotated[
        str, typer.Option("--reason", metavar="TEXT", help="Your reason, which is printed on the withdrawal notice.")
    ],
    shared: Annotated[
        bool, typer.Option("--shared", help="Withdraw only the images that another infant's exam also has.")
    ] = False,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Withdraw an exam and its reports."""
    from rop_worker.ledger import locked_exam
    from rop_worker.records.exams import withdrawals
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        row = locked_exam(session, exam)
        images = withdrawals.withdraw(session, settings, actor, row, only_shared=shared)
        record = read_record(session, row.infant_id)
    what = "the bedside examination" if row.at_bedside else count(images, "image")
    print(f"Withdrawn: {what}. {REVISED}", standing_of(record), sep="\n")


def reassign(
    exam: ExamArgument,
    patient: Annotated[str, typer.Option(metavar="ID", help="The patient ID of the infant whose exam it is.")],
    new: Annotated[bool, typer.Option("--new", help="Begin a record for that ID, if it has none.")] = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Give an exam to another infant, or a withdrawn one back to its own."""
    from rop_worker.ledger import locked_exam
    from rop_worker.records.exams import withdrawals
    from rop_worker.records.infants import add_infant, find_infant, infants_with_id
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        row = locked_exam(session, exam)
        if new and patient.strip() and not infants_with_id(session, patient.strip(), unit=row.unit):
            add_infant(session, row.unit, patient.strip(), row.issuer)
        infant = find_infant(session, patient, unit=row.unit)
        before = read_record(session, row.infant_id)
        after = read_record(session, infant.id)
        conflicts = withdrawals.conflicts_of_reassignment(row, before, after)
        record = withdrawals.reassign(session, settings, actor, row, infant)
    print(f"Reassigned. {REVISED}", *conflicts, standing_of(record), sep="\n")


def confirm(
    exam: ExamArgument,
    undo: UndoOption = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Confirm that an exam which may be another infant's is filed under the right one."""
    from rop_worker.ledger import locked_exam
    from rop_worker.records.patients.details import confirm_exam, undo_confirmation

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        row = locked_exam(session, exam)
        if undo:
            record = undo_confirmation(session, settings, actor, row)
        else:
            record = confirm_exam(session, settings, actor, row)
    print(done_in_words("Confirmed.", undo=undo), REVISED)
    print(standing_of(record))
