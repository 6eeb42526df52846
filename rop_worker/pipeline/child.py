"""The grading child: the only process that decodes pixels or holds the model. It answers one frame at a time."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from dicom_node import MAX_FRAME_PIXELS, OverLimitError, UndecodableError, read_frames
from rop_clinical import Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.grading.photographs import read_photograph
from rop_worker.grading.results import GradedImage
from rop_worker.pipeline.logs import configure_logging, current_exam

log = logging.getLogger(__name__)


class FrameGrader(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def gpu_bytes(self) -> int: ...

    def grade(self, rgb: NDArray[np.uint8], source: str, laterality: Laterality | None) -> GradedImage: ...


@dataclass(frozen=True)
class Request:
    path: Path
    is_dicom: bool
    index: int
    laterality: Laterality | None
    exam: str | None = field(default_factory=current_exam.get)  # For the log.


class Reply(BaseModel):
    """Sent as JSON, never as a pickle: this process handles whatever a sender made."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: str | None = None  # At start: the model has loaded,
    fault: str | None = None  # or why it has not.
    graded: GradedImage | None = None  # To a request: the result,
    refusal: Refusal | None = None  # or why there is none.
    gpu_bytes: int = 0


def run(connection: Connection, load_grader: Callable[[], FrameGrader], log_format: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # Both reach the whole process group, and the parent must drain.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A decoder's chatter must not end up in a command's output.
    configure_logging("warning", log_format)
    Image.MAX_IMAGE_PIXELS = MAX_FRAME_PIXELS // 2  # Pillow refuses at twice this.

    def send(reply: Reply) -> None:
        connection.send_bytes(reply.model_dump_json().encode())

    try:
        grader = load_grader()
    except UserError as error:
        send(Reply(fault=str(error)))
        return
    send(Reply(version=grader.version, gpu_bytes=grader.gpu_bytes))
    decoder = _Decoder()
    while True:
        try:
            request: Request = connection.recv()
        except (EOFError, ConnectionError):
            return
        current_exam.set(request.exam)
        try:
            send(_answer(request, decoder, grader).model_copy(update={"gpu_bytes": grader.gpu_bytes}))
        except Exception:  # The parent takes this as a crash, and starts afresh: CUDA's state may be spoilt.
            log.exception("grading a frame failed")
            return


class _Decoder:
    """Keeps its place in a multi-frame object between requests."""

    def __init__(self) -> None:
        self._frames: Iterator[NDArray[np.uint8]] = iter(())
        self._next: tuple[Path, int] | None = None

    def frame(self, request: Request) -> NDArray[np.uint8]:
        if not request.is_dicom:
            return read_photograph(request.path)
        expected, self._next = self._next, None
        if expected != (request.path, request.index):
            self._frames = read_frames(request.path)
            for _ in range(request.index):
                next(self._frames)
        rgb = next(self._frames)
        self._next = (request.path, request.index + 1)
        return rgb


def _answer(request: Request, decoder: _Decoder, grader: FrameGrader) -> Reply:
    try:
        rgb = decoder.frame(request)
    except (OverLimitError, Image.DecompressionBombError):
        return Reply(refusal=Refusal.OVER_LIMIT)
    except (UndecodableError, OSError):
        return Reply(refusal=Refusal.UNDECODABLE)
    return Reply(graded=grader.grade(rgb, "", request.laterality))  # The parent names the source.


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
