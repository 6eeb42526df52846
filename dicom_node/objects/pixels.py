"""Decode an object's frames to 8-bit RGB."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.uid import UID, ExplicitVRLittleEndian, JPEGLossless, RLELossless

from dicom_node.conformance import DECODERS, ENCAPSULATED_UNCOMPRESSED
from dicom_node.errors import DicomError, OverLimitError, UndecodableError
from dicom_node.limits import MAX_FRAME_PIXELS, MAX_FRAMES
from dicom_node.objects.codestream import coding_of, decode_lossy_jpeg
from dicom_node.objects.dataset import Source, decoded, parse, text
from dicom_node.objects.header import Header, Kind, header_of

Options = dict[str, Any]
Decoded = tuple[NDArray[Any], Options]
Frame = TypeVar("Frame")


def read_frames(source: Source) -> Iterator[NDArray[np.uint8]]:
    """Yield `Header.frames` frames, one at a time, each rows x columns x 3. Grey is repeated in all channels.

    Iterating raises OverLimitError before anything is decoded, or UndecodableError at the first frame that is
    damaged or missing. A native decoder can abort the process on damaged data, so call this in a child process.
    """
    dataset = decoded(parse(source, pixels=True))
    header = header_of(dataset)
    _check(header, dataset)
    syntax = UID(header.transfer_syntax_uid)
    try:
        options = _options(dataset, header)
        if not syntax.is_little_endian:
            _swap_palette(dataset)
        decode = _compressed_frames if syntax.is_encapsulated else _native_frames
        for array, properties in decode(dataset.PixelData, syntax, options):
            yield _to_rgb(array, properties, dataset)
    except (DicomError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - each decoder has its own errors, and some quote the header
        raise UndecodableError(f"the pixel data ({syntax.name}) is damaged or does not match its header") from None


def _options(dataset: Dataset, header: Header) -> Options:
    """The Image Pixel module, with the usual value where a camera left an attribute out."""
    return {
        "raw": True,  # pydicom would convert YBR itself, but only at 8 bits.
        "pixel_keyword": "PixelData",
        "pixel_vr": dataset["PixelData"].VR,
        "rows": header.rows,
        "columns": header.columns,
        "number_of_frames": header.frames,
        "samples_per_pixel": dataset.SamplesPerPixel,
        "photometric_interpretation": text(dataset, "PhotometricInterpretation").upper(),
        "planar_configuration": dataset.get("PlanarConfiguration") or 0,
        "bits_allocated": dataset.BitsAllocated,
        "bits_stored": dataset.get("BitsStored") or dataset.BitsAllocated,
        "pixel_representation": dataset.get("PixelRepresentation") or 0,
    }


def _swap_palette(dataset: Dataset) -> None:
    """pydicom reads a palette's words as little endian, whatever the transfer syntax."""
    for colour in ("Red", "Green", "Blue"):
        if table := dataset.get(keyword := f"{colour}PaletteColorLookupTableData"):
            dataset[keyword].value = np.frombuffer(table, np.uint16).byteswap().tobytes()


def _native_frames(data: bytes, syntax: UID, options: Options) -> Iterator[Decoded]:
    frames = get_decoder(syntax).iter_array(data, allow_excess_frames=True, **options)
    yield from _counted(frames, options["number_of_frames"])


def _compressed_frames(data: bytes, syntax: UID, options: Options) -> Iterator[Decoded]:
    count = options["number_of_frames"]
    # A codestream has its own layout, whatever Planar Configuration says.
    one_frame: Options = options | {"number_of_frames": 1, "planar_configuration": 0}
    for stream in _counted(generate_frames(data, number_of_frames=count), count):
        if syntax == ENCAPSULATED_UNCOMPRESSED:
            yield from _native_frames(stream, ExplicitVRLittleEndian, options | {"number_of_frames": 1})
            continue
        if syntax != RLELossless:
            _, rows, columns, *_ = coding_of(stream)
            _check_frame_size(rows, columns)
            if (rows, columns) != (options["rows"], options["columns"]):
                raise UndecodableError("the compressed picture's size does not match its header")
        if DECODERS[syntax] == "pillow" and coding_of(stream).bits > 8:
            # pydicom withholds 12-bit JPEG from GDCM, which goes by the codestream whatever the syntax is called.
            yield get_decoder(JPEGLossless).as_array(encapsulate([stream]), decoding_plugin="gdcm", **one_frame)
        elif DECODERS[syntax] == "pillow":
            array, _ = decode_lossy_jpeg(stream, convert_unmarked=options["photometric_interpretation"] != "RGB")
            colour = "RGB" if array.ndim == 3 else options["photometric_interpretation"]
            yield array, {"photometric_interpretation": colour, "bits_stored": 8}
        else:
            yield get_decoder(syntax).as_array(encapsulate([stream]), decoding_plugin=DECODERS[syntax], **one_frame)


def _counted(frames: Iterable[Frame], declared: int) -> Iterator[Frame]:
    """A frame that is missing, or that the header leaves out, may be the one with the finding."""
    count = 0
    for count, frame in enumerate(frames, 1):
        if count > declared:
            raise UndecodableError(f"there are more frames than the {declared} that the header declares")
        yield frame
    if count < declared:
        raise UndecodableError(f"only {count} of {declared} frames are present")


def _check(header: Header, dataset: Dataset) -> None:
    if header.kind is Kind.VIDEO:
        raise UndecodableError("video is not decoded")
    if header.kind is Kind.NOT_AN_IMAGE:
        raise UndecodableError("the object is not an image")
    _check_frame_size(header.rows, header.columns)
    if header.frames > MAX_FRAMES:
        raise OverLimitError(f"{header.frames:,} frames are more than the limit of {MAX_FRAMES:,}")
    if header.transfer_syntax_uid not in DECODERS:
        raise UndecodableError("the transfer syntax is not supported")
    if not dataset.get("PixelData"):
        raise UndecodableError("the pixel data is missing or cut short")


def _check_frame_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_FRAME_PIXELS:
        raise OverLimitError(
            f"a frame of {columns} x {rows} is larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
        )


def _to_rgb(array: NDArray[Any], properties: Options, dataset: Dataset) -> NDArray[np.uint8]:
    """`properties` describes the array as the decoder left it."""
    colour = properties["photometric_interpretation"]
    if colour == "PALETTE COLOR":
        array = apply_color_lut(array, dataset)[..., :3]
        # Some writers put 8-bit entries in a palette declared as 16-bit.
        return _to_8_bits(array, 16 if array.max() > 255 else 8)
    if properties.get("pixel_representation"):
        array = array.astype(np.int64) + 2 ** (properties["bits_stored"] - 1)
    frame = _to_8_bits(array, properties["bits_stored"])
    if colour == "RGB" and frame.ndim == 3:
        return frame
    if colour in ("YBR_FULL", "YBR_FULL_422") and frame.ndim == 3:
        return convert_color_space(frame, "YBR_FULL", "RGB")
    if colour in ("MONOCHROME1", "MONOCHROME2") and frame.ndim == 2:
        return np.repeat((255 - frame if colour == "MONOCHROME1" else frame)[..., None], 3, axis=2)
    raise UndecodableError("the colour space is not supported")


def _to_8_bits(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    scaled = array >> (bits - 8) if bits > 8 else array if bits == 8 else array * (255 / (2**bits - 1))
    return np.require(scaled, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
