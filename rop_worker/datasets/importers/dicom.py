"""A PACS export. The manifest gets codes in place of patient IDs and dates."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dicom_node import MAX_FRAMES, DicomError, Header, ObjectKind, read_dataset
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from reports import is_own_object
from rop_clinical import Laterality
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import ManifestRow
from rop_worker.records.exams.grouping import ExamKey, group_into_exams, taken_at
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class ExportedImage:
    """A row, and what a sheet of grades may know it by."""

    row: ManifestRow
    name: PurePosixPath = field(repr=False)
    patient_id: str = field(repr=False)
    accession: str = field(repr=False)
    visit: str  # A code for the patient and the day, which may have several exams.
    days: frozenset[date] = field(repr=False)  # Of the visit and of the picture, which midnight may part.


class _File(NamedTuple):
    header: Header
    site: str
    accession: str


def read_export(source: ImportSource, notes: Notes) -> list[ExportedImage]:
    """Every frame of every DICOM photograph, in the exam that the service would put it in."""
    paths = {name: path for name, path in source.files.items() if name.name.upper() != "DICOMDIR"}
    files = {name: file for name, path in paths.items() if (file := _read(path, notes))}
    if not files:
        raise UserError(f"{source.path} holds no DICOM photograph")
    exams = group_into_exams({name: file.header for name, file in files.items()})
    codes = _codes({exams[name]: file.header for name, file in files.items()})
    # Two cameras may spell one hospital differently, and an exam is at one site.
    sites = {exams[name]: file.site for name, file in reversed(files.items()) if file.site}
    images = []
    for name, (header, _, accession) in files.items():
        exam = exams[name]
        patient, joined, visit, exam_code = codes[exam]
        days = frozenset(filter(None, (taken_at(header) and exam.visit, header.acquisition_date)))
        for number, side in enumerate(header.lateralities, 1):
            row = ManifestRow(
                paths[name],
                patient,
                frame=number,
                exam=exam_code,
                eye=Laterality(side) if side else None,
                site=sites.get(exam, ""),
                camera=header.model_name or header.manufacturer,
                joined=joined,
            )
            images.append(ExportedImage(row, name, header.patient_id, accession, visit, days))
    return images


def code(*details: object) -> str:
    """A hash that is the same in every export, so that an infant stays one patient when manifests are merged."""
    return hashlib.sha256("\0".join(map(str, details)).casefold().encode()).hexdigest()[:12]


def _read(path: Path, notes: Notes) -> _File | None:
    try:
        dataset = read_dataset(path)
    except (DicomError, OSError):
        notes.add("Files left out, because they are not DICOM or are damaged", path)
        return None
    header = header_of(dataset)
    if header.kind is not ObjectKind.STILL_IMAGE or is_own_object(dataset) or header.frames > MAX_FRAMES:
        notes.add("DICOM files left out, because they are reports, videos or otherwise not photographs", path)
        return None
    if not header.patient_id:
        notes.add("Files with no patient ID, each study counted as its own patient", path)
    return _File(header, text(dataset, "InstitutionName"), text(dataset, "AccessionNumber"))


def _codes(exams: Mapping[ExamKey, Header]) -> dict[ExamKey, tuple[str, str, str, str]]:
    """Each exam's patient, the name that a split keeps that patient with, its visit, and its own code."""
    issuers: dict[str, set[str]] = defaultdict(set)
    for exam in exams:
        issuers[exam.patient_id.casefold()].update(filter(None, [exam.issuer.casefold()]))
    visits = {}
    for exam, header in exams.items():
        infant = code(exam.patient_id or exam.study_uid)
        visit = code(infant, exam.visit if taken_at(header) else exam.study_uid)
        visits[exam] = (f"p-{infant}", "", f"e-{visit}")
        # One camera writes the issuer and another does not, so it counts only where an ID has two.
        if len(issuers[exam.patient_id.casefold()]) > 1:
            patient, joined = f"p-{code(f'p-{infant}', exam.issuer)}", f"p-{infant}"
            visits[exam] = (patient, joined, f"e-{code(f'e-{visit}', exam.issuer)}")
    count = Counter(visits.values())
    return {
        exam: (*visit, visit[-1] if count[visit] == 1 else f"e-{code(visit[-1], exam.study_uid)}")
        for exam, visit in visits.items()
    }
