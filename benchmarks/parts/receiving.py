"""Images a second over one association, against Orthanc. The listener has its spool and ledger, and nothing grades.

The time is storescu's, from its start to its exit. Set TMPDIR to choose the disk.
"""

import multiprocessing
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.installation import Pacs
from benchmarks.table import LARGE, OTHER, POSTGRESQL, SMALL, Table, seconds
from dicom_node import Listener
from harness.real_exam import twelve_photographs, write_exam
from harness.servers.postgres import Postgres
from harness.tools import free_port, is_listening, run, wait_for
from rop_worker.config.settings import Settings
from rop_worker.intake.objects import Intake
from rop_worker.ledger import open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.metrics import Metrics

# DCMTK, which Orthanc is built on, leaves Nagle's algorithm on unless told otherwise, and asks for PDUs of 16 KiB.
_SETUPS = {"defaults": ({}, 16_384), "both tuned": ({"TCP_NODELAY": "1"}, 131_072)}


def measure(table: Table, folder: Path) -> None:
    with Postgres() as postgres, _listener(folder, None) as ours, _listener(folder, postgres.url) as on_postgresql:
        for setup, (variables, pdu) in _SETUPS.items():
            with patch.dict(os.environ, variables), Pacs(folder, MaximumPduLength=pdu) as orthanc:
                for size in ((640, 480), (1600, 1200)):
                    exam = [(side, np.asarray(Image.fromarray(rgb).resize(size))) for side, rgb in twelve_photographs()]
                    rate = partial(_images_a_second, folder, exam)
                    for port in (ours, on_postgresql, orthanc.port):  # To warm up.
                        _images_a_second(folder, exam[:2], (port, 1))
                    what = f"Receiving {size[0]}x{size[1]} against Orthanc, {setup}"
                    few = table.size(2, 1)
                    many = table.size(20, 1)
                    inputs = {SMALL: (ours, few), OTHER: (orthanc.port, few)}
                    if variables and size == (640, 480):
                        inputs |= {LARGE: (ours, many), POSTGRESQL: (on_postgresql, many)}
                    sizes = "24; 240" if LARGE in inputs else "24"
                    table.row(f"{what} ({sizes} images)", rate, inputs, "images/s", runs=3 if variables else 2)


def _images_a_second(folder: Path, exam: list, receiver: tuple[int, int]) -> float:
    (port, exams) = receiver
    scratch = tempfile.mkdtemp(dir=folder)
    files = []
    for _ in range(exams):
        files += write_exam(exam, Path(tempfile.mkdtemp(dir=scratch))).values()
    os.sync()  # Nobody pays for what another left unwritten.
    taken = seconds(lambda: run("storescu", "-R", "127.0.0.1", port, *files))
    shutil.rmtree(scratch)
    return len(files) / taken


@contextmanager
def _listener(folder: Path, database_url: str | None) -> Iterator[int]:
    settings = Settings(data_dir=tempfile.mkdtemp(dir=folder), database_url=database_url, port=free_port())
    process = multiprocessing.get_context("spawn").Process(target=_listen, args=(settings,))
    with ExitStack() as stack:
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        wait_for(lambda: is_listening(settings.port), 60, "the listener to start")
        yield settings.port


def _listen(settings: Settings) -> None:
    spool = Spool(settings.data_dir)
    spool.prepare()
    with open_ledger(settings, upgrade=True) as ledger:
        intake = Intake(settings, ledger, spool, Metrics(settings, ledger, spool))
        handlers = {"on_begin": intake.on_begin, "on_loss": intake.on_loss, "on_close": intake.on_close}
        with Listener(intake.on_store, scratch_folder=spool.drafts, port=settings.port, **handlers):
            intake.keep_up_until(threading.Event())
