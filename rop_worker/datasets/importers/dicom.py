"""A PACS export. The manifest gets codes in place of patient IDs and dates."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path, PurePosixPath

from dicom_node import MAX_FRAMES, DicomError, Kind, read_dataset
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from reports import is_own_object
from rop_clinical import Laterality
from rop_worker.datasets.importers.source import Source
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError


@dataclass(frozen=True)
class Frame:
    """A row, and what a sheet of grades may know it by."""

    row: Row
    name: PurePosixPath = field(repr=False)
    patient_id: str = field(repr=False)
    issuer: str = field(repr=False)
    accession: str = field(repr=False)
    days: frozenset[date] = field(repr=False)  # Of the study and of the picture, which midnight may part.


def read_export(source: Source, notes: Notes) -> list[Frame]:
    files = ((name, file) for name, file in source.files.items() if name.name.upper() != "DICOMDIR")
    frames = [frame for name, file in files for frame in _frames(name, file, notes)]
    if not frames:
        raise UserError(f"{source.path} holds no DICOM photograph")
    sites = {frame.row.exam: frame.row.site for frame in reversed(frames) if frame.row.site}
    # Two cameras may spell one hospital differently, and an exam is at one site.
    frames = [replace(frame, row=replace(frame.row, site=sites.get(frame.row.exam, ""))) for frame in frames]
    issuers: dict[str, set[str]] = {}
    for frame in frames:
        issuers.setdefault(frame.row.patient, set()).update(filter(None, [frame.issuer.casefold()]))
    # One camera writes the issuer and another does not, so it counts only where an ID has two.
    return [_by_issuer(frame) if len(issuers[frame.row.patient]) > 1 else frame for frame in frames]


def code(*details: object) -> str:
    """The same in every export, so that an infant stays one patient when manifests are merged."""
    return hashlib.sha256("\0".join(map(str, details)).casefold().encode()).hexdigest()[:12]


def _by_issuer(frame: Frame) -> Frame:
    patient, exam = code(frame.row.patient, frame.issuer), code(frame.row.exam, frame.issuer)
    return replace(frame, row=replace(frame.row, patient=f"p-{patient}", exam=f"e-{exam}", joined=frame.row.patient))


def _frames(name: PurePosixPath, file: Path, notes: Notes) -> Iterator[Frame]:
    try:
        dataset = read_dataset(file)
    except (DicomError, OSError):
        notes.add("Files left out, because they are not DICOM or are damaged", file)
        return
    header = header_of(dataset)
    if header.kind is not Kind.STILL_IMAGE or is_own_object(dataset) or header.frames > MAX_FRAMES:
        notes.add("DICOM files left out, because they are reports, videos or otherwise not photographs", file)
        return
    if not header.patient_id:
        notes.add("Files with no patient ID, each study counted as its own patient", file)
    patient = code(header.patient_id) if header.patient_id else code(header.study_uid or name)
    day = header.study_date or header.acquisition_date
    if header.acquisition_date and day and abs((header.acquisition_date - day).days) > 1:  # A study used again.
        day = header.acquisition_date
    days = frozenset(filter(None, (day, header.acquisition_date)))
    for number, side in enumerate(header.lateralities, 1):
        row = Row(
            file,
            f"p-{patient}",
            frame=number,
            exam=f"e-{code(patient, day or header.study_uid)}",
            eye=Laterality(side) if side else None,
            site=text(dataset, "InstitutionName"),
            camera=header.model_name or header.manufacturer,
        )
        yield Frame(row, name, header.patient_id, header.issuer, text(dataset, "AccessionNumber"), days)
