"""What an object is and whose it is, read without touching its pixels."""

import re
from dataclasses import dataclass, field
from datetime import date, time
from enum import StrEnum

from pydicom import Dataset

from dicom_node.conformance import STILL_CLASSES, VIDEO_CLASSES, VIDEO_SYNTAXES
from dicom_node.limits import MAX_FRAMES
from dicom_node.objects.dataset import Source, attribute, declared_frames, number, parse, text
from dicom_node.objects.laterality import Side, frame_lateralities, is_external_view
from dicom_node.objects.pdf import holds_photographs

_COLOURS = ("RGB", "YBR", "PALETTE")  # How Photometric Interpretation begins.
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}


class ObjectKind(StrEnum):
    """What an object holds, as far as grading is concerned."""

    STILL_IMAGE = "still-image"
    VIDEO = "video"
    PHOTOGRAPHS_IN_DOCUMENT = "photographs-in-document"
    NOT_AN_IMAGE = "not-an-image"


@dataclass(frozen=True, kw_only=True)
class Header:
    """What an object's header says. Text is empty, and any other value None, if it is absent or malformed.

    UIDs are as the sender wrote them: never build a path from one. Patient details stay out of the repr.
    """

    sop_class_uid: str
    sop_instance_uid: str
    study_uid: str
    series_uid: str
    transfer_syntax_uid: str
    patient_id: str = field(repr=False)
    issuer: str = field(repr=False)
    patient_name: str = field(repr=False)
    birth_date: date | None = field(repr=False)
    sex: str = field(repr=False)
    """M, F, O or empty."""
    study_date: date | None = field(repr=False)
    study_time: time | None = field(repr=False)
    acquisition_date: date | None = field(repr=False)
    """When the picture was taken: the acquisition date, else the content date, else the series date."""
    acquisition_time: time | None = field(repr=False)
    series_number: int | None
    instance_number: int | None
    kind: ObjectKind
    frames: int
    """As many as are declared or present, whichever is more. 1 for a document of photographs, and 0 for any other."""
    rows: int
    columns: int
    lateralities: tuple[Side | None, ...]
    """One for each of the first MAX_FRAMES frames."""
    external_view: bool = False
    """Whether the header says that it shows the outside of the eye."""
    modality: str = ""
    is_colour: bool = False
    manufacturer: str
    model_name: str


def read_header(source: Source) -> Header:
    """Read the header, or as much of it as is whole if the object is cut off.

    Raises UnreadableError if the source is not DICOM, and OverLimitError if it inflates past the size limit.
    """
    return header_of(parse(source))


def header_of(dataset: Dataset) -> Header:
    """Return the header of an object that is already parsed."""
    meta = dataset.file_meta
    sop_class = text(dataset, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
    syntax = text(meta, "TransferSyntaxUID")
    rows = max(number(dataset, "Rows") or 0, 0)
    columns = max(number(dataset, "Columns") or 0, 0)
    if syntax in VIDEO_SYNTAXES or sop_class in VIDEO_CLASSES:
        kind = ObjectKind.VIDEO
        frames = declared_frames(dataset)
    elif sop_class in STILL_CLASSES or (rows and columns):
        kind = ObjectKind.STILL_IMAGE
        frames = declared_frames(dataset)
    elif _is_pdf_of_photographs(dataset):
        kind = ObjectKind.PHOTOGRAPHS_IN_DOCUMENT
        frames = 1
    else:
        kind = ObjectKind.NOT_AN_IMAGE
        frames = 0
    acquisition_date, acquisition_time = _acquired(dataset)
    return Header(
        sop_class_uid=sop_class,
        sop_instance_uid=text(dataset, "SOPInstanceUID") or text(meta, "MediaStorageSOPInstanceUID"),
        study_uid=text(dataset, "StudyInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        transfer_syntax_uid=syntax,
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        patient_name=text(dataset, "PatientName"),
        birth_date=parse_date(text(dataset, "PatientBirthDate")),
        sex=_SEXES.get(text(dataset, "PatientSex").upper(), ""),
        study_date=parse_date(text(dataset, "StudyDate")),
        study_time=parse_time(text(dataset, "StudyTime")),
        acquisition_date=acquisition_date,
        acquisition_time=acquisition_time,
        series_number=number(dataset, "SeriesNumber"),
        instance_number=number(dataset, "InstanceNumber"),
        kind=kind,
        frames=frames,
        rows=rows,
        columns=columns,
        lateralities=frame_lateralities(dataset, min(frames, MAX_FRAMES)),
        external_view=is_external_view(dataset),
        modality=text(dataset, "Modality").upper(),
        is_colour=bool(rows and columns) and text(dataset, "PhotometricInterpretation").upper().startswith(_COLOURS),
        manufacturer=text(dataset, "Manufacturer"),
        model_name=text(dataset, "ManufacturerModelName"),
    )


def _is_pdf_of_photographs(dataset: Dataset) -> bool:
    document = attribute(dataset, "EncapsulatedDocument")
    return document is not None and isinstance(document.value, bytes) and holds_photographs(document.value)


def _acquired(dataset: Dataset) -> tuple[date | None, time | None]:
    """Return the best attested date on which the picture was taken, and the time that goes with it."""
    moment = text(dataset, "AcquisitionDateTime")
    candidates = [(moment[:8], moment[8:])]
    for prefix in ("Acquisition", "Content", "Series"):
        candidates.append((text(dataset, f"{prefix}Date"), text(dataset, f"{prefix}Time")))
    for written_date, written_time in candidates:
        day = parse_date(written_date)
        if day:
            return day, parse_time(written_time)
    return None, None


def parse_date(written: str) -> date | None:
    """Read a date with its year first, and any separators that older devices write. Day-first is ambiguous."""
    match = re.fullmatch(r"(19\d\d|2\d{3})[-./]?(\d\d)[-./]?(\d\d)", written)
    if match is None:
        return None
    year, month, day = map(int, match.groups())
    try:
        return date(year, month, day)
    except ValueError:
        return None


def parse_time(written: str) -> time | None:
    """Read a time to the second, with or without colons. A fraction or a UTC offset is left out."""
    match = re.fullmatch(r"([01]\d|2[0-3])(?::?([0-5]\d))?(?::?([0-5]\d|60)(?:\.\d*)?)?(?:[+-]\d{4})?", written)
    if match is None:
        return None
    hour, minute, second = map(int, match.groups(default="0"))
    return time(hour, minute, min(second, 59))  # Python has no leap second.
