"""Decode an object's frames to 8-bit RGB. Where the header contradicts the pixels, the pixels decide."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from dicom_node.conformance import DECODERS, ENCAPSULATED_UNCOMPRESSED
from dicom_node.errors import DamagedError, DicomError, OverLimitError, UndecodableError
from dicom_node.limits import MAX_FRAMES
from dicom_node.objects.codestream import (
    FRAME_STARTS,
    check_frame_size,
    check_jpeg_2000_is_whole,
    coding_of,
    decode_lossy_jpeg,
)
from dicom_node.objects.damage import check_not_filled
from dicom_node.objects.dataset import (
    PixelData,
    Source,
    check_object_size,
    decoded,
    layout_of,
    number,
    parse_received,
    text,
)
from dicom_node.objects.frames import RLE_START, SampleLayout, fragments_by_frame
from dicom_node.objects.header import Header, ObjectKind, header_of

Samples = tuple[NDArray[Any], dict[str, Any]]
"""A frame as its decoder left it, and the attributes that describe it, by pydicom's names."""

_YCBCR = ("YBR_FULL", "YBR_FULL_422")
_UNSUPPORTED_COLOURS = ("HSV", "CMYK", "ARGB", "YBR_PARTIAL_420", "YBR_PARTIAL_422")
_SAMPLED = 4_000  # How many samples show a frame's layout or colour space.
_MIN_SIDE = 32  # In less, they show nothing.


def read_frames(source: Source) -> Iterator[NDArray[np.uint8]]:
    """Yield `Header.frames` frames, one at a time, each rows x columns x 3. Grey is repeated in all channels.

    Iterating raises OverLimitError, UndecodableError, or DamagedError at the first frame that is missing or not whole.
    OSError means that the file could not be read. A native decoder can abort the process on damaged data, so call
    this in a child process.
    """
    for decode in frame_decoders(source):
        yield decode()


def frame_decoders(source: Source) -> Iterator[Callable[[], NDArray[np.uint8]]]:
    """For each of `read_frames`, a function that decodes it, so that a frame can be passed over. Both may raise."""
    check_object_size(len(source) if isinstance(source, bytes) else Path(source).stat().st_size)
    dataset, pixels = parse_received(source if isinstance(source, bytes) else Path(source).read_bytes())
    header = header_of(decoded(dataset))
    _check(header)
    if pixels is None or not pixels.value:
        raise DamagedError("the pixel data is missing or cut short")
    count = 0
    with _blaming_the_data():
        if not dataset.original_encoding[1]:
            _swap_palette(dataset)
        for samples in _frames(pixels, dataset, header):
            yield partial(_checked_rgb, samples, dataset)
            count += 1
    if count < header.frames:
        raise DamagedError(f"the pixel data is damaged: only {count} of {header.frames} frames are whole")


def _checked_rgb(samples: Callable[[], Samples], dataset: Dataset) -> NDArray[np.uint8]:
    with _blaming_the_data():
        array, attributes = samples()
        rgb = _to_rgb(array, attributes, dataset)
        check_not_filled(rgb)
        return rgb


@contextmanager
def _blaming_the_data() -> Iterator[None]:
    try:
        yield
    except (DicomError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - each decoder has its own errors, and some quote the header
        raise DamagedError("the pixel data is damaged or does not match its header") from None


def _check(header: Header) -> None:
    if header.kind is ObjectKind.VIDEO:
        raise UndecodableError("video is not decoded")
    if header.kind is not ObjectKind.STILL_IMAGE:
        raise UndecodableError("the object is not an image")
    check_frame_size(header.rows, header.columns)
    if header.frames > MAX_FRAMES:
        raise OverLimitError(f"the object has more frames than the limit of {MAX_FRAMES:,}")
    if header.transfer_syntax_uid not in DECODERS:
        raise UndecodableError("the transfer syntax is not supported")


def _swap_palette(dataset: Dataset) -> None:
    """pydicom reads a palette's words as little endian, whatever the transfer syntax."""
    for colour in ("Red", "Green", "Blue"):
        keyword = f"{colour}PaletteColorLookupTableData"
        if table := dataset.get(keyword):
            dataset[keyword].value = np.frombuffer(table, np.uint16).byteswap().tobytes()


def _frames(pixels: PixelData, dataset: Dataset, header: Header) -> Iterator[Callable[[], Samples]]:
    """The data shows how it is coded. A transcoder may have left the transfer syntax as it was."""
    data, is_raw = bytes(pixels.value), header.transfer_syntax_uid == ENCAPSULATED_UNCOMPRESSED
    if pixels.encapsulated:
        for fragments in fragments_by_frame(BytesIO(data), one_each=is_raw):
            stream = b"".join(data[fragment] for fragment in fragments)
            if is_raw:
                yield from _native_frames(stream, "OB", layout_of(dataset, len(stream) * header.frames), 1, dataset)
            else:
                yield partial(_compressed_frame, stream, dataset)
        return
    layout = layout_of(dataset, pixels.length)
    if data.startswith(FRAME_STARTS) and pixels.length < layout.frame_bytes:
        yield partial(_compressed_frame, data, dataset)
    else:
        yield from _native_frames(data, pixels.vr, layout, header.frames, dataset)


def _attributes(dataset: Dataset, samples: int, bits: int) -> dict[str, Any]:
    """The Image Pixel module of one frame, with the usual value where one is left out or cannot be right."""
    colour = text(dataset, "PhotometricInterpretation").upper()
    if samples == 1:
        colour = colour if colour in ("MONOCHROME1", "PALETTE COLOR") else "MONOCHROME2"
    elif colour not in (*_YCBCR, *_UNSUPPORTED_COLOURS):  # YBR_RCT and YBR_ICT are undone by decompression.
        colour = "RGB"
    return {
        "raw": True,  # pydicom would convert YBR itself, but only at 8 bits.
        "pixel_keyword": "PixelData",
        "rows": number(dataset, "Rows"),
        "columns": number(dataset, "Columns"),
        "number_of_frames": 1,
        "samples_per_pixel": samples,
        "photometric_interpretation": "YBR_FULL" if colour in _YCBCR else colour,
        "planar_configuration": 0,
        "bits_allocated": bits,
        "bits_stored": min(number(dataset, "BitsStored") or bits, bits),
        "pixel_representation": int(samples == 1 and number(dataset, "PixelRepresentation") == 1),
    }


def _native_frames(
    data: bytes, vr: str, layout: SampleLayout, count: int, dataset: Dataset
) -> Iterator[Callable[[], Samples]]:
    count = min(count, int(len(data) / layout.frame_bytes))
    if not count:
        return
    attributes = _attributes(dataset, layout.samples, layout.bits)
    attributes.update(number_of_frames=count, pixel_vr=vr)
    rows, columns = attributes["rows"], attributes["columns"]
    is_planar = number(dataset, "PlanarConfiguration") == 1 and layout.samples > 1 and not layout.is_subsampled
    if layout.is_subsampled:
        attributes["photometric_interpretation"] = "YBR_FULL_422"
    if layout.samples == 4:  # pydicom refuses a fourth sample, so it reads them all as grey.
        attributes |= {"samples_per_pixel": 1, "rows": 2 * rows, "columns": 2 * columns}

    def samples_of(array: NDArray[Any], described: dict[str, Any]) -> Samples:
        return _arranged(array, (rows, columns, layout.samples), is_planar), described

    decoder = get_decoder(uid.ExplicitVRLittleEndian if dataset.original_encoding[1] else uid.ExplicitVRBigEndian)
    for array, described in decoder.iter_array(data, allow_excess_frames=False, **attributes):
        yield partial(samples_of, array, described)


def _compressed_frame(stream: bytes, dataset: Dataset) -> Samples:
    if RLE_START.match(stream):
        bits = number(dataset, "BitsAllocated") or 8
        attributes = _attributes(dataset, stream[0] * 8 // bits, bits)  # One segment for each byte of a pixel.
        array, described = _decode(stream, uid.RLELossless, attributes)
        return _arranged(array, np.atleast_3d(array).shape, is_planar=False), described
    coding = coding_of(stream)
    check_frame_size(coding.rows, coding.columns)
    attributes = _attributes(dataset, coding.samples, 8 if coding.bits <= 8 else 16)
    attributes |= {"rows": coding.rows, "columns": coding.columns}
    if DECODERS[coding.syntax] == "pillow" and coding.bits == 8:
        is_unlabelled = text(dataset, "PhotometricInterpretation").upper() != "RGB"
        array, is_rgb = decode_lossy_jpeg(stream, convert_unmarked=False)
        if coding.samples > 1:
            attributes["photometric_interpretation"] = "YBR_FULL" if is_unlabelled and not is_rgb else "RGB"
        return array, attributes | {"bits_stored": 8}
    if coding.syntax == uid.JPEG2000:
        check_jpeg_2000_is_whole(stream)
        if coding.transforms_colour:
            attributes["photometric_interpretation"] = "RGB"
    # pydicom withholds 12-bit JPEG from GDCM, which goes by the codestream whatever the syntax is called.
    return _decode(stream, uid.JPEGLossless if DECODERS[coding.syntax] == "pillow" else coding.syntax, attributes)


def _decode(stream: bytes, syntax: uid.UID, attributes: dict[str, Any]) -> Samples:
    return get_decoder(syntax).as_array(encapsulate([stream]), decoding_plugin=DECODERS[syntax], **attributes)


def _arranged(array: NDArray[Any], shape: tuple[int, ...], is_planar: bool) -> NDArray[Any]:
    """The stored samples as a picture, even if Rows and Columns are exchanged or Planar Configuration is wrong.

    Only in the right arrangement does each row resemble the next.
    """
    stored = array.ravel()
    rows, columns, samples = shape

    def roughness(arrangement: tuple[int, bool]) -> float:
        row_length = arrangement[0] * (1 if arrangement[1] else samples)
        places = np.linspace(0, len(stored) - row_length - 1, _SAMPLED, dtype=int)
        return float(np.abs(stored[places + row_length].astype(float) - stored[places]).mean())

    if min(rows, columns) >= _MIN_SIDE:
        best = min(((width, planar) for width in (columns, rows) for planar in (False, True)), key=roughness)
        if roughness((columns, is_planar)) > 1.1 * roughness(best) + 0.1:
            columns, is_planar = best
    if is_planar:
        return np.moveaxis(stored.reshape(samples, -1, columns), 0, -1)
    return stored.reshape(-1, columns, samples)


def _to_rgb(array: NDArray[Any], attributes: dict[str, Any], dataset: Dataset) -> NDArray[np.uint8]:
    array, colour = np.atleast_3d(array)[..., :3], attributes["photometric_interpretation"]
    if colour in _UNSUPPORTED_COLOURS or array.shape[2] == 2:
        raise UndecodableError("the colour space is not supported")
    if colour == "PALETTE COLOR":
        return _to_8_bits(apply_color_lut(array[..., 0], dataset)[..., :3], 16)
    if attributes.get("pixel_representation"):
        array = array.astype(np.int64) + 2 ** (attributes["bits_stored"] - 1)
    frame = _to_8_bits(array, attributes["bits_stored"])
    if frame.shape[2] == 1:
        return np.repeat(255 - frame if colour == "MONOCHROME1" else frame, 3, axis=2)
    return convert_color_space(frame, "YBR_FULL", "RGB") if _is_ycbcr(frame, colour in _YCBCR) else frame


def _is_ycbcr(frame: NDArray[np.uint8], labelled_so: bool) -> bool:
    """The label stands unless the samples disprove it: as YCbCr, RGB gives impossible colours, and black is teal."""
    if min(frame.shape[:2]) < _MIN_SIDE:
        return labelled_so
    places = np.linspace(0, frame.shape[0] * frame.shape[1] - 1, _SAMPLED, dtype=int)
    luma, blue, red = (frame.reshape(-1, 3)[places] - np.array([0, 128, 128])).T
    rgb = np.stack([luma + 1.402 * red, luma - 0.344 * blue - 0.714 * red, luma + 1.772 * blue])
    impossible = (np.abs(rgb - 127.5) > 127.5 + 40).any(axis=0).mean()
    if labelled_so:
        return bool(impossible < 0.05)
    is_black = (luma < 32) & (np.abs(blue) < 16) & (np.abs(red) < 16)
    return bool(impossible < 0.001 and is_black.mean() > 0.01)


def _to_8_bits(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Some writers declare 16 bits and store 8 or 12, which would read as a dark picture."""
    if bits >= 12:
        brightest = int(array.max())
        bits = next((fewer for fewer in (8, 10, 12) if fewer <= bits - 4 and brightest < 2**fewer), bits)
    scaled = array >> (bits - 8) if bits > 8 else array if bits == 8 else array * (255 / (2**bits - 1))
    return np.require(scaled, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
