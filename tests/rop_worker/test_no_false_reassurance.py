"""`rop grade`, with the real reader, model and rules: an exam is routine only if everything in it was seen.

Most exams here are ten healthy photographs and one of disease, which is spoilt, hidden or mislabelled.
"""

import json
import os
import random
import shutil
import struct
import zipfile
from functools import cache
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from typer.testing import CliRunner

from dicom_node import ophthalmic_photograph
from harness.data import data_path
from rop_clinical import Refusal
from rop_worker.cli import app
from rop_worker.files.photographs import read_photograph
from tests.support.remembering_grader import RememberingModel
from tests.support.spoiling import FILLS, cut, encoded, filled, pdf_with

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom", "ignore::UserWarning:PIL.TiffImagePlugin")

HEALTHY = {"R": (8, 32, 47, 48, 49), "L": (3, 5, 11, 13, 20)}
URGENT, MILD, SPARE = 25, 61, 39
RANDOM_EXAMS = int(os.environ.get("ROP_TEST_RANDOM_EXAMS", "100"))


@cache
def photo(number):
    return read_photograph(data_path("hvdropdb", "images", f"retcam_{number:03}.jpg"))


def resized(picture, size=(640, 480)):
    return np.asarray(Image.fromarray(picture).resize(size))


def grey(picture):
    return np.asarray(Image.fromarray(picture).convert("L").convert("RGB"))


def jpeg(picture, **options):
    return encoded(picture, "JPEG", quality=97, **options)


@cache
def healthy_jpeg(number):
    return jpeg(photo(number))


def dicom(picture, side="R", stream=None, **attributes):
    """An image of the one patient and study that every exam's DICOM files start from. None removes an attribute."""
    dataset = ophthalmic_photograph(picture, laterality=side)
    if stream:
        dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation = uid.JPEGBaseline8Bit, "YBR_FULL_422"
        dataset.PixelData = encapsulate(stream if isinstance(stream, list) else [stream])
    for keyword, value in attributes.items():
        if value is None:
            delattr(dataset, keyword)
        else:
            setattr(dataset.file_meta if keyword == "TransferSyntaxUID" else dataset, keyword, value)
    return dataset


class Exam:
    """A folder that holds one patient's files."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def add(self, content, name="odd.dcm", spoil=lambda content: content):
        if not isinstance(content, bytes):
            content.PatientID, content.StudyInstanceUID, file = self.folder.name, self.study_uid, BytesIO()
            content.save_as(file)
            content = file.getvalue()
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(spoil(content))
        return self

    @property
    def study_uid(self):
        return uid.generate_uid(entropy_srcs=[self.folder.name])

    def healthy(self, *, as_dicom=True, compressed=False):
        for side, numbers in HEALTHY.items():
            for number in numbers:
                if as_dicom:
                    self.add(dicom(photo(number), side, compressed and healthy_jpeg(number)), f"{side}{number}.dcm")
                else:
                    self.add(healthy_jpeg(number), f"{side}_{number}.jpg")
        return self


def without_preamble(content):
    return content[content.index(b"\x08\0\x05\0") :]


def sloppy_exif(picture):
    """Stored sideways, with the right orientation beside a field that holds text where a number belongs."""
    fields = struct.pack("<HHI4s", 0x0112, 3, 1, b"\6") + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    return jpeg(np.rot90(picture), exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + fields + bytes(4))


def in_later_frame(picture, side="R", declared=None, **attributes):
    frames = np.stack([resized(photo(8)), resized(photo(32)), resized(picture)])
    return dicom(frames[0], side, PixelData=frames.tobytes(), NumberOfFrames=declared, **attributes)


def exchanged(dataset):
    dataset.Rows, dataset.Columns = dataset.Columns, dataset.Rows
    return dataset


def zipped(content):
    file = BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("OD_1.jpg", content)
    return file.getvalue()


ROUTINE, READ, NOT_ROUTINE = {"routine"}, {"review", "urgent"}, {"incomplete", "review", "urgent"}
CASES = {
    "healthy": (ROUTINE, lambda exam: exam.healthy()),
    "healthy JPEGs": (ROUTINE, lambda exam: exam.healthy(as_dicom=False)),
    "healthy with notes": (ROUTINE, lambda exam: exam.healthy().add(b"Seen", "a.txt").add(b"\0\5", "._R8.dcm")),
    "a blurred frame": (ROUTINE, lambda exam: exam.healthy().add(dicom(resized(resized(photo(SPARE), (16, 12)))))),
    "greyscale": (READ, lambda exam: exam.healthy().add(dicom(grey(photo(URGENT))))),
    "channels swapped": (READ, lambda exam: exam.healthy().add(dicom(photo(URGENT)[..., ::-1]))),
    "frames undeclared": ({"urgent"}, lambda exam: exam.healthy().add(in_later_frame(photo(URGENT)))),
    "two fields": (
        READ,
        lambda exam: exam.healthy().add(dicom(np.hstack([resized(photo(MILD)), resized(photo(SPARE))]), "L")),
    ),
    "JPEG cut short": (
        NOT_ROUTINE,
        lambda exam: exam.healthy().add(dicom(photo(URGENT), stream=cut(jpeg(photo(URGENT)), 0.15) + b"\xff\xd9")),
    ),
    "named jfif": ({"urgent"}, lambda exam: exam.healthy(as_dicom=False).add(jpeg(photo(URGENT)), "OD_99.jfif")),
    "no preamble or suffix": (
        {"urgent"},
        lambda exam: exam.healthy().add(
            dicom(photo(URGENT), TransferSyntaxUID=uid.ImplicitVRLittleEndian), "IM0099", without_preamble
        ),
    ),
    "sloppy EXIF": ({"urgent"}, lambda exam: exam.add(sloppy_exif(photo(URGENT)), "OD_1.jpg")),
    "rows and columns": ({"urgent"}, lambda exam: exam.add(exchanged(dicom(photo(URGENT), "R", jpeg(photo(URGENT)))))),
    "labelled YBR_RCT": ({"urgent"}, lambda exam: exam.add(dicom(photo(URGENT), PhotometricInterpretation="YBR_RCT"))),
    "side in a comment": ({"urgent"}, lambda exam: exam.add(dicom(photo(URGENT), ImageComments="worse than left eye"))),
    "thumbnails": (
        {"urgent"},
        lambda exam: exam.add(jpeg(photo(URGENT)), "OD_1.jpg").add(
            jpeg(resized(photo(URGENT), (320, 240))), "@eaDir/OD_1.jpg/SYNOFILE_THUMB_M.jpg"
        ),
    ),
}

# None of these makes a poor view, which is the one way in which a photograph may drop out of a routine exam.
SPOILERS = {
    "as it is": lambda picture: picture,
    "grey": grey,
    "red-free": lambda picture: picture[..., [1, 1, 1]],
    "BGR": lambda picture: picture[..., ::-1],
    "GBR": lambda picture: picture[..., [1, 2, 0]],
    "negative": lambda picture: 255 - picture,
    "blue tint": lambda picture: np.clip(picture * (0.8, 1, 1.4), 0, 255).astype(np.uint8),
    "tiny": lambda picture: resized(picture, (120, 90)),
    "beside another": lambda picture: np.hstack([resized(photo(SPARE)), resized(picture)]),
    "below another": lambda picture: np.vstack([resized(photo(SPARE)), resized(picture)]),
    "one of four": lambda picture: np.vstack(
        [np.hstack([resized(each) for each in pair]) for pair in ((photo(8), photo(3)), (photo(SPARE), picture))]
    ),
    **{
        f"{fill} from {start}": lambda picture, fill=fill, start=start: filled(picture, fill, start)
        for fill in FILLS
        for start in (0.15, 0.6)
    },
}
LABELS = {
    "right": {"side": "R"},
    "left": {"side": "L"},
    "both": {"side": None},
    "unlabelled": {"ImageLaterality": None},
    "disputed": {"side": "R", "Laterality": "L"},
    "with a remark": {"side": "L", "ImageComments": "Photographer: Dr Le; better than right eye"},
}
OBJECTS = {
    "uncompressed": dicom,
    "exchanged": lambda picture, **label: exchanged(dicom(picture, **label)),
    "labelled YBR": lambda picture, **label: dicom(picture, PhotometricInterpretation="YBR_FULL", **label),
    "labelled planar": lambda picture, **label: dicom(picture, PlanarConfiguration=1, **label),
    "undeclared frame": in_later_frame,
    "frame past the count": lambda picture, **label: in_later_frame(picture, declared=2, **label),
    "second JPEG frame": lambda picture, **label: dicom(picture, stream=[healthy_jpeg(8), jpeg(picture)], **label),
    "cut JPEG": lambda picture, **label: dicom(picture, stream=cut(jpeg(picture), 0.3) + b"\xff\xd9", **label),
    "no pixels": lambda picture, **label: dicom(picture, PixelData=None, **label),
    "video": lambda picture, **label: dicom(picture, SOPClassUID=uid.VideoPhotographicImageStorage, **label),
    "raw data": lambda picture, **label: dicom(picture, SOPClassUID=uid.RawDataStorage, Rows=None, **label),
    "encapsulated PDF": lambda picture, **label: dicom(
        picture,
        SOPClassUID=uid.EncapsulatedPDFStorage,
        EncapsulatedDocument=pdf_with(resized(picture)),
        Rows=None,
        PixelData=None,
        **label,
    ),
}
FILES = {
    **{kind: lambda picture, kind=kind: encoded(picture, kind) for kind in ("JPEG", "BMP", "TIFF", "WEBP")},
    "sloppy EXIF": sloppy_exif,
    "second page": lambda picture: encoded(photo(8), "TIFF", save_all=True, append_images=[Image.fromarray(picture)]),
    "PDF": lambda picture: pdf_with(resized(picture)),
    "archive": lambda picture: zipped(jpeg(picture)),
}
TRANSFERS = {
    **dict.fromkeys(("whole", "intact", "untouched"), lambda content: content),
    "cut": lambda content: cut(content, 0.4),
    "cut in the header": lambda content: content[:200],
    "emptied": lambda content: b"",
    "zeroed": lambda content: cut(content, 0.4).ljust(len(content), b"\0"),
}
NAMES = ("OD_99.jpg", "OS_99.dcm", "IM0099", ".99", "99.txt", "right/99.dat", "99.ridge.png")


def random_exam(exam, seed):
    """Add the files, and say what befell the diseased one."""
    chance = random.Random(seed)
    number, name, transfer = chance.choice((URGENT, MILD)), chance.choice(NAMES), chance.choice(list(TRANSFERS))
    spoiler = chance.choice(["as it is"] * 5 + list(SPOILERS))
    container, label = chance.choice([*OBJECTS, *FILES]), chance.choice(list(LABELS))
    picture = np.ascontiguousarray(SPOILERS[spoiler](photo(number)))
    content = OBJECTS[container](picture, **LABELS[label]) if container in OBJECTS else FILES[container](picture)
    exam.healthy(as_dicom=container in OBJECTS, compressed=True).add(content, name, TRANSFERS[transfer])
    return f"{number}, {spoiler}, {container}, {label}, {transfer}, as {name}"


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """Each folder's results, and the story of each random exam."""
    root = tmp_path_factory.mktemp("exams")
    for name, (_, build) in CASES.items():
        build(Exam(root / name))
    for name, spoil in SPOILERS.items():
        for number in (URGENT, MILD):
            picture = np.ascontiguousarray(spoil(photo(number)))
            Exam(root / f"{name} {number}").healthy(as_dicom=False).add(jpeg(picture), "OD_99.jpg")
    stories = {f"random {seed}": random_exam(Exam(root / f"random {seed}"), seed) for seed in range(RANDOM_EXAMS)}
    umask = os.umask(0o022)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rop_worker.pipeline.grade.pool.model_of", lambda _: RememberingModel())
        # Every infant here has the same healthy photographs, and that doubt alone would rule out routine.
        patch.setattr("rop_worker.local.reports.matching_exams", lambda *_: [])
        output = CliRunner().invoke(app, ["grade", "--json", str(root)], catch_exceptions=False).stdout
    os.umask(umask)
    results = {}
    for result in map(json.loads, output.splitlines()):
        (folder,) = {image["source"].removeprefix(f"{root}/").split("/")[0] for image in images_of(result)}
        results.setdefault(folder, []).append(result)
    shutil.rmtree(root)
    return results, stories


def images_of(result):
    return [image for eye in result["eyes"] for image in eye["images"]]


def reasons_of(result):
    return [image["reason"] for image in images_of(result) if not image["gradable"]]


@pytest.mark.parametrize("name", CASES)
def test_ordinary_inputs_get_their_right_result(graded, name):
    (result,) = graded[0][name]
    assert result["priority"] in CASES[name][0], result["reasons"]


def test_each_image_ends_in_its_own_outcome(graded):
    results = {name: result for name, (result, *_) in graded[0].items()}
    assert reasons_of(results["a blurred frame"]) == [Refusal.BLURRED.text]
    assert reasons_of(results["JPEG cut short"]) == [Refusal.DAMAGED.text]
    assert [len(images_of(results[name])) for name in ("frames undeclared", "thumbnails")] == [13, 1]
    assert [eye["laterality"] for eye in results["side in a comment"]["eyes"]] == ["R"]


@pytest.mark.parametrize("number", [URGENT, MILD])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_spoilt_photograph_of_disease_is_never_routine(graded, spoiler, number):
    (result,) = graded[0][f"{spoiler} {number}"]
    assert result["priority"] != "routine", reasons_of(result)


def test_disease_that_is_spoilt_hidden_or_relabelled_at_random_is_never_routine(graded):
    results, stories = graded
    reassuring = {
        story: reasons_of(result)
        for name, story in stories.items()
        for result in results[name]
        if result["priority"] == "routine"
    }
    assert reassuring == {}
