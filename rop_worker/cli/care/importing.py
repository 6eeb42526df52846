"""`rop import`."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_clinical.plurals import count
from rop_worker.cli.care.records import ByOption, actor_named, known_unit, spoken, typed_date
from rop_worker.cli.options import Config, DataDir
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import mention_passed_over, printable

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from rop_worker.config.settings import Settings
    from rop_worker.intake.files import FileOutcome
    from rop_worker.intake.importing import Imported
    from rop_worker.ledger import Exam, Infant, Ledger


def import_folder(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="JPEG, PNG, BMP, TIFF or DICOM files.")],
    patient: Annotated[str, typer.Option("--patient", metavar="ID", help="The infant's patient ID.")],
    unit: Annotated[str | None, typer.Option("--unit", metavar="NAME", help="The infant's unit.")] = None,
    on: Annotated[
        str | None,
        typer.Option("--on", metavar="DATE", help="The day they were taken.", show_default="each file's own date"),
    ] = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Give the service a folder of an infant's photographs. It is safe to repeat. Exits 1 if a file is refused."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.intake.files import files_in
        from rop_worker.intake.importing import ImportChannel, Importer, ImportOptions
        from rop_worker.intake.whose import check_named_for_no_other
        from rop_worker.ledger import open_ledger
        from rop_worker.ledger.database import explaining
        from rop_worker.ledger.storage.spool import Spool

    day = typed_date(on, "--on")
    settings = load_settings(config, data_dir=data_dir)
    actor = actor_named(by)
    os.umask(0o077)
    with open_ledger(settings, upgrade=False) as ledger, explaining("the import has stopped, and can be repeated"):
        infant = _chosen_infant(settings, ledger, patient, known_unit(settings, unit))
        files = files_in(folder, mention_passed_over)
        with ledger.read() as session:
            check_named_for_no_other(session, infant, files)
        spool = Spool(settings.data_dir)
        spool.prepare()
        with closing(Importer(settings, ledger, spool)) as importer:
            options = ImportOptions(on=day, is_complete=True)
            imported = importer.import_files(infant.id, files, ImportChannel.COMMAND, actor, options)
        for outcome in imported.outcomes:
            if outcome.verdict:
                print(printable(f"{outcome.verdict}: {outcome.file.path}"), file=sys.stderr)
        with ledger.read() as session:
            for line in _summary(session, infant, imported, day):
                print(printable(line))
    if any(outcome.is_refused for outcome in imported.outcomes):
        raise typer.Exit(1)


def _chosen_infant(settings: "Settings", ledger: "Ledger", patient: str, unit: str | None) -> "Infant":
    """Find the infant. An unknown ID begins no record, since it may be mistyped.

    The rosters are read first if the ID is unknown, since the service may not have read them yet.
    """
    from rop_worker.records.birth.enrolment import enrol_from_rosters
    from rop_worker.records.infants import find_infant, infants_with_id

    with ledger.read() as session:
        is_known = bool(infants_with_id(session, printable(patient.strip()), unit=unit))
    if not is_known:
        for result in enrol_from_rosters(settings, ledger):
            if result.warning and unit in (None, result.unit):
                print(result.warning, file=sys.stderr)
    with ledger.read() as session:
        try:
            return find_infant(session, patient, unit)
        except UserError as error:
            if is_known:
                raise
            raise UserError(f"{error}; check it, or first enrol the infant with rop infant enrol") from None


def _summary(session: "Session", infant: "Infant", imported: "Imported", day: date | None) -> Iterator[str]:
    from rop_worker.intake.files import Fate
    from rop_worker.ledger import Exam
    from rop_worker.records.infants import survivor_of

    record = survivor_of(session, infant.id)
    whose = infant.patient_id
    if record.name:
        whose = f"{spoken(record.name)} ({infant.patient_id})"
    fates = [outcome.fate for outcome in imported.outcomes]
    refused = [outcome for outcome in imported.outcomes if outcome.is_refused]
    parts = [f"{count(fates.count(Fate.STORED), 'file')} imported"]
    if Fate.REPEAT in fates:
        parts.append(f"{fates.count(Fate.REPEAT)} imported before")
    if refused:
        parts.append(f"{len(refused)} refused")
    yield f"{whose}: {', '.join(parts)}."
    for exam_id in imported.exam_ids:
        outcomes = [outcome for outcome in imported.outcomes if outcome.exam_id == exam_id]
        yield from _about_exam(session, session.get_one(Exam, exam_id), day, outcomes)
    if Fate.UNDATED in fates:
        yield f"The day of {count(fates.count(Fate.UNDATED), 'file')} is not known. Import again with --on DATE."
    without_side = [outcome.file.name for outcome in imported.outcomes if outcome.lacks_side]
    if without_side:
        yield f"No side is given for {count(len(without_side), 'file')}, such as {without_side[0]}."
        yield (
            "A photograph's name or its own folder must give one eye, as OD or OS, and the two must agree. "
            "Rename them and import them again, or give the sides on the round page, as for a DICOM file."
        )
    if record.closure and imported.exam_ids:
        yield f"The record is closed: {record.closure}."
    if Fate.STORED in fates:
        yield "The service will report on it: see rop status."


def _about_exam(session: "Session", exam: "Exam", day: date | None, outcomes: "list[FileOutcome]") -> Iterator[str]:
    """Say what an exam now holds, and what may be a slip of the person who imported it."""
    from rop_worker.intake.days import DatedBy
    from rop_worker.intake.whose import shares_pixels

    short_id = exam.id[:8]
    yield f"Exam {short_id} of {exam.day} has {count(exam.image_count, 'image')}."
    sources = {outcome.dated_by for outcome in outcomes}
    to_correct = f"If it is wrong, run rop withdraw {short_id} --reason TEXT, and import again with --on DATE."
    if DatedBy.CAMERA in sources:
        yield f"That day is from the camera's clock. {to_correct}"
    elif DatedBy.FILE in sources:
        yield f"That day is from the files' dates, which copying can reset. {to_correct}"
    if exam.losses:
        yield f"It lacks {count(len(exam.losses), 'file')}, and so cannot be routine."
    if day and day != exam.day:
        yield f"It is not dated {day}: DICOM files keep their own date, and a repeat stays in its exam."
    if shares_pixels(session, exam):
        yield (
            "Another infant's exam has some of the same photographs. Check whose they are. "
            f"If they are not this infant's, run rop withdraw {short_id} --shared --reason TEXT."
        )
