"""Files on disk: finding those that may hold an image, reading pictures, and telling their side from their name.

A file is judged by its content. A fault of the content raises UndecodableError or OverLimitError; OSError always
means that the file could not be read.
"""

import errno
import os
import re
import struct
import unicodedata
import warnings
import zipfile
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import partial
from io import BytesIO
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.MpoImagePlugin import MpoImageFile
from PIL.TiffImagePlugin import TiffImageFile
from pydicom.uid import MediaStorageDirectoryStorage

from dicom_node import MAX_FRAMES, DamagedError, DicomError, Header, OverLimitError, UndecodableError, read_header
from dicom_node.conformance import DOCUMENT_CLASSES
from dicom_node.objects.codestream import (
    JPEG_START,
    check_frame_size,
    check_jpeg_2000_is_whole,
    decode_lossy_jpeg,
    is_plain_colour_jpeg,
    split_exif,
)
from dicom_node.objects.damage import check_not_filled
from dicom_node.objects.dataset import check_object_size
from dicom_node.objects.pdf import holds_photographs
from dicom_node.objects.photograph import EncodedPicture
from rop_clinical import Laterality, Refusal
from rop_worker.text.errors import UserError

PICTURE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"}
NO_IMAGE_CLASSES = (*DOCUMENT_CLASSES, MediaStorageDirectoryStorage)
PNG_START = b"\x89PNG"
TIFF_STARTS = (b"II*\0", b"MM\0*")

_NOTE_SUFFIXES = {".log", ".ini", ".csv", ".lock", ".done"}  # An empty one is not a failed copy of a picture.
_START_BYTES = 1024
_JPEG_HEADER_BYTES = 2**20
_MP_ENTRIES = 0xB002
_PNG_DEPTH = 24  # The byte that gives the bits of a sample.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow knows these, but cannot decode them itself.
_PICTURE_STARTS = (JPEG_START, PNG_START, b"GIF8", *TIFF_STARTS)
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20][A-Z]{2}", re.DOTALL)
_VIDEO = re.compile(
    rb"RIFF....AVI |....(?:ftyp(?!hei|hev|mif1|msf1|avif|crx)|moov|mdat|wide)|\x1a\x45\xdf\xa3|\0\0\x01[\xb3\xba]"
    rb"|\x30\x26\xb2\x75|FLV\x01|OggS|(?:G.{187}){4}|(?:....G.{187}){4}",
    re.DOTALL,
)
_ENCODED_FILE = re.compile(rb"(?:[A-Za-z0-9+/]{60,76}+\s*+){30}|\\pict\b")  # In mail, HTML, XML or RTF.
_OFFICE_TEXT = re.compile(r".*(?:\.xml|\.rels|\.rdf|\.vml|/)|mimetype|.*(?:thumbnail\.\w+|printerSettings\d*\.bin)")
LITTER_FOLDERS = re.compile(
    r"@eaDir|@Recycle|@Recently-Snapshot|\.@__thumb|[#.]recycle|[#.~]snapshots?|\.zfs|\$RECYCLE\.BIN|RECYCLER"
    r"|System Volume Information|DfsrPrivate|__MACOSX|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.TemporaryItems"
    r"|\.DocumentRevisions-V100|\.Trash(?:es|-\d+)?|\.thumbnails|lost\+found|\.stversions|\.git",
    re.IGNORECASE,
)
_LITTER_FILES = re.compile(
    r"\._.*|\.DS_Store|\.localized|\.VolumeIcon\.icns|Icon\r|(?:eh)?thumbs(?:_vista)?\.db(?::\w+)?|desktop\.ini"
    r"|~\$.*|\.~lock\..*|\.directory|\.nomedia|\.(?:git)?keep|.*:Zone\.Identifier",
    re.IGNORECASE,
)
_MASK_NAME = re.compile(r".*\.(?:ridge|vessels|disc)\.png")
_OWN_PDF = re.compile(rb"/Creator \(rop(?:-|\\055)worker ")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDES = {Laterality.RIGHT: {"r", "od", "re", "right"}, Laterality.LEFT: {"l", "os", "le", "left"}}
_SIDE_IN_NAME = re.compile(
    r"""
      (?<![a-z])(od|os|right|left)(?:eye)?(?![a-z])
    | (?:^|[_\d])([rl])(?=[_\d]|-\d|\ \(\d|$)  # Among words, a lone letter is an initial.
      (?!\d{5})  # Before a long number it is part of an ID, or of a camera's own numbering.
    | \d-([rl])(?![a-z])
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Le is also a surname, and re a prefix: they count in capitals or among numbers, and where nothing else gives a side.
_RE_OR_LE = re.compile(
    r"(?i:(?:^|\d[_-]?)([rl]e)(?=[_-]?\d|$))|[_-]([RL]E)(?=[_\d]|-\d|$)|^([RL]E)_(?i:temp|nas|sup|inf|post|cent|disc)"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_MARK_OF_COPY = re.compile(r"(?: \(\d+\)| (?:- )?copy(?: \d+)?| \(copy(?: \d+)?\))+$", re.IGNORECASE)
_AFTER_SIDE_OF_FOLDER = re.compile(r"(?:[\W_]*eye)?(?:[\W_]*(?:images|photos|photographs|pictures))?$")

warnings.filterwarnings("ignore", module=r"PIL\.")  # What matters about a picture is raised, and the rest is noise.


class Content(Enum):
    """What a file in a folder of photographs may be."""

    LITTER = auto()  # An operating system's, a DICOMDIR, or one of our own PDFs and masks.
    NO_EYE = auto()  # Such as plain text.
    MAY_SHOW_AN_EYE = auto()  # Whatever cannot be read is among these.


@dataclass(frozen=True, repr=False)
class OwnNames:
    """What an infant is called. Files are often named after it, and the L of the ID `L1042` is not the left eye."""

    patient_ids: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def hidden_in(self, text: str) -> str:
        """Return a file's name with something neutral in place of each ID, and of each name that reads as a side."""
        for patient_id in sorted(self.patient_ids, key=len, reverse=True):
            text = _without_id(patient_id, text)
        words = set(_LETTERS.findall(unicodedata.normalize("NFKC", " ".join(self.names)).casefold()))
        present = words & set(_LETTERS.findall(text.casefold()))
        if all(len(word) == 1 for word in present):  # An initial is one only beside the rest of the name.
            return text
        for word in present & set().union(*_SIDES.values()):
            text = re.sub(rf"(?<![a-z]){word}(?![a-z])", "x", text, flags=re.IGNORECASE)
        return text


def find_files(paths: Iterable[Path], passed_over: Callable[[Path], None] = lambda _: None) -> list[Path]:
    """Each named file, and all under each named folder that is or may hold an image, once each.

    What cannot be read is among them, even a folder. `passed_over` is called with each file that cannot show an eye,
    such as plain text. Litter, DICOMDIR and our own PDFs and masks are left out without a word.
    """
    files: dict[str, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist")
        found = sorted(_walk(path, set(), passed_over)) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no DICOM, JPEG or PNG file")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def content_of(path: Path, name: PurePath) -> Content:
    """What a file may be. Its `name` is the one that its user knows, which an upload's path is not."""
    try:
        if any(LITTER_FOLDERS.fullmatch(part) for part in name.parts) or _is_litter_or_ours(path, name):
            return Content.LITTER
        return Content.MAY_SHOW_AN_EYE if _may_show_an_eye(path, name) else Content.NO_EYE
    except (OSError, OverLimitError):
        return Content.MAY_SHOW_AN_EYE


def is_dicom(start: bytes) -> bool:
    """Whether a file starts as DICOM does, with or without a preamble."""
    return _DICOM.match(start) is not None


def is_photograph(path: Path) -> bool:
    """Whether the file is a picture in a format that Pillow reads, even a damaged one, and not DICOM."""
    start = _start(path)
    if not start or is_dicom(start):
        return False
    if start.startswith(_PICTURE_STARTS):
        return True
    try:
        with _blaming_the_content(), Image.open(path) as image:
            return image.format not in _NOT_PICTURES
    except OverLimitError:
        return True
    except UndecodableError:
        return False


def header_of_file(path: Path) -> Header | None:
    """The header of a DICOM file. None for any other file, and for one that is cut off before it names its study."""
    try:
        header = None if is_photograph(path) else read_header(path)
    except (DicomError, OSError):
        return None
    is_cut_off = header and not (header.study_uid or header.rows or header.sop_class_uid in NO_IMAGE_CLASSES)
    return None if is_cut_off else header  # What is left of its header could put it in the wrong exam.


def time_in_exif(path: Path) -> datetime | None:
    """When a JPEG, PNG or TIFF was taken by its camera's clock, without a zone, if it says. No pixel is decoded."""
    try:
        exif = _exif_of(path)
        details = exif.get_ifd(ExifTags.IFD.Exif)
        written = details.get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
        return datetime.strptime(written[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S")
    except Exception:  # noqa: BLE001 - Pillow raises a dozen types on sloppy EXIF, which is then of no use
        return None


def _exif_of(path: Path) -> Image.Exif:
    exif = Image.Exif()
    start = _start(path)
    if start.startswith(JPEG_START):
        with path.open("rb") as file:
            exif.load(split_exif(file.read(_JPEG_HEADER_BYTES))[1])
    elif start.startswith(PNG_START):
        with Image.open(path) as image:
            exif.load(image.info.get("exif", b""))  # Its `getexif` would decode the pixels.
    elif start.startswith(TIFF_STARTS):
        exif.load(_content(path))
    return exif


def refusal_of_file(path: Path, name: PurePath | None = None) -> Refusal:
    """Why a file that is neither a photograph nor readable DICOM is not graded."""
    try:
        start = _start(path)
    except OSError:
        return Refusal.UNDECODABLE
    if is_dicom(start) or not start.strip(b"\0"):
        return Refusal.UNDECODABLE
    if _VIDEO.match(start):
        return Refusal.VIDEO
    if b"%PDF-" in start or _office_parts(path):
        return Refusal.IN_DOCUMENT
    return Refusal.UNDECODABLE if _is_named_as_an_image(name or path) else Refusal.UNSUPPORTED


def refusal_for(error: DicomError) -> Refusal:
    """The refusal of a file whose content has raised this error."""
    if isinstance(error, OverLimitError):
        return Refusal.OVER_LIMIT
    return Refusal.DAMAGED if isinstance(error, DamagedError) else Refusal.UNDECODABLE


def count_photographs(path: Path) -> int:
    """How many pictures `read_photographs` gives, and one more if it ends in damage."""
    count = 0
    try:
        with _blaming_the_content(), _open(_content(path)) as image:
            for _ in _pages(image):
                count += 1
    except DicomError:
        count += 1
    return count


def read_photographs(path: Path) -> Iterator[NDArray[np.uint8]]:
    """Each page as a viewer shows it, rows x columns x RGB. Raises DamagedError at one that is not whole."""
    for decode in page_decoders(path):
        yield decode()


def page_decoders(path: Path) -> Iterator[Callable[[], NDArray[np.uint8]]]:
    """For each of `read_photographs`, a function that decodes it. Call it before the next is taken, or not at all."""
    content = _content(path)
    for image, page in _pages_within_limits(content):
        yield partial(_decode_page, content, image, page)


def encoded_pages(path: Path) -> Iterator[EncodedPicture]:
    """Each of `read_photographs` as a DICOM object keeps it: a plain JPEG as it is, and any other at its full depth."""
    content = _content(path)
    for image, page in _pages_within_limits(content):
        rgb = _decode_page(content, image, page)
        is_upright = _orientation(image) not in _UPRIGHT
        if image.format == "JPEG" and is_upright and is_plain_colour_jpeg(content):
            yield EncodedPicture(content, image.height, image.width, is_jpeg=True, jpeg_ratio=rgb.size / len(content))
            continue
        with _blaming_the_content():
            deep = _deep_samples(content, image, page, rgb)
        was_jpeg = content.startswith(JPEG_START) or "jpeg" in str(image.info.get("compression"))
        ratio = rgb.size / len(content) if was_jpeg else None
        yield EncodedPicture.of(rgb if deep is None else deep, jpeg_ratio=ratio)


def _pages_within_limits(content: bytes) -> Iterator[tuple[Image.Image, int]]:
    with _blaming_the_content(), _open(content) as image:
        for page in _pages(image):
            if page == MAX_FRAMES:
                raise OverLimitError(f"the file has more pages than the limit of {MAX_FRAMES:,}")
            check_frame_size(image.height, image.width)
            yield image, page


def _deep_samples(content: bytes, image: Image.Image, page: int, rgb: NDArray[np.uint8]) -> NDArray[np.uint16] | None:
    """A page's 16-bit samples as RGB, if it has them. Pillow keeps only the upper 8 bits of a colour."""
    if image.mode.startswith("I;16"):
        turn = _UPRIGHT.get(_orientation(image))
        grey = np.asarray(image if turn is None else image.transpose(turn), np.uint16)
        return np.dstack([grey, grey, grey])
    is_deep_png = image.format == "PNG" and content[_PNG_DEPTH] == 16
    is_deep_tiff = isinstance(image, TiffImageFile) and 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if not (is_deep_png or is_deep_tiff):
        return None
    import cv2  # Slow to load, and few files need it.

    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    _, pages = cv2.imdecodemulti(np.frombuffer(content, np.uint8), flags, range=(page, page + 1))
    if not pages:
        return None
    deep = np.asarray(pages[0][..., ::-1], np.uint16)
    return deep if np.array_equal(deep >> 8, rgb) else None  # What is kept must be what `rop grade` sees.


def _decode_page(content: bytes, image: Image.Image, page: int) -> NDArray[np.uint8]:
    with _blaming_the_content():
        if image.format == "JPEG2000":
            check_jpeg_2000_is_whole(content)
        is_jpeg = page == 0 and content.startswith(JPEG_START)
        rgb = _to_rgb(Image.fromarray(decode_lossy_jpeg(content)[0]) if is_jpeg else image)
        check_not_filled(np.asarray(rgb))
        turn = _UPRIGHT.get(_orientation(image))
        return np.asarray(rgb if turn is None else rgb.transpose(turn))


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """The first of `read_photographs`."""
    return next(read_photographs(path))


def in_full(path: Path) -> Path:
    """The path with the names of the folders that `.` and `..` stand for. A link keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


def side_from_name(path: PurePath, own: OwnNames | None = None) -> Laterality | None:
    """The side that a whole word of the file's name gives, or its folder's whole name: `OD_1.jpg`, `left/2.png`.

    The infant's `own` IDs and names give none.
    """
    stem = _as_first_typed(path.stem)
    folder = _as_first_typed(path.parent.name)
    if own:
        stem = own.hidden_in(stem)
        folder = own.hidden_in(folder)
    found = _SIDE_IN_NAME.findall(stem) or _RE_OR_LE.findall(stem)
    words = {word.lower() for groups in found for word in groups}
    sides = {side for side, names in _SIDES.items() if words & names or side is side_of_folder(PurePath(folder))}
    return sides.pop() if len(sides) == 1 else None


def side_of_folder(folder: PurePath) -> Laterality | None:
    """The side that a folder is named for."""
    name = _as_first_typed(folder.name)
    if name == "Le":  # A surname.
        return None
    word = _AFTER_SIDE_OF_FOLDER.sub("", name.lower())
    return next((side for side, names in _SIDES.items() if word in names), None)


def _without_id(patient_id: str, text: str) -> str:
    """The ID's punctuation may be changed or left out, as in `R17` or `R_17` for `R-17`."""
    parts = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", patient_id))
    if not _LETTERS.search(patient_id) or not parts:
        return text
    before = r"(?<!\d)" if parts[0][0].isdigit() else r"(?<![a-z])"
    after, neutral = (r"(?!\d)", "0") if parts[-1][-1].isdigit() else (r"(?![a-z])", "x")
    return re.sub(before + r"[\W_]*".join(parts) + after, neutral, text, flags=re.IGNORECASE)


def _as_first_typed(name: str) -> str:
    """A name in ordinary letters, without stray spaces or what a file manager adds to a copy's."""
    plain = unicodedata.normalize("NFKC", name).strip()
    return _MARK_OF_COPY.sub("", plain)


def _walk(folder: Path, visited: set[Path], passed_over: Callable[[Path], None]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links may form a loop.
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    for path in entries:
        try:
            if LITTER_FOLDERS.fullmatch(path.name):
                continue
            if path.is_dir():
                yield from _walk(path, visited, passed_over)
                continue
            content = content_of(path, PurePath(path.name))
            if content is Content.MAY_SHOW_AN_EYE:
                yield path
            elif content is Content.NO_EYE:
                passed_over(path)
        except OSError:
            yield path


def _is_litter_or_ours(path: Path, name: PurePath) -> bool:
    start = _start(path)
    if is_dicom(start):
        return MediaStorageDirectoryStorage.encode() in start[:256]
    if _LITTER_FILES.fullmatch(name.name):
        return not start.startswith(_PICTURE_STARTS)
    if _MASK_NAME.fullmatch(name.name):
        return start.startswith(PNG_START) and start[25:26] == b"\0"  # Grey, as masks are written.
    return start.startswith(b"%PDF-") and _OWN_PDF.search(_content(path)) is not None


def _may_show_an_eye(path: Path, name: PurePath) -> bool:
    start = _start(path)
    if not start:
        return name.suffix.lower() not in _NOTE_SUFFIXES
    if is_dicom(start) or is_photograph(path):
        return True
    if b"%PDF-" in start:
        pdf = _content(path)
        return b"%%EOF" not in pdf[-_START_BYTES:] or holds_photographs(pdf)
    if parts := _office_parts(path):
        return not all(_OFFICE_TEXT.fullmatch(part) for part in parts)
    if _is_named_as_an_image(name) or not _is_text(start):  # A failed download leaves text under the image's name.
        return True
    content = _content(path)
    return not _is_text(content) or _ENCODED_FILE.search(content) is not None


def _is_text(content: bytes) -> bool:
    return content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or not re.search(rb"[\0-\x08\x0e-\x19]", content)


def _is_named_as_an_image(path: PurePath) -> bool:
    return path.suffix.lower() in {*PICTURE_SUFFIXES, ".dcm", ".dicom"}


def _office_parts(path: Path) -> list[str]:
    """The names inside a Word, Excel or OpenDocument file; none for any other."""
    try:
        with _blaming_the_content(), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except UndecodableError:
        return []
    return names if {"[Content_Types].xml", "mimetype"} & set(names) else []


def _start(path: Path) -> bytes:
    if path.is_fifo():  # Opening it would wait for a writer.
        return b""
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def _content(path: Path) -> bytes:
    """Decoders work on this and not on the file, since they would report a failed read as damage."""
    check_object_size(path.stat().st_size)
    return path.read_bytes()


@contextmanager
def _blaming_the_content() -> Iterator[None]:
    try:
        yield
    except (DicomError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise OverLimitError("the picture has more pixels than the limit") from None
    except Exception as error:  # Each of Pillow's readers has its own errors.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL: a seek to a bad offset.
            raise
        raise DamagedError("the picture is damaged") from None


def _open(content: bytes) -> Image.Image:
    exif = b""
    if content.startswith(JPEG_START):
        content, exif = split_exif(content)
    try:
        image = Image.open(BytesIO(content))
    except UnidentifiedImageError:
        if content.startswith(_PICTURE_STARTS):
            raise
        raise UndecodableError("the file is not a picture") from None
    if image.format in _NOT_PICTURES:
        raise UndecodableError("the file is not a picture")
    if exif:
        image.info["exif"] = exif
    return image


def _pages(image: Image.Image) -> Iterator[int]:
    """Turn to each page that is not the thumbnail of another."""
    yield 0
    for page in range(1, MAX_FRAMES + 1):
        try:
            image.seek(page)
        except EOFError:
            return
        if not _is_thumbnail(image):
            yield page


def _is_thumbnail(image: Image.Image) -> bool:
    if isinstance(image, MpoImageFile) and image.mpinfo:
        return "Thumbnail" in image.mpinfo[_MP_ENTRIES][image.tell()]["Attribute"]["MPType"]
    return isinstance(image, TiffImageFile) and bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep grey to white.
        grey = np.asarray(image, np.float32)
        image = Image.fromarray((grey * (255 / max(grey.max(), 1))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    """Only this field is read, so that no other can spoil the picture."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError, struct.error):
        return 1
