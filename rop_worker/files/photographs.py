"""Recognising and decoding JPEG, PNG, TIFF and other picture files.

A file is judged by its content, not by its name. Bad content raises UndecodableError or OverLimitError. OSError always
means that the file itself could not be read.
"""

import errno
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.MpoImagePlugin import MpoImageFile
from PIL.TiffImagePlugin import TiffImageFile

from dicom_node import MAX_FRAMES, DamagedError, DicomError, OverLimitError, UndecodableError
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
from dicom_node.objects.photograph import EncodedPicture

PICTURE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"}
PNG_START = b"\x89PNG"
TIFF_STARTS = (b"II*\0", b"MM\0*")

START_BYTES = 1024
_JPEG_HEADER_BYTES = 2**20
_MP_ENTRIES = 0xB002  # The tag that lists the pictures in a Multi-Picture file.
_PNG_DEPTH = 24  # The offset of the byte that gives the bits of a sample.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow knows these, but cannot decode them itself.
PICTURE_STARTS = (JPEG_START, PNG_START, b"GIF8", *TIFF_STARTS)
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20][A-Z]{2}", re.DOTALL)
# For each EXIF orientation, the transposition that shows the picture upright.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", module=r"PIL\.")  # What matters about a picture is raised, and the rest is noise.


def is_dicom(start: bytes) -> bool:
    """Whether a file starts as DICOM does, with or without a preamble."""
    return _DICOM.match(start) is not None


def is_photograph(path: Path) -> bool:
    """Whether the file is a picture in a format that Pillow reads, even a damaged one, and not DICOM."""
    start = start_of(path)
    if not start or is_dicom(start):
        return False
    if start.startswith(PICTURE_STARTS):
        return True
    try:
        with blaming_the_content(), Image.open(path) as image:
            return image.format not in _NOT_PICTURES
    except OverLimitError:
        return True
    except UndecodableError:
        return False


def time_in_exif(path: Path) -> datetime | None:
    """Return when a JPEG, PNG or TIFF was taken by its camera's clock, if its EXIF says. No pixel is decoded."""
    try:
        exif = _exif_of(path)
        details = exif.get_ifd(ExifTags.IFD.Exif)
        written = details.get(ExifTags.Base.DateTimeOriginal) or exif[ExifTags.Base.DateTime]
        return datetime.strptime(written[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S")
    except Exception:  # noqa: BLE001 - Pillow raises a dozen types on sloppy EXIF, which is then of no use
        return None


def _exif_of(path: Path) -> Image.Exif:
    exif = Image.Exif()
    start = start_of(path)
    if start.startswith(JPEG_START):
        with path.open("rb") as file:
            _, exif_bytes = split_exif(file.read(_JPEG_HEADER_BYTES))
        exif.load(exif_bytes)
    elif start.startswith(PNG_START):
        with Image.open(path) as image:
            exif.load(image.info.get("exif", b""))  # Its `getexif` would decode the pixels.
    elif start.startswith(TIFF_STARTS):
        exif.load(read_whole(path))
    return exif


def count_photographs(path: Path) -> int:
    """Count the pictures that `read_photographs` gives. Damage that ends the file counts as one more."""
    count = 0
    try:
        with blaming_the_content(), _open(read_whole(path)) as image:
            for _ in _pages(image):
                count += 1
    except DicomError:
        count += 1
    return count


def read_photographs(path: Path) -> Iterator[NDArray[np.uint8]]:
    """Yield each page as a viewer shows it, rows x columns x RGB. Raises DamagedError at one that is not whole."""
    for decode in page_decoders(path):
        yield decode()


def page_decoders(path: Path) -> Iterator[Callable[[], NDArray[np.uint8]]]:
    """Yield for each page a function that decodes it. Call it before the next is taken, or not at all."""
    content = read_whole(path)
    for image, page in _pages_within_limits(content):
        yield partial(_decode_page, content, image, page)


def encoded_pages(path: Path) -> Iterator[EncodedPicture]:
    """Yield each page as a DICOM object keeps it: a plain JPEG as it is, and any other at its full depth."""
    content = read_whole(path)
    for image, page in _pages_within_limits(content):
        rgb = _decode_page(content, image, page)
        is_upright = _orientation(image) not in _UPRIGHT
        if image.format == "JPEG" and is_upright and is_plain_colour_jpeg(content):
            yield EncodedPicture(content, image.height, image.width, is_jpeg=True, jpeg_ratio=rgb.size / len(content))
            continue
        with blaming_the_content():
            deep = _deep_samples(content, image, page, rgb)
        was_jpeg = content.startswith(JPEG_START) or "jpeg" in str(image.info.get("compression"))
        ratio = rgb.size / len(content) if was_jpeg else None
        samples = rgb if deep is None else deep
        yield EncodedPicture.of(samples, jpeg_ratio=ratio)


def _pages_within_limits(content: bytes) -> Iterator[tuple[Image.Image, int]]:
    with blaming_the_content(), _open(content) as image:
        for page in _pages(image):
            if page == MAX_FRAMES:
                raise OverLimitError(f"the file has more pages than the limit of {MAX_FRAMES:,}")
            check_frame_size(image.height, image.width)
            yield image, page


def _deep_samples(content: bytes, image: Image.Image, page: int, rgb: NDArray[np.uint8]) -> NDArray[np.uint16] | None:
    """Return a page's 16-bit samples as RGB, if it has them. Pillow keeps only the upper 8 bits of a colour."""
    if image.mode.startswith("I;16"):
        grey = np.asarray(_upright(image, _orientation(image)), np.uint16)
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
    if not np.array_equal(deep >> 8, rgb):  # What is kept must be what `rop grade` sees.
        return None
    return deep


def _decode_page(content: bytes, image: Image.Image, page: int) -> NDArray[np.uint8]:
    with blaming_the_content():
        if image.format == "JPEG2000":
            check_jpeg_2000_is_whole(content)
        decoded = image
        if page == 0 and content.startswith(JPEG_START):
            pixels, _ = decode_lossy_jpeg(content)
            decoded = Image.fromarray(pixels)
        rgb = _to_rgb(decoded)
        check_not_filled(np.asarray(rgb))
        return np.asarray(_upright(rgb, _orientation(image)))


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in _UPRIGHT:
        return image
    return image.transpose(_UPRIGHT[orientation])


def read_photograph(path: Path) -> NDArray[np.uint8]:
    """Read a file's first page, as `read_photographs` gives it."""
    return next(read_photographs(path))


def start_of(path: Path) -> bytes:
    """Read the first bytes of a file, which tell its format."""
    if path.is_fifo():  # Opening it would wait for a writer.
        return b""
    with path.open("rb") as file:
        return file.read(START_BYTES)


def read_whole(path: Path) -> bytes:
    """Read a file within the size limit. Decoders get these bytes, or they would report a failed read as damage."""
    check_object_size(path.stat().st_size)
    return path.read_bytes()


@contextmanager
def blaming_the_content() -> Iterator[None]:
    """Turn a decoder's own errors into DamagedError or OverLimitError. A failure to read the file stays an OSError."""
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
        if content.startswith(PICTURE_STARTS):
            raise
        raise UndecodableError("the file is not a picture") from None
    if image.format in _NOT_PICTURES:
        raise UndecodableError("the file is not a picture")
    if exif:
        image.info["exif"] = exif
    return image


def _pages(image: Image.Image) -> Iterator[int]:
    """Move the image to each page that is not the thumbnail of another, and yield that page's number."""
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
    """Read the EXIF orientation. No other field is read, so that none can spoil the picture."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError, struct.error):
        return 1
