"""Keeps the grading child: starts it, has it answer requests, and replaces it when it crashes or hangs."""

import logging
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Self

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.pipeline.grade.messages import Reply, Request
from rop_worker.startup import loading
from rop_worker.watchdog import progressed

if TYPE_CHECKING:
    from rop_worker.pipeline.grade.child import FrameGrader

log = logging.getLogger(__name__)

_LOAD_SECONDS = 300
_RELOAD_SECONDS = 10
_UNWANTED_SECONDS = 5  # The wait for a frame of an abandoned job, beyond which a new child is the quicker way.


class GraderUnavailable(UserError):
    """The model cannot be loaded, which is no fault of any image."""


class ChildFailed(Exception):
    """It crashed or hung, and has been ended."""

    def __init__(self, suspects: Iterable[Request]) -> None:
        super().__init__()
        self.suspects = set(suspects)  # The frames that it may have had in hand.


def load_grader(settings: Settings) -> "FrameGrader":
    """The grader that the settings describe."""
    from rop_worker.grading.grader import Grader  # Only the child imports torch.

    return Grader(
        settings.model, operating_point=settings.operating_point, device=settings.device, threads=settings.threads
    )


def _run_child(connection: Connection, load: Callable[[], "FrameGrader"], log_format: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # Both reach the whole process group, and the parent must drain.
        signal.signal(number, signal.SIG_IGN)
    with loading():
        from rop_worker.pipeline.grade import child

    child.run(connection, load, log_format)


class Supervisor:
    """For one thread at a time. `load` runs in the child, so it must be importable, or a partial of such."""

    def __init__(
        self, load: Callable[[], "FrameGrader"], *, frame_timeout_seconds: float = 60, log_format: str = "text"
    ) -> None:
        self._load = load
        self._timeout = frame_timeout_seconds
        self._log_format = log_format
        self._child: tuple[BaseProcess, Connection] | None = None
        self._job: deque[Request] | None = None  # What the child has yet to answer. None once it has marked the end.
        self._is_loading = False  # The child has yet to say whether it has the model.
        self._closed = False
        self._next_load = 0.0
        self.version = ""  # Of the model.
        self.in_flight = 1  # The frames that the child grades at once.
        self.gpu_bytes = 0  # Held by the child, as of its latest reply.
        self.fault: str | None = "the model is loading"  # Why nothing can be graded now.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """With the model, time limit and log format of the settings."""
        load = partial(load_grader, settings)
        return cls(load, frame_timeout_seconds=settings.frame_timeout_seconds, log_format=settings.log_format)

    def __enter__(self) -> Self:
        """Waits for the model to load. Raises GraderUnavailable if it does not."""
        self._ensure_child()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child for good."""
        self._closed = True
        self._kill()

    def revive(self) -> None:
        """Replace a child that has died, or try again to load the model, without waiting for an exam to need it."""
        if time.monotonic() < self._next_load:
            return
        earlier = self.fault
        try:
            self._ensure_child()
        except GraderUnavailable as error:
            log.error("nothing can be graded: %s", error)
        else:
            if earlier:
                log.info("the model has loaded again")

    def answer(self, request: Request, following: Iterable[Request] = ()) -> Reply:
        """Have one frame graded. Raises ChildFailed, or GraderUnavailable.

        The child goes on to the `following` requests, so their answers are ready sooner if they are asked for in that
        order.
        """
        if not (self._job and self._job[0] == request):
            self._end_job()
        while True:
            if self._job is None:
                job = [request, *islice(following, 16 * self.in_flight)]
                self._ensure_child()
                self._job = deque(job)
                self._send(job)
            asked = self._job
            if (reply := self._receive(self._timeout)) is None:
                log.warning("the grading process crashed, or took over %g s on one frame", self._timeout)
                raise ChildFailed(islice(asked, self.in_flight))
            if not reply.is_end:
                asked.popleft()
                return reply
            self._job = None

    def _end_job(self) -> None:
        if self._job:
            self._send([])
        while self._job is not None:
            reply = self._receive(min(self._timeout, _UNWANTED_SECONDS))
            if reply is None or reply.is_end:
                self._job = None

    def launch(self) -> None:
        """Start the child without waiting, so that the caller can work while the model loads. `close` ends it."""
        self._kill()
        if self._closed:
            raise GraderUnavailable("the grader has been stopped")
        if self.fault and time.monotonic() < self._next_load:
            raise GraderUnavailable(self.fault)
        # glibc would hand each frame's buffers back to the kernel and fault them in again: 7% of grading's time.
        os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
        os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))
        context = multiprocessing.get_context("spawn")  # CUDA cannot start after a fork, nor is one safe in threads.
        ours, theirs = context.Pipe()
        process = context.Process(target=_run_child, args=(theirs, self._load, self._log_format), name="rop-grader")
        process.start()
        theirs.close()
        self._child, self._is_loading = (process, ours), True

    def _ensure_child(self) -> None:
        if not self._is_loading:
            if self._child and self._child[0].is_alive():
                return
            self.launch()
        self._is_loading = False
        reply = self._receive(_LOAD_SECONDS)
        if reply is None or reply.version is None:
            self._kill()
            self.fault = (reply and reply.fault) or "the grading process died or hung while it loaded the model"
            self._next_load = time.monotonic() + _RELOAD_SECONDS
            raise GraderUnavailable(self.fault)
        self.version, self.in_flight, self.fault = reply.version, reply.in_flight, None

    def _send(self, job: list[Request]) -> None:
        if self._child:
            with suppress(OSError):  # It has died, which the wait for its reply will show.
                self._child[1].send(job)

    def _receive(self, seconds: float) -> Reply | None:
        """The child's next reply. If none comes, for whatever reason, the child is ended."""
        if self._child is None:
            return None
        connection = self._child[1]
        progressed(seconds)
        reply = None
        try:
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
        running, self._child, self._job = self._child, None, None
        if running:
            running[0].kill()
            running[0].join()
