"""The grading child: the only process that decodes pixels or holds the model.

It is sent a job, which is a list of requests, and grades several at once. It replies to them in order and then marks
the job's end. It may end a job early, and does when another message is waiting. The parent asks again for the rest.
"""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dicom_node import DamagedError, DicomError, OverLimitError, read_frames
from rop_clinical import Laterality, Refusal
from rop_worker.errors import UserError, describe
from rop_worker.grading.results import GradedImage
from rop_worker.monitoring.logs import configure_logging, current_exam
from rop_worker.photographs import read_photographs
from rop_worker.pipeline.grade.messages import Reply, Request
from rop_worker.startup import loading

log = logging.getLogger(__name__)

_Input = tuple[NDArray[np.uint8], str, Laterality | None]


class FrameGrader(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def gpu_bytes(self) -> int: ...

    @property
    def in_flight(self) -> int: ...

    def grade_many(self, frames: Iterable[_Input]) -> Iterator[GradedImage]: ...


def run(connection: Connection, load_grader: Callable[[], FrameGrader], log_format: str) -> None:
    """The child's main function: load the grader, then answer requests."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A decoder's chatter must not end up in a command's output.
    os.nice(5)  # Receiving and reporting go before grading, which fills every core.
    configure_logging("warning", log_format)

    def send(reply: Reply) -> None:
        connection.send_bytes(reply.model_dump_json().encode())

    try:
        with loading():
            grader = load_grader()
    except UserError as error:
        send(Reply(fault=str(error)))
        return
    send(Reply(version=grader.version, in_flight=grader.in_flight, gpu_bytes=grader.gpu_bytes))
    decoder = _Decoder()
    with connection:
        try:
            while True:
                if job := connection.recv():  # An empty one only interrupts.
                    current_exam.set(job[0].exam)
                    for reply in _answer(job, decoder, grader, connection.poll):
                        send(reply.model_copy(update={"gpu_bytes": grader.gpu_bytes}))
        except (EOFError, ConnectionError):
            pass
        except Exception:  # The parent takes this as a crash, and starts afresh: CUDA's state may be spoilt.
            log.exception("grading a frame failed")


class _Decoder:
    """Keeps its place in a file of several frames between requests."""

    def __init__(self) -> None:
        self._frames: Iterator[NDArray[np.uint8]] = iter(())
        self._next: tuple[Path, int] | None = None

    def frame(self, request: Request) -> NDArray[np.uint8]:
        expected, self._next = self._next, None
        if expected != (request.path, request.index):
            read = read_frames if request.is_dicom else read_photographs
            self._frames = islice(read(request.path), request.index, None)
        rgb = next(self._frames, None)
        if rgb is None:
            raise DamagedError("the file ends before this frame")
        self._next = (request.path, request.index + 1)
        return rgb


def _answer(
    job: Sequence[Request], decoder: _Decoder, grader: FrameGrader, is_interrupted: Callable[[], bool]
) -> Iterator[Reply]:
    """A frame that cannot be decoded ends the job, since it decides what else of its file is worth asking for."""
    from rop_worker.mapping import describe_view  # Slow to load, and a listener imports this module too.

    refusals = []

    def frames() -> Iterator[_Input]:
        for request in job:
            try:
                rgb = decoder.frame(request)
            except DicomError as error:
                refusals.append(Reply(refusal=refusal_for(error)))
                return
            except OSError as error:
                refusals.append(Reply(refusal=Refusal.FAILED, fault=describe(error)))
                return
            yield rgb, "", request.laterality  # The parent names the source.
            if is_interrupted():
                return

    for graded in grader.grade_many(frames()):
        yield Reply(graded=graded, view=describe_view(graded))
    yield from refusals
    yield Reply(is_end=True)


def refusal_for(error: DicomError) -> Refusal:
    """The refusal of a file whose content has raised this error."""
    if isinstance(error, OverLimitError):
        return Refusal.OVER_LIMIT
    return Refusal.DAMAGED if isinstance(error, DamagedError) else Refusal.UNDECODABLE


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
