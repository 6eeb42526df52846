"""`rop serve` as a subprocess, on free loopback ports and a data folder of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from dicom_node import DicomNode
from rop_worker.config.settings import Settings
from rop_worker.ledger import open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.status import read_status
from rop_worker.text.errors import UserError

_HOST = "127.0.0.1"
_QUIET_SECONDS = 1
_POLL_SECONDS = 0.2
_START_SECONDS = 330  # Longer than the service gives its model to load, so that its own message comes first.
_STOP_SECONDS = 5
# Any other setting is dropped: on a configured machine it could name the real ledger or PACS.
_INHERITED = ("ROP_DEVICE", "ROP_THREADS")
_OWN_SETTINGS = {
    "ROP_MIN_FREE_MEGABYTES": "0",  # A temporary folder may be small.
    "ROP_LETTER_PHONE": "+44 20 7946 0000",  # Ofcom reserves 020 7946 0xxx for fiction.
    "ROP_LETTER_PLACE": "Demo eye clinic",
}


class Service:
    """The demo's service, for the length of a `with` block. Any wait raises UserError if it stops or gives up."""

    def __init__(self, scratch: Path, pacs: DicomNode, *, with_pages: bool = False) -> None:
        self._data_dir = scratch / "data"
        self._log = scratch / "serve.log"
        self._pacs = pacs
        with ExitStack() as held:
            ports = [held.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(3)]
        dicom_port, self._http_port, web_port = ports
        self._pages = {"web-port": web_port} if with_pages else {}
        self.address = DicomNode("ROP", _HOST, dicom_port)
        self.web_url = f"http://{_HOST}:{web_port}"
        self.settings = Settings.model_construct(data_dir=self._data_dir, min_free_megabytes=0)

    def __enter__(self) -> Self:
        options = {
            "data-dir": self._data_dir,
            "port": self.address.port,
            "http-port": self._http_port,
            "send-to": self._pacs,
            "quiet-seconds": _QUIET_SECONDS,
            **self._pages,
        }
        inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith("ROP_") or k in _INHERITED}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rop_worker", "serve", *(f"--{k}={v}" for k, v in options.items())],
                env=inherited | _OWN_SETTINGS,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()

    def wait_until_ready(self) -> None:
        """Return once /readyz says that an exam can be sent."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            fault = self._unreadiness()
            if not fault:
                return
            if time.monotonic() > deadline:
                raise UserError(f"the service did not become ready: {fault}")
            self._pause()

    def wait_for_reports(self, limit: int) -> list[dict[str, Any]]:
        """The exams that have images, as `rop status --json` gives them, once the PACS has every report."""
        with open_ledger(self.settings, upgrade=False) as ledger:
            while True:
                exams = read_status(ledger, Spool(self._data_dir), limit)["exams"]
                exams = [exam for exam in exams if exam["images"]]
                if all(exam["state"] == "delivered" for exam in exams):
                    return exams
                for exam in exams:
                    if exam["state"] == "failed":
                        raise UserError(f"the exam could not be reported: {exam['error']}")
                    for delivery in exam["deliveries"]:
                        if delivery["error"]:
                            raise UserError(f"the report did not reach the PACS: {delivery['error']}")
                self._pause()

    def wait_until_interrupted(self) -> None:
        """Return at Ctrl+C."""
        with suppress(KeyboardInterrupt):
            while True:
                self._pause()

    def _unreadiness(self) -> str | None:
        try:
            with closing(HTTPConnection(_HOST, self._http_port, timeout=10)) as connection:
                connection.request("GET", "/readyz")
                response = connection.getresponse()
                return None if response.status == HTTPStatus.OK else response.read().decode()
        except OSError:
            return "it does not answer"

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        status = self._process.poll()
        if status is None:
            return
        lines = self._log.read_text(errors="replace").splitlines()
        cause = f"exit status {status}"
        if lines and status > 0:
            cause = lines[-1].removeprefix("rop: ")
        raise UserError(f"the service stopped: {cause}")
