"""Decodes and grades files in a child process, which is replaced when it crashes or hangs.

with Supervisor.from_settings(settings) as supervisor:
    findings = [frame.findings for frame in supervisor.grade_file(path, str(path))]
"""

import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from dicom_node import MAX_FRAMES, Header, Kind, OverLimitError, UnreadableError, read_header
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.grading.photographs import PHOTOGRAPH_SUFFIXES
from rop_worker.grading.results import GradedImage
from rop_worker.pipeline import child
from rop_worker.pipeline.child import FrameGrader, Reply, Request
from rop_worker.pipeline.watchdog import progressed
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

_LOAD_SECONDS = 300
_RELOAD_SECONDS = 30
_TRIES_PER_FRAME = 2
_FAILED_FRAMES_PER_FILE = 2  # A frame that kills the decoder also bars the way to those after it.


class GraderUnavailable(UserError):
    """The model cannot be loaded, which is no fault of any image."""


@dataclass(frozen=True)
class Frame:
    number: int | None  # From 1, and only in a multi-frame object.
    findings: ImageFindings
    graded: GradedImage | None = None  # None if the grader never saw it; `findings.refusal` says why.


def load_grader(settings: Settings) -> FrameGrader:
    from rop_worker.grading.grader import Grader  # Only the child imports torch.

    return Grader(
        settings.model, operating_point=settings.operating_point, device=settings.device, threads=settings.threads
    )


def refused_object(source: str, header: Header, refusal: Refusal) -> list[Frame]:
    """A whole object as not graded: one entry for each eye that it shows."""
    sides = dict.fromkeys(side and Laterality(side) for side in header.lateralities) or {None: None}
    return [
        Frame(None, ImageFindings(source if len(sides) == 1 else f"{source}#{side or 'unknown'}", side, refusal))
        for side in sides
    ]


class Supervisor:
    """For one thread at a time. `load` runs in the child, so it must be importable, or a partial of such."""

    def __init__(
        self, load: Callable[[], FrameGrader], *, frame_timeout_seconds: float = 60, log_format: str = "text"
    ) -> None:
        self._load = load
        self._timeout = frame_timeout_seconds
        self._log_format = log_format
        self._child: tuple[BaseProcess, Connection] | None = None
        self._closed = False
        self._next_load = 0.0
        self.version = ""  # Of the model.
        self.gpu_bytes = 0  # Held by the child, as of its latest reply.
        self.fault: str | None = "the model is loading"  # Why nothing can be graded now.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        load = partial(load_grader, settings)
        return cls(load, frame_timeout_seconds=settings.frame_timeout_seconds, log_format=settings.log_format)

    def __enter__(self) -> Self:
        """Waits for the model to load. Raises GraderUnavailable if it does not."""
        self._connection()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._kill()

    def revive(self) -> None:
        """Replace a child that has died, or try again to load the model, without waiting for an exam to need it."""
        if time.monotonic() < self._next_load:
            return
        earlier = self.fault
        try:
            self._connection()
        except GraderUnavailable as error:
            log.error("nothing can be graded: %s", error)
        else:
            if earlier:
                log.info("the model has loaded again")

    def grade_file(self, path: Path, source: str, laterality: Laterality | None = None) -> Iterator[Frame]:
        """A result for each frame of a DICOM, JPEG or PNG file, whatever is wrong with it.

        Findings are named `source`, or `source#2` in a multi-frame object. `laterality` is for a file that has no
        DICOM header to state it.
        """
        if path.suffix.lower() in PHOTOGRAPH_SUFFIXES:
            yield self._grade_frame(Request(path, False, 0, laterality), source, None)
            return
        try:
            header = read_header(path)
        except OverLimitError:
            yield Frame(None, ImageFindings(source, laterality, Refusal.OVER_LIMIT))
        except (UnreadableError, OSError):
            yield Frame(None, ImageFindings(source, laterality, Refusal.UNDECODABLE))
        else:
            yield from self._grade_object(path, source, header)

    def _grade_object(self, path: Path, source: str, header: Header) -> Iterator[Frame]:
        if header.kind is not Kind.STILL_IMAGE:
            yield from refused_object(source, header, Refusal.VIDEO if header.frames else Refusal.UNDECODABLE)
            return
        if header.frames > MAX_FRAMES:
            yield from refused_object(source, header, Refusal.OVER_LIMIT)
            return
        failures = 0
        the_rest: Refusal | None = None
        for index, side in enumerate(header.lateralities):
            number = index + 1 if header.frames > 1 else None
            name = source if number is None else f"{source}#{number}"
            laterality = Laterality(side) if side else None
            if the_rest:
                yield Frame(number, ImageFindings(name, laterality, the_rest))
                continue
            frame = self._grade_frame(Request(path, True, index, laterality), name, number)
            failures += frame.findings.refusal is Refusal.FAILED
            if frame.graded is None and (
                frame.findings.refusal is not Refusal.FAILED or failures == _FAILED_FRAMES_PER_FILE
            ):
                the_rest = frame.findings.refusal
            yield frame

    def _grade_frame(self, request: Request, source: str, number: int | None) -> Frame:
        for _ in range(_TRIES_PER_FRAME):
            reply = self._ask(self._connection(), request, self._timeout)
            if reply is None:
                log.warning("the grading process crashed, or took over %g s on one frame", self._timeout)
            elif reply.graded is None:
                return Frame(number, ImageFindings(source, request.laterality, reply.refusal))
            else:
                findings = replace(reply.graded.findings, source=source)
                return Frame(number, findings, replace(reply.graded, findings=findings))
        return Frame(number, ImageFindings(source, request.laterality, Refusal.FAILED))

    def _connection(self) -> Connection:
        if self._child and self._child[0].is_alive():
            return self._child[1]
        self._kill()
        if self._closed:
            raise GraderUnavailable("the grader has been stopped")
        # glibc would hand each frame's buffers back to the kernel and fault them in again: 7% of grading's time.
        os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
        os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))
        context = multiprocessing.get_context("spawn")  # CUDA cannot start after a fork, nor is one safe in threads.
        ours, theirs = context.Pipe()
        process = context.Process(target=child.run, args=(theirs, self._load, self._log_format), name="rop-grader")
        process.start()
        theirs.close()
        self._child = (process, ours)
        reply = self._ask(ours, None, _LOAD_SECONDS)
        if reply is None or reply.version is None:
            self._kill()
            self.fault = (reply and reply.fault) or "the grading process died or hung while it loaded the model"
            self._next_load = time.monotonic() + _RELOAD_SECONDS
            raise GraderUnavailable(self.fault)
        self.version, self.fault = reply.version, None
        return ours

    def _ask(self, connection: Connection, request: Request | None, seconds: float) -> Reply | None:
        """The child's next reply. If none comes, for whatever reason, the child is ended."""
        reply = None
        progressed(seconds)
        try:
            if request:
                connection.send(request)
            if connection.poll(seconds):
                reply = Reply.model_validate_json(connection.recv_bytes())
        except (EOFError, OSError):
            pass
        finally:
            progressed()
            if reply is None:
                self._kill()
        self.gpu_bytes = reply.gpu_bytes if reply else 0
        return reply

    def _kill(self) -> None:
        running, self._child = self._child, None
        if running:
            running[0].kill()
            running[0].join()
