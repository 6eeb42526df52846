"""An object on its way in, held so that memory stays bounded however many callers send however much."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.errors import CannotUnderstandError, OutOfResourcesError

_START_BYTES = 2**18
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\0"
_IN_MEMORY_BYTES = 2**20  # Any object may take this much memory while it arrives.
# So many objects at a time may take more, which spares the usual photograph a trip to the disk and back.
_LARGE_BUFFERS = 2
_LARGE_BUFFER_BYTES = 16 * 2**20
_STORING_BYTES = 16 * 2**20  # Of objects that are being stored at one moment. A larger one has its turn alone.
_MOST_INFLATION = 1032  # Deflate cannot shrink data by a larger factor.


@dataclass(frozen=True)
class Association:
    """One caller's connection. `id` is unique across processes and restarts."""

    id: str
    calling_ae_title: str
    called_ae_title: str
    host: str
    port: int


@dataclass(frozen=True)
class Arrival:
    """An object that has begun to arrive. The UIDs are the sender's claims, and are empty if it gave none."""

    association: Association
    sop_class_uid: str
    sop_instance_uid: str
    start: bytes = field(repr=False)
    """The beginning of the object as a DICOM file, cut anywhere: at most 256 KiB."""
    too_large: bool = False
    """More has come than the limit allows, so sending it again cannot help."""


@dataclass(frozen=True)
class Received:
    """One object. The UIDs are the sender's claims: never build a path from one."""

    association: Association
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str
    data: bytes = field(repr=False)
    """A complete DICOM file: preamble and file meta, then the data set exactly as it arrived."""


class SharedSpace:
    """The memory and the scratch folder that a listener's associations share."""

    def __init__(self, scratch_folder: Path | None, max_object_bytes: int) -> None:
        self.scratch_folder = scratch_folder
        self.max_object_bytes = max_object_bytes
        self.large_buffers = threading.Semaphore(_LARGE_BUFFERS)
        self._free = _STORING_BYTES
        self._turn = threading.Lock()
        self._returned = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait for memory to store an object in. Threads take turns, so small objects cannot starve a large one."""
        size = min(size, _STORING_BYTES)
        with self._turn, self._returned:
            self._returned.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._returned:
                self._free += size
                self._returned.notify()


class Incoming:
    """An object as it comes in: in memory while there is room, then in a nameless file.

    Writing never fails. An object that cannot be kept runs to its end, so that it can be refused by status.
    """

    def __init__(
        self, space: SharedSpace, association: Association, sop_class: str, sop_instance: str, syntax: str
    ) -> None:
        self.size = 0
        self._space = space
        self._syntax = syntax
        self._names = association, sop_class, sop_instance
        self._start = bytearray(_file_start(sop_class, sop_instance, syntax))
        self._has_large_buffer = False
        self._error: OSError | None = None
        self._file: IO[bytes] = BytesIO()
        self._file.write(self._start)

    def arrival(self) -> Arrival:
        """Return what is known of the object so far."""
        return Arrival(*self._names, bytes(self._start), self.size > self._space.max_object_bytes)

    def has_header(self) -> bool:
        """Whether `arrival` holds all of the header that it ever will."""
        return len(self._start) == _START_BYTES or _PIXEL_DATA_TAG in self._start

    def write(self, piece: memoryview) -> None:
        """Add the next piece of the data set."""
        self.size += len(piece)
        self._start += piece[: _START_BYTES - len(self._start)]
        if self.size > self._space.max_object_bytes:
            self.close()
        if self._file.closed:
            return
        try:
            if isinstance(self._file, BytesIO) and not self._fits_in_memory():
                so_far = self._file.getvalue()
                self._file = TemporaryFile(dir=self._space.scratch_folder)  # noqa: SIM115
                self._file.write(so_far)
                self._return_large_buffer()
            self._file.write(piece)
        except OSError as error:
            self._error = error
            self.close()

    def memory_to_store(self) -> int:
        """Return the most bytes that the whole object can come to when it is read."""
        if self._syntax == uid.DeflatedExplicitVRLittleEndian:
            return self.size * _MOST_INFLATION
        return self.size

    def finish(self) -> Received:
        """Return the whole object. Raises CannotUnderstandError or OutOfResourcesError if it was not kept."""
        limit = self._space.max_object_bytes
        try:
            if self.size > limit:
                raise CannotUnderstandError(f"the object is larger than the limit of {limit / 2**20:g} MiB")
            if self._error:
                raise self._error
            self._file.seek(0)
            if isinstance(self._file, BytesIO):  # noqa: SIM108
                data = self._file.getvalue()  # Unlike reading, this copies nothing.
            else:
                data = self._file.read()
        except OSError as error:
            raise OutOfResourcesError(f"cannot write a temporary file: {error.strerror}") from None
        finally:
            self.close()
        return Received(*self._names, self._syntax, data)

    def close(self) -> None:
        """Give back the memory or the file."""
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        self._return_large_buffer()

    def _fits_in_memory(self) -> bool:
        if self.size > _IN_MEMORY_BYTES and not self._has_large_buffer:
            self._has_large_buffer = self._space.large_buffers.acquire(blocking=False)
        room = _LARGE_BUFFER_BYTES if self._has_large_buffer else _IN_MEMORY_BYTES
        return self.size <= room

    def _return_large_buffer(self) -> None:
        if self._has_large_buffer:
            self._has_large_buffer = False
            self._space.large_buffers.release()


def _file_start(sop_class: str, sop_instance: str, syntax: str) -> bytes:
    """Return the preamble and file meta. The sender's UIDs stand as they are, even if empty or too long."""
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength = 0
    meta.FileMetaInformationVersion = b"\0\1"
    meta.add_new("MediaStorageSOPClassUID", "UI", sop_class)
    meta.add_new("MediaStorageSOPInstanceUID", "UI", sop_instance)
    meta.add_new("TransferSyntaxUID", "UI", syntax)
    meta.ImplementationClassUID = IMPLEMENTATION_CLASS_UID
    meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
    encoded = DicomBytesIO()
    write_file_meta_info(encoded, meta, enforce_standard=False)
    return bytes(128) + b"DICM" + encoded.getvalue()
