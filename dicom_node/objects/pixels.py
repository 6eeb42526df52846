"""Decode an object's frames to 8-bit RGB. Where the header contradicts the pixels, the pixels decide."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import product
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
    size_of,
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
    """Yield a function that decodes each frame, so that a frame can be passed over.

    Iterating, and each function, may raise as `read_frames` does.
    """
    check_object_size(size_of(source))
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    dataset, pixels = parse_received(content)
    header = header_of(decoded(dataset))
    _check_decodable(header)
    if pixels is None or not pixels.value:
        raise DamagedError("the pixel data is missing or cut short")
    count = 0
    with _errors_as_damage():
        if not _is_little_endian(dataset):
            _swap_palette(dataset)
        for samples in _frames(pixels, dataset, header):
            yield partial(_checked_rgb, samples, dataset)
            count += 1
    if count < header.frames:
        raise DamagedError(f"the pixel data is damaged: only {count} of {header.frames} frames are whole")


def _checked_rgb(samples: Callable[[], Samples], dataset: Dataset) -> NDArray[np.uint8]:
    with _errors_as_damage():
        array, attributes = samples()
        rgb = _to_rgb(array, attributes, dataset)
        check_not_filled(rgb)
        return rgb


@contextmanager
def _errors_as_damage() -> Iterator[None]:
    """Turn a decoder's own errors into DamagedError."""
    try:
        yield
    except (DicomError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - each decoder has its own errors, and some quote the header
        raise DamagedError("the pixel data is damaged or does not match its header") from None


def _check_decodable(header: Header) -> None:
    if header.kind is ObjectKind.VIDEO:
        raise UndecodableError("video is not decoded")
    if header.kind is not ObjectKind.STILL_IMAGE:
        raise UndecodableError("the object is not an image")
    check_frame_size(header.rows, header.columns)
    if header.frames > MAX_FRAMES:
        raise OverLimitError(f"the object has more frames than the limit of {MAX_FRAMES:,}")
    if header.transfer_syntax_uid not in DECODERS:
        raise UndecodableError("the transfer syntax is not supported")


def _is_little_endian(dataset: Dataset) -> bool:
    _, little_endian = dataset.original_encoding
    return bool(little_endian)


def _swap_palette(dataset: Dataset) -> None:
    """Swap a big-endian palette's bytes, since pydicom reads it as little endian in any transfer syntax."""
    for colour in ("Red", "Green", "Blue"):
        keyword = f"{colour}PaletteColorLookupTableData"
        table = dataset.get(keyword)
        if table:
            dataset[keyword].value = np.frombuffer(table, np.uint16).byteswap().tobytes()


def _frames(pixels: PixelData, dataset: Dataset, header: Header) -> Iterator[Callable[[], Samples]]:
    """Yield a decoder for each frame, going by the data. A transcoder may have left the transfer syntax as it was."""
    data = bytes(pixels.value)
    is_raw = header.transfer_syntax_uid == ENCAPSULATED_UNCOMPRESSED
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
    """Return one frame's Image Pixel module, with the usual value where one is left out or cannot be right."""
    return {
        "raw": True,  # pydicom would convert YBR itself, but only at 8 bits.
        "pixel_keyword": "PixelData",
        "rows": number(dataset, "Rows"),
        "columns": number(dataset, "Columns"),
        "number_of_frames": 1,
        "samples_per_pixel": samples,
        "photometric_interpretation": _photometric_interpretation(dataset, samples),
        "planar_configuration": 0,
        "bits_allocated": bits,
        "bits_stored": min(number(dataset, "BitsStored") or bits, bits),
        "pixel_representation": int(samples == 1 and number(dataset, "PixelRepresentation") == 1),
    }


def _photometric_interpretation(dataset: Dataset, samples: int) -> str:
    declared = text(dataset, "PhotometricInterpretation").upper()
    if samples == 1 and declared in ("MONOCHROME1", "PALETTE COLOR"):
        return declared
    if samples == 1:
        return "MONOCHROME2"
    if declared in _YCBCR:
        return "YBR_FULL"
    if declared in _UNSUPPORTED_COLOURS:
        return declared
    return "RGB"  # This includes YBR_RCT and YBR_ICT, which decompression undoes.


def _native_frames(
    data: bytes, vr: str, layout: SampleLayout, count: int, dataset: Dataset
) -> Iterator[Callable[[], Samples]]:
    count = min(count, int(len(data) / layout.frame_bytes))
    if not count:
        return
    attributes = _attributes(dataset, layout.samples, layout.bits)
    attributes.update(number_of_frames=count, pixel_vr=vr)
    rows = attributes["rows"]
    columns = attributes["columns"]
    is_planar = number(dataset, "PlanarConfiguration") == 1 and layout.samples > 1 and not layout.is_subsampled
    if layout.is_subsampled:
        attributes["photometric_interpretation"] = "YBR_FULL_422"
    if layout.samples == 4:  # pydicom refuses a fourth sample, so it reads them all as grey.
        attributes |= {"samples_per_pixel": 1, "rows": 2 * rows, "columns": 2 * columns}

    def samples_of(array: NDArray[Any], described: dict[str, Any]) -> Samples:
        return _arranged(array, (rows, columns, layout.samples), is_planar), described

    syntax = uid.ExplicitVRLittleEndian if _is_little_endian(dataset) else uid.ExplicitVRBigEndian
    decoder = get_decoder(syntax)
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
    bits_allocated = 8 if coding.bits <= 8 else 16
    attributes = _attributes(dataset, coding.samples, bits_allocated)
    attributes |= {"rows": coding.rows, "columns": coding.columns}
    if DECODERS[coding.syntax] == "pillow" and coding.bits == 8:
        is_labelled_rgb = text(dataset, "PhotometricInterpretation").upper() == "RGB"
        array, is_rgb = decode_lossy_jpeg(stream, convert_unmarked=False)
        if coding.samples > 1:
            attributes["photometric_interpretation"] = "RGB" if is_rgb or is_labelled_rgb else "YBR_FULL"
        return array, attributes | {"bits_stored": 8}
    if coding.syntax == uid.JPEG2000:
        check_jpeg_2000_is_whole(stream)
        if coding.transforms_colour:
            attributes["photometric_interpretation"] = "RGB"
    if DECODERS[coding.syntax] == "pillow":
        # pydicom withholds 12-bit JPEG from GDCM, which goes by the codestream whatever the syntax is called.
        return _decode(stream, uid.JPEGLossless, attributes)
    return _decode(stream, coding.syntax, attributes)


def _decode(stream: bytes, syntax: uid.UID, attributes: dict[str, Any]) -> Samples:
    return get_decoder(syntax).as_array(encapsulate([stream]), decoding_plugin=DECODERS[syntax], **attributes)


def _arranged(array: NDArray[Any], shape: tuple[int, ...], is_planar: bool) -> NDArray[Any]:
    """Arrange the samples as a picture, even if Rows and Columns are exchanged or Planar Configuration is wrong.

    Only in the right arrangement does each row resemble the next.
    """
    stored = array.ravel()
    rows, columns, samples = shape

    def roughness(arrangement: tuple[int, bool]) -> float:
        width, planar = arrangement
        row_length = width if planar else width * samples
        places = np.linspace(0, len(stored) - row_length - 1, _SAMPLED, dtype=int)
        return float(np.abs(stored[places + row_length].astype(float) - stored[places]).mean())

    if min(rows, columns) >= _MIN_SIDE:
        best = min(product((columns, rows), (False, True)), key=roughness)
        if roughness((columns, is_planar)) > 1.1 * roughness(best) + 0.1:
            columns, is_planar = best
    if is_planar:
        return np.moveaxis(stored.reshape(samples, -1, columns), 0, -1)
    return stored.reshape(-1, columns, samples)


def _to_rgb(array: NDArray[Any], attributes: dict[str, Any], dataset: Dataset) -> NDArray[np.uint8]:
    array = np.atleast_3d(array)[..., :3]
    colour = attributes["photometric_interpretation"]
    if colour in _UNSUPPORTED_COLOURS or array.shape[2] == 2:
        raise UndecodableError("the colour space is not supported")
    if colour == "PALETTE COLOR":
        return _to_8_bits(apply_color_lut(array[..., 0], dataset)[..., :3], 16)
    if attributes.get("pixel_representation"):
        array = array.astype(np.int64) + 2 ** (attributes["bits_stored"] - 1)
    frame = _to_8_bits(array, attributes["bits_stored"])
    if frame.shape[2] == 1:
        grey = 255 - frame if colour == "MONOCHROME1" else frame
        return np.repeat(grey, 3, axis=2)
    if _is_ycbcr(frame, labelled_so=colour in _YCBCR):
        return convert_color_space(frame, "YBR_FULL", "RGB")
    return frame


def _is_ycbcr(frame: NDArray[np.uint8], labelled_so: bool) -> bool:
    """Whether a frame's samples are YCbCr. The label stands unless they disprove it.

    RGB that is read as YCbCr gives impossible colours, and YCbCr's black that is read as RGB is teal.
    """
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
    """Scale samples to 8 bits. Some writers declare 16 and store 8 or 12, which would read as a dark picture."""
    if bits >= 12:
        brightest = int(array.max())
        bits = next((fewer for fewer in (8, 10, 12) if fewer <= bits - 4 and brightest < 2**fewer), bits)
    if bits > 8:
        array = array >> (bits - 8)
    elif bits < 8:
        array = array * (255 / (2**bits - 1))
    return np.require(array, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
