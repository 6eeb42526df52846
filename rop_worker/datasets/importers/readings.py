"""The ledger's signed readings. Pixels are copied without their headers, and named by the ledger's random ids."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import combinations
from pathlib import Path

from PIL import Image as Picture
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import DicomError, read_dataset, read_frames
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from rop_clinical import EyeReading, Laterality, Outcome, Reading, TreatmentKind, postmenstrual_age
from rop_clinical.record import ExamEntry, Record
from rop_worker.datasets.importers.reader_codes import reader_code
from rop_worker.datasets.labels import differences, settle
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.duplicates import Advance, undisputed
from rop_worker.files.atomic import replacing
from rop_worker.ledger import Exam, Image, Ledger, SignedReading
from rop_worker.ledger.storage.grades import load_grades
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.reading.readings import reading_of, row_of
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError


def signed_exams(ledger: Ledger, *, only_blind: bool = False) -> list[str]:
    """Return the ids of the exams that have a reading and are not withdrawn. Raises UserError if there are none."""
    is_signed = Exam.readings.any()
    if only_blind:
        is_signed = Exam.readings.any(SignedReading.reading["blind"].as_boolean())
    with ledger.read() as session:
        found = list(session.scalars(select(Exam.id).where(is_signed, Exam.image_count > 0).order_by(Exam.id)))
    if not found and only_blind:
        raise UserError("no exam has been signed blind yet; the setting blind_share has exams read so")
    if not found:
        raise UserError("no exam has a signed reading yet")
    return found


@dataclass(frozen=True)
class Export:
    """One run of the export."""

    spool: Spool
    folder: Path  # For the copies of the photographs.
    key: bytes = field(repr=False)  # For the readers' codes.
    notes: Notes
    only_blind: bool = False  # Label each exam with its blind reading, whatever has been signed since.


def read_readings(ledger: Ledger, exam_ids: list[str], export: Export, advance: Advance) -> list[ManifestRow]:
    """Copy each photograph that a reader graded into the folder, and return its row. Any other copy is removed."""
    export.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    rows: list[ManifestRow] = []
    for exam_id in exam_ids:
        with ledger.read() as session:
            exam = session.get_one(Exam, exam_id)
            record = read_record(session, exam.infant_id)
            entry = record.exam(exam_id)
            if entry is None or entry.doubts or exam.disputed:
                export.notes.add("Exams left out, because they are in doubt", exam_id)
            elif export.only_blind:
                rows += _rows_of(export, exam, record, _blind_reading(exam, export.notes))
            else:
                rows += _rows_of(export, exam, record, _settled_readings(session, exam, entry, export.notes))
        advance(1)
    for stale in set(export.folder.glob("*.png")) - {row.image for row in rows}:  # As of an infant who has been erased.
        stale.unlink()
    return rows


def _settled_readings(session: Session, exam: Exam, entry: ExamEntry, notes: Notes) -> list[SignedReading]:
    """Give the standing readings of all of an exam's photographs, or none if its readers disagree."""
    if entry.readers_disagree:
        notes.add("Exams left out, because their readers disagree and no resolution is signed", exam.id)
        return []
    standing = [row_of(session, signature) for signature in entry.readings]
    whole = [signed for signed in standing if exam.photographs <= set(signed.photographs)]
    if not whole:
        notes.add("Exams left out, because they must be signed afresh", exam.id)
    return whole


def _blind_reading(exam: Exam, notes: Notes) -> list[SignedReading]:
    """Give the exam's blind reading, or none if it rests on a photograph that has since gone or changed its side.

    It counts even if it was corrected: readers correct where the model disagrees, and those cases must not drop out.
    """
    for signed in exam.readings:
        if reading_of(signed).blind and set(signed.photographs) <= exam.photographs:
            if signed is not exam.readings[-1]:
                notes.add("Exams labelled as first signed, though they have been signed again", exam.id)
            return [signed]
    notes.add("Exams left out, because photographs that were read blind have gone or changed their side", exam.id)
    return []


def _rows_of(export: Export, exam: Exam, record: Record, signatures: Sequence[SignedReading]) -> Iterator[ManifestRow]:
    """Yield a row for each photograph that these signatures label. They are all of the same photographs."""
    if not signatures:
        return
    readings = [reading_of(signed) for signed in signatures]
    codes = sorted({reader_code(export.key, signed.signed_by) for signed in signatures})
    is_suggested = any(reading.accepted_suggestion for reading in readings)
    if is_suggested:
        export.notes.add("Exams signed as the model suggested, on which its figures will be too good", exam.id)
    original = "accepted suggestion" if is_suggested else ""
    labels = _labels_of_eyes(exam, record, readings, export.notes)
    for image in exam.counted_images:
        if image.photograph not in signatures[0].photographs:
            export.notes.add("Images left out, because they came after the blind reading", f"{exam.id} {image.id}")
            continue
        wanted = {number: side for number, side in _retinal_frames(export.spool, image) if side in labels}
        camera, copies = _copy(export.spool, image, list(wanted), export.folder)
        if not copies:
            why = "they are iris views, unreadable, captioned, of no side or of an eye that was not assessable"
            export.notes.add(f"Images left out, because {why}", f"{exam.id} {image.id}")
        for number, path in copies.items():
            side = wanted[number]
            yield ManifestRow(
                path,
                f"p-{record.id[:12]}",
                exam=f"e-{exam.id[:12]}",
                eye=side,
                site=exam.unit,
                camera=camera,
                eye_labels=labels[side],
                blind=all(reading.blind for reading in readings),
                reader_code="+".join(codes),
                gestation_days=record.details.gestation_days,
                birth_weight_grams=record.details.weight_grams,
                postmenstrual_days=_postmenstrual_days(record, exam.day),
                original=original,
            )


def _labels_of_eyes(exam: Exam, record: Record, readings: Sequence[Reading], notes: Notes) -> dict[Laterality, Labels]:
    """Label each eye in which something was graded. Readers who agree on the plan may still differ on a grade."""
    earlier = [given for given in record.treatments if given.on < exam.day]
    lasered = {given.side for given in earlier if given.kind is TreatmentKind.LASER}
    labels = {}
    for side in Laterality:
        eyes = [reading.eyes[side] for reading in readings]
        graded = [eye for eye in eyes if eye.assessable or eye.aggressive or eye.plus is not None]
        if not graded:
            continue
        each_readers = [_labels(eye, is_lasered=side in lasered) for eye in graded]
        labels[side] = undisputed(each_readers)
        if any(differences(one, other) for one, other in combinations(each_readers, 2)):
            notes.add("Eyes whose readers differ on a grade, which was left empty", f"{exam.id} {side}")
    return labels


def _postmenstrual_days(record: Record, day: date) -> int | None:
    born = record.details.born
    if record.gestation is None or born is None or day < born:
        return None
    return postmenstrual_age(record.gestation, born, day).days


def _retinal_frames(spool: Spool, image: Image) -> Iterator[tuple[int, Laterality]]:
    """Yield the number and side of each of an image's frames that has a side and is no iris view."""
    grades = load_grades(spool.grades(image.exam_id, image.digest))
    if not grades:
        return
    for frame in grades.frames:
        if frame.findings.laterality and frame.findings.outcome is not Outcome.IRIS_VIEW:
            yield frame.number or 1, frame.findings.laterality


def _copy(spool: Spool, image: Image, numbers: list[int], folder: Path) -> tuple[str, dict[int, Path]]:
    """Copy these frames as PNG files. Return the camera's model, and the path of each frame's copy.

    A copy that an earlier export made is still used after the retention period has removed the image.
    """
    paths = {number: folder / f"{image.exam_id[:12]}-{image.digest[:12]}-{number}.png" for number in numbers}
    source = spool.image_or_header(image.exam_id, image.digest)
    camera = ""
    with suppress(DicomError, OSError):
        dataset = read_dataset(source)
        header = header_of(dataset)
        camera = header.model_name or header.manufacturer
        if text(dataset, "BurnedInAnnotation").upper() == "YES":  # It may name the infant.
            return camera, {}
    missing = {number for number, path in paths.items() if not path.exists()}
    if missing:
        with suppress(DicomError, FileNotFoundError):
            for number, rgb in enumerate(read_frames(source), 1):
                if number in missing:
                    with replacing(paths[number]) as draft:
                        Picture.fromarray(rgb).save(draft, "PNG", compress_level=1)
    return camera, {number: path for number, path in paths.items() if path.exists()}


def _labels(eye: EyeReading, *, is_lasered: bool) -> Labels:
    """Return the labels that a reading gives an eye."""
    # The zone of an eye without ROP is where its vessels end, which is not what a manifest means by zone.
    zone = eye.zone if eye.shows_rop else None
    if not eye.assessable:  # Only what was seen in it is known.
        return settle(Labels(plus=eye.plus, zone=zone, aggressive=eye.aggressive or None, laser=is_lasered or None))
    stage = None if eye.aggressive and not eye.stage else eye.stage
    known = Labels(eye.shows_rop, stage, eye.plus, zone=zone, aggressive=eye.aggressive, laser=is_lasered or None)
    return settle(known)
