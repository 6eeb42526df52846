"""`rop` as the harness runs it: with a light grader and, on request, short leases or a deliberate defect."""

import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from io import BytesIO

from harness.fake_grader import FakeGrader, FakeModel

SABOTAGE = "FAULTS_SABOTAGE"
LEASE_SECONDS = "FAULTS_LEASE_SECONDS"
# Files in the data folder. The model does not load while the first exists, and no grading begins while the second does.
BROKEN = "broken"
PAUSED = "paused"


class Unhurried(FakeGrader):
    def grade(self, *arguments):
        time.sleep(0.03)  # So that a kill often finds an image in hand.
        return super().grade(*arguments)


def _allow_pauses() -> None:
    """So that the harness can reach a stored file before a worker does."""
    from rop_worker.pipeline.grade.task import GradeTask

    grade = GradeTask.__call__

    def after_any_pause(task, *arguments, **options):
        while (task.settings.data_dir / PAUSED).exists():
            time.sleep(0.05)
        return grade(task, *arguments, **options)

    GradeTask.__call__ = after_any_pause


def _set_lease(seconds: float) -> None:
    from rop_worker import ledger
    from rop_worker.ledger.work import leases

    leases.LEASE = timedelta(seconds=seconds)
    ledger.LEASE = leases.LEASE


def _answer_before_storing() -> None:
    from rop_worker.intake.objects import Intake

    store = Intake.on_store

    def store_late(intake, received):
        store(intake, received)
        intake.on_close(received.association)  # It has closed by now, and must not hold the exam open.

    Intake.on_store = lambda intake, received: threading.Timer(3, store_late, (intake, received)).start()


def _give_up_on_the_pacs() -> None:
    from dicom_node import Disposition, SendResult
    from rop_worker.pipeline.deliver import channels

    store = channels.store
    channels.store = lambda *a, **k: [SendResult(Disposition.DELIVERED, "") for _ in store(*a, **k)]


def _new_uid_for_each_try() -> None:
    from pydicom import dcmread
    from pydicom.uid import generate_uid

    from rop_worker.pipeline.deliver import channels

    def renamed(path):
        dataset = dcmread(path)
        file = BytesIO()
        dataset.SOPInstanceUID = generate_uid()
        dataset.save_as(file)
        return file.getvalue()

    store = channels.store
    channels.store = lambda to, paths, **k: store(to, [renamed(path) for path in paths], **k)


def _ignore_acknowledgements() -> None:
    from dicom_node import Disposition, SendResult
    from rop_worker.pipeline.deliver.hl7 import Hl7Receiver

    send = Hl7Receiver.send
    Hl7Receiver.send = lambda *arguments: SendResult(Disposition.DELIVERED, send(*arguments).detail)


def _trust_the_spool() -> None:
    from rop_worker.pipeline.grade import task

    task.is_intact = lambda *_: True


SABOTAGES: dict[str, Callable[[], None]] = {
    "early-success": _answer_before_storing,
    "give-up": _give_up_on_the_pacs,
    "no-acks": _ignore_acknowledgements,
    "new-uids": _new_uid_for_each_try,
    "no-checksum": _trust_the_spool,
    "endless-lease": lambda: _set_lease(86_400),
}

if __name__ in ("__main__", "__mp_main__"):  # The second is a child, such as a report process, which takes leases too.
    if os.environ.get(LEASE_SECONDS):
        _set_lease(float(os.environ[LEASE_SECONDS]))
    if os.environ.get(SABOTAGE):
        SABOTAGES[os.environ[SABOTAGE]]()

if __name__ == "__main__":
    from rop_worker.cli import main
    from rop_worker.pipeline.grade import pool

    pool.model_of = lambda settings: FakeModel(Unhurried, settings.data_dir / BROKEN)
    _allow_pauses()
    main()
