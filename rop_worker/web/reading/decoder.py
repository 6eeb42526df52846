"""The child process that decodes originals and draws montages, since a native decoder can abort.

It answers each request with a JPEG file, or with an empty message.
"""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rop_worker.processes.on_demand import OnDemandChild, requests_until_idle

if TYPE_CHECKING:
    from reports import Picture


@dataclass(frozen=True)
class _Original:
    """A request for one frame of a DICOM file."""

    path: Path
    frame: int

    def as_jpeg(self) -> bytes:
        """Decode the frame. Only the child calls this."""
        from PIL import Image

        from dicom_node import DicomError, read_frames

        file = BytesIO()
        with suppress(DicomError, OSError):
            for rgb in islice(read_frames(self.path), self.frame - 1, self.frame):
                Image.fromarray(rgb).save(file, "JPEG", quality=96, subsampling="4:4:4")
        return file.getvalue()


@dataclass(frozen=True)
class _Montage:
    """A request for the montage of one eye."""

    document: dict[str, Any]
    pictures: "dict[str, Picture]"
    side: str
    overlays: bool

    def as_jpeg(self) -> bytes:
        """Draw the montage. Only the child calls this."""
        from reports import ReportDocument
        from reports.montage import montage_jpeg
        from rop_clinical import Laterality

        document = ReportDocument.from_json(self.document)
        return montage_jpeg(document, self.pictures.get, Laterality(self.side), overlays=self.overlays) or b""


class PictureDecoder:
    """Asks the child for one picture at a time. Any number of threads may use it."""

    def __init__(self, timeout_seconds: float) -> None:
        self._turn = threading.Lock()
        self._child = OnDemandChild(f"{__name__}:answer_requests", timeout_seconds=timeout_seconds, log_format="text")

    def original(self, path: Path, frame: int) -> bytes:
        """Return a frame of a DICOM file, counted from 1, at its full size. It is empty if it cannot be decoded."""
        return self._ask(_Original(path, frame))

    def montage(self, document: dict[str, Any], pictures: "Mapping[str, Picture]", side: str, overlays: bool) -> bytes:
        """Return an eye's montage, from a stored document and its pictures by key. It is empty if there is none."""
        return self._ask(_Montage(document, dict(pictures), side, overlays))

    def close(self) -> None:
        """End the child, if there is one."""
        self._child.close()

    def _ask(self, request: _Original | _Montage) -> bytes:
        with self._turn:
            return self._child.ask(request) or b""


def answer_requests(parent: Connection) -> None:
    """Answer a `PictureDecoder`. This is the child's main function."""
    with Path(os.devnull).open("wb") as nowhere:  # A decoder's messages may quote the file.
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    for request in requests_until_idle(parent):
        parent.send_bytes(request.as_jpeg())
