"""A user's folder in the demo: it forms exams as in `rop grade`, and each goes in as by `rop import`."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from sqlalchemy.orm import Session

from rop_clinical import Laterality, eye_name
from rop_worker.config.settings import Settings
from rop_worker.intake.files import MOST_FILES, FileOutcome, brought_from
from rop_worker.intake.importing import ImportChannel, Importer, ImportOptions
from rop_worker.ledger import RECORDS, Infant, open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.local.exams import LocalExam, find_exams
from rop_worker.records.infants import add_infant
from rop_worker.records.patients.linking import infant_of_images
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import mention_passed_over


def exams_in(folder: Path) -> list[LocalExam]:
    """The exams that a folder's files form. Raises UserError if there are none, or too many files."""
    exams = find_exams([folder], each=False, passed_over=mention_passed_over)
    paths: set[Path] = set()
    for exam in exams:
        paths.update(file.path for file in exam.files)
    if len(paths) > MOST_FILES:
        raise UserError(f"{folder} holds {len(paths)} files, and the demo takes at most {MOST_FILES}; see rop grade")
    return exams


def import_exams(folder: Path, exams: Sequence[LocalExam], settings: Settings) -> Iterator[str]:
    """Import each exam, and yield a line on what became of each file."""
    spare_ids = itertools.chain(["DEMO"], (f"DEMO-{number}" for number in itertools.count(2)))
    with (
        open_ledger(settings, upgrade=False) as ledger,
        closing(Importer(settings, ledger, Spool(settings.data_dir))) as importer,
    ):
        for exam in exams:
            with ledger.write(lock=RECORDS) as session:
                infant = _infant_of(session, exam, spare_ids)
            files = [brought_from(folder, file.path) for file in exam.files]
            day = None if exam.headers else settings.today()  # Sample photographs may be years old.
            imported = importer.import_files(
                infant.id, files, ImportChannel.COMMAND, Actor("demo"), ImportOptions(on=day, is_complete=True)
            )
            for file, outcome in zip(exam.files, imported.outcomes, strict=True):
                yield _line(outcome, is_dicom=file.header is not None)


def _infant_of(session: Session, exam: LocalExam, spare_ids: Iterator[str]) -> Infant:
    """The infant whom the exam's DICOM files name, or else a new one."""
    for header in exam.headers:
        if header.patient_id:
            return infant_of_images(session, "", header.issuer, header)
    return add_infant(session, "", next(spare_ids), "")


def _line(outcome: FileOutcome, *, is_dicom: bool) -> str:
    if outcome.verdict:
        return f"{outcome.file.name}: {outcome.verdict}"
    if is_dicom:
        return outcome.file.name
    side = Laterality(outcome.side) if outcome.side else None
    return f"{outcome.file.name} ({eye_name(side).lower()})"
