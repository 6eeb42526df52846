"""Report processes. Mapping and drawing are work in Python, which only processes can spread over the cores."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing.connection import Connection

from pydantic import BaseModel
from sqlalchemy.exc import OperationalError

from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.ledger.database import connect_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.watchdog import Watchdog, progressed
from rop_worker.monitoring.logs import about_exam
from rop_worker.monitoring.metrics import Issued
from rop_worker.processes.child import Child
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

_START_SECONDS = 120
_PULSE_SECONDS = 1


class _Message(BaseModel):
    """What a report process sends when it is ready, once a second while a task gets on, and at the task's end."""

    is_working: bool = False
    has_worked: bool = False  # The task found something to do.
    issued: list[Issued] = []


class ReportProcess:
    """The `issue` task, run in a child process that is replaced if it crashes or hangs. For one thread at a time."""

    _child: Child
    _is_ready: bool  # The child has said so.

    def __init__(self, settings: Settings, sites: Mapping[str, Site], on_issued: Callable[[Issued], None]) -> None:
        self.outbox_ids: Sequence[str] = ()
        self._fault: str | None = None
        self._settings = settings
        self._sites = sites
        self._on_issued = on_issued
        self._launching = threading.Lock()
        self._is_closed = False
        self._launch()

    def __call__(self, exam_id: str) -> bool:
        """Run the task for an exam, and return whether there was anything to do.

        If the process dies, the exam is taken up again when its lease ends.
        """
        self.wait_until_ready()
        self._child.send((exam_id, list(self.outbox_ids)))
        seconds = self._settings.task_timeout_seconds + _PULSE_SECONDS
        message = self._receive(seconds)
        while message and message.is_working:
            message = self._receive(seconds)
        if message:
            for issued in message.issued:
                self._on_issued(issued)
            return message.has_worked
        if not self._is_closed:
            log.error("a report process crashed, or made no progress for %g s", self._settings.task_timeout_seconds)
        return False

    def wait_until_ready(self) -> None:
        """Replace a process that has died. Raises UserError if the new one does not start."""
        for _ in range(2):  # The first may have been killed as it started.
            if not self._child.is_alive():
                self._launch()
            if not self._is_ready:
                self._child.send((self._settings, self._sites))  # Not as arguments, which a dead child would block.
                self._is_ready = self._receive(_START_SECONDS) is not None
            if self._is_ready:
                return
        self._fault = "the report process dies or hangs as it starts"
        raise UserError(self._fault)

    def fault(self) -> str | None:
        """Return the fault that only a restart can put right, if there is one."""
        return self._fault

    def close(self) -> None:
        """End the process for good."""
        with self._launching:
            self._is_closed = True
            self._child.end()

    def _launch(self) -> None:
        settings = self._settings
        with self._launching:
            if self._is_closed:
                raise UserError("the report process has been stopped")
            self._is_ready = False
            self._child = Child(f"{__name__}:run", log_format=settings.log_format, log_level=settings.log_level)

    def _receive(self, seconds: float) -> _Message | None:
        progressed(seconds)
        message = self._child.receive(seconds)
        progressed()
        if message is None:
            return None
        return _Message.model_validate_json(message)


def run(parent: Connection) -> None:
    """Load the libraries, and then run a task for each exam that is named. This is the process's main function."""
    with loading():  # These bring OpenCV and SciPy, which the parent does without.
        import cv2

        from rop_worker.pipeline.issue.task import IssueTask
        from rop_worker.pipeline.issue.warm_up import warm_up

        cv2.setNumThreads(1)  # The other cores have processes of their own.
        settings, sites = parent.recv()
        with suppress(Exception):  # A real report says what is wrong.
            warm_up(sites[""])
    spool = Spool(settings.data_dir)
    watchdog = Watchdog(settings.task_timeout_seconds)
    runner = ThreadPoolExecutor(1, "issue")

    def issue(exam_id: str, outbox_ids: Sequence[str]) -> _Message:
        issued: list[Issued] = []
        task = IssueTask(settings, ledger, spool, issued.append, sites, outbox_ids)
        has_worked = False
        with watchdog.watch(), about_exam(exam_id):
            try:
                has_worked = task(exam_id)
            except OperationalError as error:
                log.warning("an issue task waits for the ledger (%s)", describe(error))
            except Exception:
                log.exception("an issue task failed")
        return _Message(has_worked=has_worked, issued=issued)

    with connect_ledger(settings, create=False) as ledger:
        _send(parent, _Message())
        while True:
            exam_id, outbox_ids = parent.recv()
            running = runner.submit(issue, exam_id, outbox_ids)
            while not wait([running], _PULSE_SECONDS).done:
                if watchdog.is_hung:
                    os._exit(1)
                _send(parent, _Message(is_working=True))
            _send(parent, running.result())


def _send(parent: Connection, message: _Message) -> None:
    parent.send_bytes(message.model_dump_json().encode())
