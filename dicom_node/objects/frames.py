"""Where the frames lie in Pixel Data, told from the data itself and without decoding it."""

import re
from typing import BinaryIO, NamedTuple

from dicom_node.limits import MAX_FRAMES
from dicom_node.objects.codestream import FRAME_STARTS

ITEM = b"\xfe\xff\x00\xe0"
RLE_START = re.compile(rb"[\x01-\x0f]\0\0\0\x40\0\0\0")
_FRAME_END = re.compile(rb".?\xff\xd9[\0\xff]?", re.DOTALL)
_MIN_FRAME_BYTES = 64  # Less than this after a frame is padding.


class SampleLayout(NamedTuple):
    """How uncompressed samples are stored."""

    pixels: int  # In one frame.
    samples: int
    bits: int
    is_subsampled: bool  # Two pixels share their colour, as in YBR_FULL_422.

    @property
    def frame_bytes(self) -> float:
        """The size of one uncompressed frame."""
        stored_samples = 2 if self.is_subsampled else self.samples
        return self.pixels * stored_samples * self.bits / 8

    def fitted(self, length: int, frames: int, *, is_colour: bool) -> "SampleLayout":
        """Return this layout or, if it does not give `frames` in `length` bytes, a similar one that does."""
        near_misses = [self._replace(is_subsampled=False)]
        if is_colour:
            near_misses += [self._replace(samples=samples, is_subsampled=False) for samples in (3, 4)]
        near_misses.append(self._replace(bits=8))
        for layout in (self, *near_misses):
            spare_bytes = length - frames * layout.frame_bytes
            if 0 <= spare_bytes <= 1:  # A value of odd length has one byte of padding.
                return layout
        return self

    def count(self, length: int) -> int:
        """Return how many frames begin in `length` bytes. Up to an eighth of a frame at the end is padding."""
        if not self.frame_bytes:
            return 0
        return int((length - 1) / self.frame_bytes + 7 / 8)


def fragments_by_frame(file: BinaryIO, *, one_each: bool) -> list[list[slice]]:
    """Return where each frame's fragments lie in `file`, whose position is the start of encapsulated data.

    Offset tables and Number of Frames are often wrong, so a frame begins where a codestream does or the last ended.
    Counting stops just past MAX_FRAMES.
    """
    frames: list[list[slice]] = []
    has_ended = True
    is_offset_table = True
    while len(frames) <= MAX_FRAMES:
        item_header = file.read(8)
        if len(item_header) < 8 or not item_header.startswith(ITEM):
            break
        start = file.tell()
        length = int.from_bytes(item_header[4:], "little")
        begins = file.read(min(length, 8))
        is_start = begins.startswith(FRAME_STARTS) or RLE_START.match(begins)
        if is_offset_table and not is_start:  # Some writers leave the table out.
            pass
        elif not frames or one_each or is_start or (has_ended and length >= _MIN_FRAME_BYTES):
            frames.append([slice(start, start + length)])
        else:
            frames[-1].append(slice(start, start + length))
        file.seek(start + length - 3)
        has_ended = bool(_FRAME_END.fullmatch(file.read(3)))
        is_offset_table = False
    return frames
