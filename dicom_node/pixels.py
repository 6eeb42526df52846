"""Decode an object's frames to 8-bit RGB."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, get_decoder
from pydicom.uid import UID

from dicom_node.conformance import DECODERS
from dicom_node.dataset import Source, parse
from dicom_node.errors import OverLimitError, UndecodableError
from dicom_node.header import Header, Kind, header_of
from dicom_node.limits import MAX_FRAME_PIXELS, MAX_FRAMES


def read_frames(source: Source) -> Iterator[NDArray[np.uint8]]:
    """Yield `Header.frames` frames, one at a time, each rows x columns x 3. Grey is repeated in all channels.

    Iterating raises OverLimitError before anything is decoded, or UndecodableError at the first frame that is
    damaged or missing. A native decoder can abort the process on damaged data, so call this in a child process.
    """
    dataset = parse(source, pixels=True)
    header = header_of(dataset)
    _check(header, dataset)
    syntax = UID(header.transfer_syntax_uid)
    dataset.add_new("NumberOfFrames", "IS", header.frames)
    if "PlanarConfiguration" not in dataset or dataset["PlanarConfiguration"].is_empty:
        dataset.PlanarConfiguration = 0
    decoded = 0
    try:
        frames = get_decoder(syntax).iter_array(dataset, decoding_plugin=DECODERS[syntax])
        for array, properties in islice(frames, header.frames):
            yield _to_rgb(array, properties, dataset)
            decoded += 1
    except (UndecodableError, MemoryError):
        raise
    except Exception:  # noqa: BLE001 - each decoder has its own errors, and some quote the header
        raise UndecodableError(f"the pixel data ({syntax.name}) is damaged or does not match its header") from None
    if decoded < header.frames:
        raise UndecodableError(f"only {decoded} of {header.frames} frames are present")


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


def _to_rgb(array: NDArray[Any], properties: dict[str, Any], dataset: Dataset) -> NDArray[np.uint8]:
    """pydicom has already turned YBR into RGB; `properties` describes the array as it now is."""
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
    if colour in ("MONOCHROME1", "MONOCHROME2") and frame.ndim == 2:
        return np.repeat((255 - frame if colour == "MONOCHROME1" else frame)[..., None], 3, axis=2)
    raise UndecodableError("the colour space is not supported")


def _to_8_bits(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    scaled = array >> (bits - 8) if bits > 8 else array if bits == 8 else array * (255 / (2**bits - 1))
    return np.require(scaled, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
