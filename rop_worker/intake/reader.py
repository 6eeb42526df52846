"""The child process that reads a person's files, since a native decoder can abort or hang.

It answers each file with a message for each picture in it, followed by that picture's data, and then a `ReadResult`.
"""

import json
import threading
from collections.abc import Generator
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path, PurePosixPath

from dicom_node import DicomError
from dicom_node.objects.dataset import check_object_size
from dicom_node.objects.photograph import EncodedPicture
from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.files.finding import Content, content_of, refusal_for, refusal_of_file
from rop_worker.files.photographs import encoded_pages, is_photograph
from rop_worker.intake.files import BroughtFile
from rop_worker.processes.on_demand import OnDemandChild, requests_until_idle
from rop_worker.processes.startup import keep_freed_memory

_WHY_NOT_A_PICTURE = {
    Refusal.VIDEO: "video is not imported",
    Refusal.IN_DOCUMENT: "photographs inside a document are not imported",
    Refusal.UNSUPPORTED: "it is not a JPEG, PNG, BMP, TIFF or DICOM file",
    Refusal.UNDECODABLE: "it is empty or damaged",
}


@dataclass(frozen=True)
class ReadResult:
    """How the reading of a file ended."""

    refusal: Refusal | None = None  # None if all of it was read, or it shows no eye.
    why: str = ""


class PictureReader:
    """Reads one file at a time. Its child starts when needed, and ends when it has been idle."""

    def __init__(self, settings: Settings) -> None:
        self._turn = threading.Lock()
        self._child = OnDemandChild(
            f"{__name__}:answer_requests",
            timeout_seconds=settings.frame_timeout_seconds,
            log_format=settings.log_format,
        )

    def read(self, file: BroughtFile) -> Generator[EncodedPicture | ReadResult, None, None]:
        """Yield each picture of a file that is not DICOM, and then a `ReadResult`. Close it if left unfinished."""
        with self._turn:
            is_answered = False
            try:
                answer = self._parse(self._child.ask((str(file.path), file.name)))
                while isinstance(answer, EncodedPicture):
                    yield answer
                    answer = self._parse(self._child.receive())
                is_answered = True
            finally:
                if not is_answered:  # The rest of its answer would be taken for the next file's.
                    self.close()
        yield answer or ReadResult(Refusal.FAILED, "the decoder crashed or hung on it")

    def close(self) -> None:
        """End the child, if there is one."""
        self._child.close()

    def _parse(self, message: bytes | None) -> EncodedPicture | ReadResult | None:
        """Return what a message says, with the data that follows a picture's. Return None if the child has failed."""
        if message is None:
            return None
        fields = json.loads(message)
        if "rows" not in fields:
            refusal = Refusal(fields["refusal"]) if fields["refusal"] else None
            return ReadResult(refusal, fields["why"])
        data = self._child.receive()
        if data is None:
            return None
        return EncodedPicture(data, **fields)


def answer_requests(connection: Connection) -> None:
    """Answer a `PictureReader`. This is the child's main function."""
    keep_freed_memory()
    for path, name in requests_until_idle(connection):
        try:
            result = _send_pictures(connection, Path(path), PurePosixPath(name))
        except DicomError as error:
            result = ReadResult(refusal_for(error), str(error))
        except OSError as error:
            result = ReadResult(Refusal.NOT_RECEIVED, f"it cannot be read: {error.strerror}")
        connection.send_bytes(json.dumps(asdict(result)).encode())


def _send_pictures(connection: Connection, path: Path, name: PurePosixPath) -> ReadResult:
    if content_of(path, name) is not Content.MAY_SHOW_AN_EYE:
        return ReadResult()
    check_object_size(path.stat().st_size)
    if not is_photograph(path):
        refusal = refusal_of_file(path, name)
        return ReadResult(refusal, _WHY_NOT_A_PICTURE[refusal])
    for picture in encoded_pages(path):
        check_object_size(len(picture.data))
        fields = dict(vars(picture))
        data = fields.pop("data")
        connection.send_bytes(json.dumps(fields).encode())
        connection.send_bytes(data)
    return ReadResult()
