"""Made-up findings and reports, for tests that need no model."""

import hashlib
from dataclasses import fields, replace
from datetime import UTC, date, datetime
from functools import cache
from io import BytesIO
from zoneinfo import ZoneInfo

from PIL import Image, ImageDraw
from pydicom import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from reports import Flag, FlagKind, ImageReference, Paper, Picture, SourceImage
from rop_clinical import (
    DEFAULT_ADVICE,
    Basis,
    Circle,
    Decision,
    EyeReading,
    Framing,
    Grade,
    ImageFindings,
    Laterality,
    Plus,
    Reading,
    Refusal,
    Sign,
    Stage,
    Vascular,
    Zone,
)
from rop_worker.config.site import Site
from rop_worker.records.results.documents import ExamImages, FromRecord, NewRevision, build_document

SITE = Site("", Paper.A4, None, DEFAULT_ADVICE, None, time_zone=ZoneInfo("UTC"))
R = Laterality.RIGHT
L = Laterality.LEFT
DETACHMENT = frozenset({Stage.FOUR, Stage.FIVE})
CLEAR = EyeReading(stage=Stage.NONE, plus=Plus.NORMAL)
SIZE = (1600, 1200)
RIDGE = ((300.0, 300.0), (230.0, 600.0), (300.0, 900.0), (330.0, 890.0), (265.0, 600.0), (330.0, 310.0))


def exactly(value, basis=Basis.EXPERT_LABELLED):
    return Grade(value, frozenset({value}), basis)


def one_of(*values, estimate=None, basis=Basis.MODEL_LABELLED):
    return Grade(estimate, frozenset(values), basis)


def fingerprint(name):
    return int.from_bytes(hashlib.sha256(ascii(name).encode()).digest())


def normal(source, side, **changes):
    """A healthy view of the disc and the temporal retina, unlike any other source's."""
    image = ImageFindings(
        source,
        side,
        rop_probability=0.02,
        looks_normal=True,
        stage=Grade(Stage.NONE, frozenset({Stage.NONE}), Basis.EXPERT_LABELLED, DETACHMENT),
        plus=Grade(Plus.NORMAL, frozenset({Plus.NORMAL}), Basis.MEASURED, frozenset({Plus.PRE_PLUS, Plus.PLUS})),
        vascular=Vascular(0.2, 58.0),
        quality=0.93,
        disc=Circle((900.0, 600.0), 35.0),
        fovea=(680.0, 610.0),
        zone_one=Circle((900.0, 600.0), 440.0),
        shows_temporal=True,
        fingerprint=fingerprint(source),
    )
    return replace(image, **changes)


# Where the disc lies in each view of a right eye, in radii from the middle of the field.
DISC_PLACES = {
    "disc": (0.1, 0),
    "temporal": (0.8, 0),
    "nasal": (-0.7, 0),
    "superior": (0.2, 0.6),
    "inferior": (0.2, -0.6),
}


def framed(image, view, refusal=None, hidden=None):
    """The same findings as one of the protocol's views, refused or not."""
    if view == "iris":
        return ImageFindings(image.source, image.laterality, Refusal.NO_VESSELS)
    across, down = DISC_PLACES[view]
    framing = Framing((-across if image.laterality is Laterality.LEFT else across, down), None, hidden or {})
    if refusal:
        return ImageFindings(image.source, image.laterality, refusal, framing=framing)
    return replace(image, framing=framing, shows_temporal=view == "temporal")


def ridge(source, side, stage=Stage.TWO, zone=Zone.TWO, **changes):
    found = {
        "rop_probability": 0.97,
        "looks_normal": False,
        "stage": Grade(stage, frozenset({stage}), Basis.EXPERT_LABELLED, DETACHMENT - {stage}),
        "zone": exactly(zone, Basis.MEASURED),
        "ridge": (RIDGE,),
        "clock_hours": frozenset({8, 9, 10}),
    }
    return normal(source, side, **(found | changes))


def lasered(source, side, **changes):
    found = {"looks_normal": False, "laser": exactly(Sign.PRESENT), "laser_probability": 0.98}
    return normal(source, side, **(found | changes))


def refused(source, side, refusal=Refusal.BLURRED):
    return ImageFindings(source, side, refusal=refusal)


def healthy_eye(side, views=3):
    return [normal(f"{side}-{number}", side) for number in range(views)]


def reading_of(right=CLEAR, left=CLEAR, **changes):
    signed = {"decision": Decision.RE_IMAGE, "signed_at": datetime(2026, 2, 19, 11, 5, tzinfo=UTC)}
    return Reading(eyes={R: right, L: left}, reader="Dr Ada Okafor", **(signed | changes))


def header(**changes):
    dataset = Dataset()
    dataset.PatientName = "Synthetic^Infant"
    dataset.PatientID = "TEST-0042"
    dataset.IssuerOfPatientID = "NICU"
    dataset.PatientBirthDate = "20260105"
    dataset.PatientSex = "F"
    dataset.StudyInstanceUID = "2.25.1"
    dataset.StudyDate = "20260219"
    dataset.StudyTime = "093000"
    dataset.StudyID = "7"
    dataset.AccessionNumber = "A1001"
    dataset.InstitutionName = "Example Children's Hospital"
    dataset.update(changes)
    return dataset


@cache
def picture():
    preview = Image.new("RGB", (640, 480))
    masks = Image.new("RGB", (640, 480))
    ImageDraw.Draw(preview).ellipse((40, -40, 600, 520), (190, 90, 50))
    for image, colour in ((preview, (120, 30, 20)), (masks, (0, 255, 0))):
        ImageDraw.Draw(image).line([(180, 130), (300, 140), (360, 240), (300, 340), (180, 350)], colour, 3)
    jpeg = BytesIO()
    png = BytesIO()
    preview.save(jpeg, "JPEG")
    masks.save(png, "PNG")
    return Picture(SIZE, jpeg.getvalue(), png.getvalue())


def pictures(key):
    return picture()


def flags_of(*sentences):
    return tuple(Flag(FlagKind.OTHER, sentence) for sentence in sentences)


def report_of(findings, /, site=SITE, history=(), historical=False, flags=(), given=None, **changes):
    """A document that is the same each time. `header` and `given` go to the builder, other changes to its result."""
    sources = {
        image.source: SourceImage(
            ImageReference("2.25.2", OphthalmicPhotography8BitImageStorage, f"2.25.{100 + number}"),
            f"Series 1, image {number}",
            None if image.refusal is Refusal.UNDECODABLE else image.source,
        )
        for number, image in enumerate(sorted(findings, key=lambda image: image.source), 1)
    }
    given = dict(given or {})
    from_record = {each.name: given.pop(each.name) for each in fields(FromRecord) if each.name in given}
    images = ExamImages(list(findings), sources, given.pop("views", lambda _: b""))
    revision = NewRevision(
        exam_id="0b6f6c1e-7d1c-4f0a-8a55-3c2f9e1d4b77", model_version="test-1", historical=historical, **given
    )
    document = build_document(
        site,
        revision,
        images,
        header=changes.pop("header", header()),
        flags=flags_of(*flags),
        record=FromRecord(history=history, **from_record),
    )
    usual = {"id": "first", "created": datetime(2026, 2, 19, 9, 41, 7, tzinfo=UTC)}
    if not (document.withdrawn or historical):
        usual["next_exam"] = (document.reading and document.reading.next_exam) or date(2026, 2, 26)
    return replace(document, **usual | changes)
