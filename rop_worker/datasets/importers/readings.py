"""The ledger's signed readings. Pixels are copied without their headers, and named by the ledger's random ids."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image as Picture
from sqlalchemy import select

from dicom_node import DicomError, read_dataset, read_frames
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from rop_clinical import EyeReading, Laterality, Outcome, Reading, TreatmentKind
from rop_clinical.record import Record
from rop_worker.datasets.duplicates import Advance
from rop_worker.datasets.labels import settle
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, Row
from rop_worker.errors import UserError
from rop_worker.files import replacing
from rop_worker.ledger import Exam, Image, Ledger
from rop_worker.ledger.grades import load_grades
from rop_worker.ledger.spool import Spool
from rop_worker.records.readings import reading_of, standing_reading
from rop_worker.records.writer import read_record


def signed_exams(ledger: Ledger) -> list[str]:
    """The ids of the exams that have a reading and are not withdrawn. Raises UserError if there are none."""
    with ledger.read() as session:
        found = list(
            session.scalars(select(Exam.id).where(Exam.readings.any(), Exam.image_count > 0).order_by(Exam.id))
        )
    if not found:
        raise UserError("no exam has a signed reading yet")
    return found


def read_readings(
    ledger: Ledger, spool: Spool, exam_ids: list[str], folder: Path, notes: Notes, advance: Advance
) -> list[Row]:
    """A row for each photograph that a reader graded, with its copy in `folder`. Copies of any others are removed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    rows: list[Row] = []
    for exam_id in exam_ids:
        with ledger.read() as session:
            exam = session.get_one(Exam, exam_id)
            record = read_record(session, exam.infant_id)
            entry = record.exam(exam_id)
            signed = standing_reading(session, entry)
            is_in_doubt = exam.disputed or (entry and entry.doubts)
            if signed is None or is_in_doubt or not exam.photographs <= set(signed.photographs):
                notes.add("Exams left out, because they are in doubt, or must be signed afresh", exam_id)
            else:
                rows += _rows_of(spool, exam, record, reading_of(signed), folder, notes)
        advance(1)
    for stale in set(folder.glob("*.png")) - {row.image for row in rows}:  # As of an infant who has been erased.
        stale.unlink()
    return rows


def _rows_of(spool: Spool, exam: Exam, record: Record, reading: Reading, folder: Path, notes: Notes) -> Iterator[Row]:
    earlier = (given for given in record.treatments if given.on < exam.day)
    lasered = {given.side for given in earlier if given.kind is TreatmentKind.LASER}
    if reading.accepted_suggestion:
        notes.add("Exams signed as the model suggested, on which its figures will be too good", exam.id)
    for image in exam.counted_images:
        wanted = dict(_retinal_frames(spool, image))
        wanted = {number: side for number, side in wanted.items() if reading.eyes[side].assessable}
        camera, copies = _copy(spool, image, list(wanted), folder)
        if not copies:
            why = "they are iris views, unreadable, captioned, of no side or of an eye that was not assessable"
            notes.add(f"Images left out, because {why}", f"{exam.id} {image.id}")
        for number, path in copies.items():
            side = wanted[number]
            yield Row(
                path,
                f"p-{record.id[:12]}",
                exam=f"e-{exam.id[:12]}",
                eye=side,
                site=exam.unit,
                camera=camera,
                eye_labels=_labels(reading.eyes[side], is_lasered=side in lasered),
                original="accepted suggestion" if reading.accepted_suggestion else "",
            )


def _retinal_frames(spool: Spool, image: Image) -> Iterator[tuple[int, Laterality]]:
    grades = load_grades(spool.grades(image.exam_id, image.digest))
    for frame in grades.frames if grades else ():
        if frame.findings.laterality and frame.findings.outcome is not Outcome.IRIS_VIEW:
            yield frame.number or 1, frame.findings.laterality


def _copy(spool: Spool, image: Image, numbers: list[int], folder: Path) -> tuple[str, dict[int, Path]]:
    """The camera's model, and a PNG of each of these frames. One made earlier outlasts the retention period."""
    paths = {number: folder / f"{image.exam_id[:12]}-{image.digest[:12]}-{number}.png" for number in numbers}
    source, camera = spool.image_or_header(image.exam_id, image.digest), ""
    with suppress(DicomError, OSError):
        dataset = read_dataset(source)
        header = header_of(dataset)
        camera = header.model_name or header.manufacturer
        if text(dataset, "BurnedInAnnotation").upper() == "YES":  # It may name the infant.
            return camera, {}
    missing = {number for number, path in paths.items() if not path.exists()}
    with suppress(DicomError, FileNotFoundError):
        for number, rgb in enumerate(read_frames(source) if missing else (), 1):
            if number in missing:
                with replacing(paths[number]) as draft:
                    Picture.fromarray(rgb).save(draft, "PNG", compress_level=1)
    return camera, {number: path for number, path in paths.items() if path.exists()}


def _labels(eye: EyeReading, *, is_lasered: bool) -> Labels:
    """The zone of an eye without ROP is where its vessels end, which is not what a manifest means by zone."""
    zone = eye.zone if eye.shows_rop else None
    stage = None if eye.aggressive and not eye.stage else eye.stage
    known = Labels(eye.shows_rop, stage, eye.plus, zone=zone, aggressive=eye.aggressive, laser=is_lasered or None)
    return settle(known)
