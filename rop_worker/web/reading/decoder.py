"""The child process that decodes originals and draws montages, since a native decoder can abort.

It starts at the first request and ends when it has been idle. It answers with a JPEG file, or with nothing.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reports import Picture

_IDLE_SECONDS = 300
# Without the first, glibc keeps the memory of the largest picture so far.
_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": "1048576", "OPENBLAS_NUM_THREADS": "1"}


class PictureDecoder:
    """Asks the child for one picture at a time, and replaces a child that has ended or hangs."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._turn = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def original(self, path: Path, frame: int) -> bytes:
        """A frame of a DICOM file, counted from 1, at its full size. Empty if it cannot be decoded."""
        return self._ask({"path": str(path), "frame": frame})

    def montage(self, document: dict[str, Any], pictures: "Mapping[str, Picture]", side: str, overlays: bool) -> bytes:
        """An eye's montage, from a stored document and its pictures by key. Empty if there is none."""
        previews = {key: (each.size, each.preview.hex()) for key, each in pictures.items()}
        return self._ask({"document": document, "previews": previews, "side": side, "overlays": overlays})

    def close(self) -> None:
        """End the child, if there is one."""
        child, self._child = self._child, None
        if child:
            process, connection = child
            process.kill()
            process.wait()
            connection.close()

    def _ask(self, request: dict[str, Any]) -> bytes:
        with self._turn:
            for _ in range(2):  # The first may meet a child that has ended for being idle.
                _, connection = self._child = self._child or _start()
                with suppress(EOFError, OSError):
                    connection.send_bytes(json.dumps(request).encode())
                    if connection.poll(self._timeout_seconds):
                        return connection.recv_bytes()
                    self.close()
                    break
                self.close()
        return b""


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        quiet = subprocess.DEVNULL  # A decoder's messages may quote the file.
        command = [sys.executable, "-P", "-m", __name__]
        environment = os.environ | _ENVIRONMENT
        return subprocess.Popen(command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, env=environment), ours


def _original(path: str, frame: int) -> bytes:
    from PIL import Image

    from dicom_node import DicomError, read_frames

    file = BytesIO()
    with suppress(DicomError, OSError):
        for rgb in islice(read_frames(Path(path)), frame - 1, frame):
            Image.fromarray(rgb).save(file, "JPEG", quality=96, subsampling="4:4:4")
    return file.getvalue()


def _montage(document: dict[str, Any], previews: dict[str, Any], side: str, overlays: bool) -> bytes:
    from reports import Picture, ReportDocument
    from reports.montage import montage_jpeg
    from rop_clinical import Laterality

    pictures = {key: Picture(tuple(size), bytes.fromhex(preview)) for key, (size, preview) in previews.items()}
    return montage_jpeg(ReportDocument.from_json(document), pictures.get, Laterality(side), overlays=overlays) or b""


def _answer(connection: Connection) -> None:
    with suppress(EOFError):
        while connection.poll(_IDLE_SECONDS):
            request = json.loads(connection.recv_bytes())
            connection.send_bytes(_montage(**request) if "document" in request else _original(**request))


if __name__ == "__main__":
    _answer(Connection(sys.stdin.fileno()))
