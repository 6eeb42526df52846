"""Finding the files in a folder that may show an eye, and saying why one of them cannot be graded."""

import os
import re
import zipfile
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path, PurePath

from pydicom.uid import MediaStorageDirectoryStorage

from dicom_node import DamagedError, DicomError, Header, OverLimitError, UndecodableError, read_header
from dicom_node.conformance import DOCUMENT_CLASSES
from dicom_node.objects.pdf import holds_photographs
from rop_clinical import Refusal
from rop_worker.files.photographs import (
    PICTURE_STARTS,
    PICTURE_SUFFIXES,
    PNG_START,
    START_BYTES,
    blaming_the_content,
    is_dicom,
    is_photograph,
    read_whole,
    start_of,
)
from rop_worker.text.errors import UserError

NO_IMAGE_CLASSES = (*DOCUMENT_CLASSES, MediaStorageDirectoryStorage)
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
_NOTE_SUFFIXES = {".log", ".ini", ".csv", ".lock", ".done"}  # An empty one is not a failed copy of a picture.
_VIDEO = re.compile(
    rb"RIFF....AVI |....(?:ftyp(?!hei|hev|mif1|msf1|avif|crx)|moov|mdat|wide)|\x1a\x45\xdf\xa3|\0\0\x01[\xb3\xba]"
    rb"|\x30\x26\xb2\x75|FLV\x01|OggS|(?:G.{187}){4}|(?:....G.{187}){4}",
    re.DOTALL,
)
_ENCODED_FILE = re.compile(rb"(?:[A-Za-z0-9+/]{60,76}+\s*+){30}|\\pict\b")  # In mail, HTML, XML or RTF.
_OFFICE_TEXT = re.compile(r".*(?:\.xml|\.rels|\.rdf|\.vml|/)|mimetype|.*(?:thumbnail\.\w+|printerSettings\d*\.bin)")
_MASK_NAME = re.compile(r".*\.(?:ridge|vessels|disc)\.png")
_PNG_COLOUR_TYPE = slice(25, 26)  # Its byte in a PNG's header.
_OWN_PDF = re.compile(rb"/Creator \(rop(?:-|\\055)worker ")


class Content(Enum):
    """What a file in a folder of photographs may be."""

    LITTER = auto()  # An operating system's, a DICOMDIR, or one of our own PDFs and masks.
    NO_EYE = auto()  # Such as plain text.
    MAY_SHOW_AN_EYE = auto()  # Whatever cannot be read is among these.


def find_files(paths: Iterable[Path], passed_over: Callable[[Path], None] = lambda _: None) -> list[Path]:
    """List each named file, and each file under a named folder that may hold an image, once each.

    What cannot be read is listed too, even a folder. `passed_over` is called with each file that cannot show an eye,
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
    """Judge whether a file may show an eye. `name` is the one that its user knows, which an upload's path is not."""
    try:
        if any(LITTER_FOLDERS.fullmatch(part) for part in name.parts) or _is_litter_or_ours(path, name):
            return Content.LITTER
        return Content.MAY_SHOW_AN_EYE if _may_show_an_eye(path, name) else Content.NO_EYE
    except (OSError, OverLimitError):
        return Content.MAY_SHOW_AN_EYE


def header_of_file(path: Path) -> Header | None:
    """Read a DICOM file's header. Return None for any other file, and for one cut off before it names its study."""
    try:
        if is_photograph(path):
            return None
        header = read_header(path)
    except (DicomError, OSError):
        return None
    if not (header.study_uid or header.rows or header.sop_class_uid in NO_IMAGE_CLASSES):
        return None  # What is left of its header could put it in the wrong exam.
    return header


def refusal_of_file(path: Path, name: PurePath | None = None) -> Refusal:
    """Return the reason why a file that is neither a photograph nor readable DICOM is not graded."""
    try:
        start = start_of(path)
    except OSError:
        return Refusal.UNDECODABLE
    if is_dicom(start) or not start.strip(b"\0"):
        return Refusal.UNDECODABLE
    if _VIDEO.match(start):
        return Refusal.VIDEO
    if b"%PDF-" in start or _office_parts(path):
        return Refusal.IN_DOCUMENT
    if _is_named_as_an_image(name or path):
        return Refusal.UNDECODABLE
    return Refusal.UNSUPPORTED


def refusal_for(error: DicomError) -> Refusal:
    """Return the refusal of a file whose content has raised this error."""
    if isinstance(error, OverLimitError):
        return Refusal.OVER_LIMIT
    if isinstance(error, DamagedError):
        return Refusal.DAMAGED
    return Refusal.UNDECODABLE


def in_full(path: Path) -> Path:
    """Return the absolute path, with the folders that `.` and `..` stand for. A link keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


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
    start = start_of(path)
    if is_dicom(start):
        return MediaStorageDirectoryStorage.encode() in start[:256]
    if _LITTER_FILES.fullmatch(name.name):
        return not start.startswith(PICTURE_STARTS)
    if _MASK_NAME.fullmatch(name.name):
        return start.startswith(PNG_START) and start[_PNG_COLOUR_TYPE] == b"\0"  # Grey, as masks are written.
    return start.startswith(b"%PDF-") and _OWN_PDF.search(read_whole(path)) is not None


def _may_show_an_eye(path: Path, name: PurePath) -> bool:
    start = start_of(path)
    if not start:
        return name.suffix.lower() not in _NOTE_SUFFIXES
    if is_dicom(start) or is_photograph(path):
        return True
    if b"%PDF-" in start:
        pdf = read_whole(path)
        return b"%%EOF" not in pdf[-START_BYTES:] or holds_photographs(pdf)
    parts = _office_parts(path)
    if parts:
        return not all(_OFFICE_TEXT.fullmatch(part) for part in parts)
    if _is_named_as_an_image(name) or not _is_text(start):  # A failed download leaves text under the image's name.
        return True
    content = read_whole(path)
    return not _is_text(content) or _ENCODED_FILE.search(content) is not None


def _is_text(content: bytes) -> bool:
    return content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or not re.search(rb"[\0-\x08\x0e-\x19]", content)


def _is_named_as_an_image(path: PurePath) -> bool:
    return path.suffix.lower() in {*PICTURE_SUFFIXES, ".dcm", ".dicom"}


def _office_parts(path: Path) -> list[str]:
    """List the names inside a Word, Excel or OpenDocument file. Any other file has none."""
    try:
        with blaming_the_content(), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except UndecodableError:
        return []
    if "[Content_Types].xml" in names or "mimetype" in names:
        return names
    return []
