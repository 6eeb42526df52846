"""The grading pool: a frame process for each core, and one network process that serves them all.

It starts them, hands each frame to the next that is free, and replaces any that crashes or hangs.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.grading.cores import cores_to_work_with
from rop_worker.grading.inference.interface import ComputedBatch
from rop_worker.monitoring.logs import about_exam
from rop_worker.pipeline.grade.messages import Model, Reply, Request
from rop_worker.pipeline.grade.network_process import LOAD_SECONDS, NetworkProcess
from rop_worker.pipeline.grade.turns import Turns
from rop_worker.processes.child import Child
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

_FRAME_PROCESS = "rop_worker.pipeline.grade.frame_process:run"
_START_SECONDS = 60  # For a frame process, once the model has loaded.
_START_TRIES = 3
_TRIES = 2  # Of a frame.
_RELOAD_SECONDS = 10
_PROCESSES_PER_CORE_WITH_GPU = 1.5  # While one waits for its batch, another has the core.
# A process holds the whole of a file in memory while it works on its frames, so only a few take a large one.
_LARGE_FRAME_PIXELS = 12_000_000
_LARGE_FILE_BYTES = 64 << 20
_PROCESSES_FOR_LARGE_FILES = 2


class GraderUnavailable(UserError):
    """The model cannot be loaded, which is no fault of any image."""


@dataclass(eq=False)
class FrameJob:
    """A frame that has been submitted to the pool, and its reply to come."""

    request: Request | None  # None asks only that the process be ready.
    places: range  # The places in the pool whose processes may take it.
    precedence: int = -1
    reply: Future[Reply] = field(default_factory=Future)
    is_wanted: bool = True

    def cancel(self) -> None:
        """Keep the frame from being begun or, if it has been, from being tried again."""
        self.is_wanted = False
        self.reply.cancel()


@dataclass
class _Place:
    """One place in the pool. Its thread keeps a frame process there."""

    number: int
    process: Child | None = None
    network: NetworkProcess | None = None  # The one that the process has been seen to work with.


@dataclass(frozen=True)
class _Attempt:
    """How one try at a frame ended."""

    reply: Reply | None  # None if a process crashed or hung.
    has_network_failed: bool = False


def model_of(settings: Settings) -> Model:
    """Return the model that the settings describe."""
    return Model(settings.model, settings.operating_point, settings.device)


class GradingPool:
    """Grades frames in child processes. Any number of threads may use it at once.

    `on_batch` is told of each batch that a GPU computes.
    """

    def __init__(
        self,
        model: Model,
        cores: int,
        *,
        frame_timeout_seconds: float = 60,
        log_format: str = "text",
        on_batch: Callable[[ComputedBatch], None] = lambda _: None,
    ) -> None:
        self.cores = cores
        self.version = ""  # Of the model.
        self.fault: str | None = "the model is loading"  # Why nothing can be graded now.
        self._model = model
        self._timeout = frame_timeout_seconds
        self._log_format = log_format
        self._on_batch = on_batch
        self._turns = Turns()
        self._answered = 0  # Jobs, so that a caller who waits can see that the pool gets on.
        self._changed = threading.Condition()  # Guards all that follows.
        self._jobs: list[FrameJob] = []
        self._places: list[_Place] = []
        self._threads: list[threading.Thread] = []
        self._network: NetworkProcess | None = None
        self._next_load = 0.0
        self._is_closed = False

    @classmethod
    def from_settings(cls, settings: Settings, on_batch: Callable[[ComputedBatch], None] = lambda _: None) -> Self:
        """Return a pool with the model, cores, time limit and log format of the settings."""
        return cls(
            model_of(settings),
            settings.threads or cores_to_work_with(),
            frame_timeout_seconds=settings.frame_timeout_seconds,
            log_format=settings.log_format,
            on_batch=on_batch,
        )

    @property
    def lookahead(self) -> int:
        """How many frames a caller should have submitted, so that no process waits for work."""
        return max(4, 2 * len(self._places))

    @property
    def gpu_bytes(self) -> int:
        """The GPU memory that the network process holds."""
        if self._network is None:
            return 0
        return self._network.gpu_bytes

    def launch(self, frame_processes: int = 2) -> None:
        """Start the first processes without waiting, so that the caller can work while the model loads. Call `close`.

        Until the pool is entered, `cores` may still be lowered, for a job of only a few frames.
        """
        self._start_processes(min(self.cores, frame_processes))

    def __enter__(self) -> Self:
        """Wait for the model to load. Raises GraderUnavailable if it does not."""
        try:
            self._wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the processes for good."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for process in (self._network, *(place.process for place in self._places)):
            if process:
                process.end()
        for thread in self._threads:
            thread.join()

    def revive(self) -> None:
        """Try again to load a model that is not loaded, without waiting for an exam to need it."""
        is_well = self._network and self._network.is_alive() and not self.fault
        if is_well or time.monotonic() < self._next_load:
            return
        earlier = self.fault
        try:
            self._wait_until_ready()
        except GraderUnavailable as error:
            log.error("nothing can be graded: %s", error)
        else:
            if earlier:
                log.info("the model has loaded again")

    def submit(self, request: Request) -> FrameJob:
        """Have a frame graded, after the more pressing ones and those of its precedence that came before it."""
        is_large = request.pixels > _LARGE_FRAME_PIXELS
        with suppress(OSError):  # The frame process says why.
            is_large = is_large or request.path.stat().st_size > _LARGE_FILE_BYTES
        places = _PROCESSES_FOR_LARGE_FILES if is_large else len(self._places)
        return self._queue(FrameJob(request, range(places), request.precedence))

    def wait_for(self, job: FrameJob) -> Reply:
        """Wait for the reply to a submitted frame, and return it. Raises GraderUnavailable."""
        # The ledger's package brings SQLAlchemy, which `rop grade` loads only once it has launched the pool.
        from rop_worker.ledger.work.watchdog import progressed

        answered = None
        while not job.reply.done():
            if answered != self._answered:
                answered = self._answered
                # Before the next answer, a frame may have all its tries, with the model loaded again after each.
                progressed(3 * (self._timeout + _START_SECONDS + LOAD_SECONDS))
            wait([job.reply], timeout=10)
        progressed()
        return job.reply.result()

    def _wait_until_ready(self) -> None:
        for ready in self._start_processes(self.cores):
            self.wait_for(ready)
        if self._network and self._network.loaded.result().is_on_gpu:
            for ready in self._start_processes(math.ceil(_PROCESSES_PER_CORE_WITH_GPU * self.cores)):
                self.wait_for(ready)

    def _start_processes(self, count: int) -> list[FrameJob]:
        """Make at least so many places, and have each make its process ready."""
        with self._changed:
            while len(self._places) < count and not self._is_closed:
                place = _Place(len(self._places))
                thread = threading.Thread(target=self._answer_jobs, args=(place,), name="frame process", daemon=True)
                self._places.append(place)
                self._threads.append(thread)
                thread.start()
        return [self._queue(FrameJob(None, range(number, number + 1))) for number in range(count)]

    def _queue(self, job: FrameJob) -> FrameJob:
        with self._changed:
            if self._is_closed:
                job.reply.set_exception(GraderUnavailable("the grader has been stopped"))
            else:
                self._jobs.append(job)
                self._changed.notify_all()
        return job

    def _answer_jobs(self, place: _Place) -> None:
        """Answer one job after another, in a place's thread. Once the pool is closed, those that are left fail."""
        while True:
            job = self._next_job(place)
            if job is None:
                break
            if not job.reply.set_running_or_notify_cancel():
                continue
            try:
                job.reply.set_result(self._answer(place, job))
            except OSError as error:
                job.reply.set_exception(GraderUnavailable(f"no grading process can start: {describe(error)}"))
            except Exception as error:  # noqa: BLE001 - raised in the thread that waits for the reply
                job.reply.set_exception(error)
            self._answered += 1
        if place.process:
            place.process.end()

    def _next_job(self, place: _Place) -> FrameJob | None:
        """Wait for the most pressing job that this place may take. Return None if the pool is closed and has none."""
        with self._changed:
            while True:
                allowed = [job for job in self._jobs if place.number in job.places]
                if allowed:
                    first = min(allowed, key=lambda job: job.precedence)
                    self._jobs.remove(first)
                    return first
                if self._is_closed:
                    return None
                self._changed.wait()

    def _answer(self, place: _Place, job: FrameJob) -> Reply:
        """Have a frame graded, and refuse it as failed if it is to blame for a crash.

        It is to blame if its own process fails twice, or if the network process fails while it has no other frame.
        A failure of the network process takes every frame in hand with it, so each of those is then tried alone.
        """
        if job.request is None:
            self._ready_process(place)
            return Reply()
        for _ in range(_TRIES):
            with self._turns.together():
                attempt = self._try(place, job.request)
            if attempt.has_network_failed and job.is_wanted:
                with self._turns.alone():
                    attempt = self._try(place, job.request)
                break
            if attempt.reply or not job.is_wanted:
                break
        return attempt.reply or Reply(refusal=Refusal.FAILED)

    def _try(self, place: _Place, request: Request) -> _Attempt:
        process = self._ready_process(place)
        network = place.network
        process.send(request)
        message = process.receive(self._timeout)
        if message:
            return _Attempt(Reply.model_validate_json(message))
        self._require_open()
        with about_exam(request.exam):
            log.warning("the grading process crashed, or took over %g s on one frame", self._timeout)
        self._ready_process(place)
        return _Attempt(None, has_network_failed=place.network is not network)

    def _ready_process(self, place: _Place) -> Child:
        """Return the place's process, started anew if it or the network process has ended. Raises GraderUnavailable."""
        for _ in range(_START_TRIES):
            network = self._running_network()
            if place.process and place.network is network and place.process.is_alive():
                return place.process
            started = self._replace_process(place, network)
            if started:
                return started
        raise self._unavailable("the grading processes die or hang as they start")

    def _replace_process(self, place: _Place, network: NetworkProcess) -> Child | None:
        """Start a new process in a place, and return it once it is ready. Return None if it dies or hangs first.

        It tries the networks before it says that it is ready, so this also finds a network process that hangs.
        """
        if place.process:
            place.process.end()
        place.network = None
        with network.connect() as connection:
            place.process = Child(_FRAME_PROCESS, connection, self._model, log_format=self._log_format)
        self._require_open()
        loaded = network.loaded.result()
        if loaded.fault:
            raise self._unavailable(loaded.fault)

        message = place.process.receive(_START_SECONDS)
        if not message:
            if place.process.has_hung:
                network.end()
            return None
        fault = Reply.model_validate_json(message).fault
        if fault:
            raise self._unavailable(fault)
        place.network = network
        self.version = loaded.version
        self.fault = None
        return place.process

    def _running_network(self) -> NetworkProcess:
        with self._changed:
            self._require_open()
            if self._network and self._network.is_alive():
                return self._network
            if self.fault and time.monotonic() < self._next_load:
                raise GraderUnavailable(self.fault)
            self._network = NetworkProcess(self._model, self._log_format, self._on_batch)
            return self._network

    def _unavailable(self, fault: str) -> GraderUnavailable:
        """Give the model up for a while, and return the error to raise."""
        with self._changed:
            self.fault = fault
            self._next_load = time.monotonic() + _RELOAD_SECONDS
            if self._network:
                self._network.end()
        return GraderUnavailable(fault)

    def _require_open(self) -> None:
        if self._is_closed:
            raise GraderUnavailable("the grader has been stopped")
