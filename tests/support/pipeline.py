"""The pipeline's parts in the test's own process, driven one step at a time."""

import itertools
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta
from io import BytesIO

from sqlalchemy import select, update

from dicom_node import Association, Destination, Received, ophthalmic_photograph
from rop_worker.pipeline.broker import Queue
from rop_worker.pipeline.deliver import DeliverTask, open_outboxes
from rop_worker.pipeline.grade import GradeTask
from rop_worker.pipeline.intake import Intake
from rop_worker.pipeline.ledger import Delivery, Exam, now, open_ledger
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.status import read_status
from rop_worker.pipeline.sweeper import Sweeper
from tests.support.fake_grader import Shows, picture

_seeds = itertools.count()


def photograph(side="R", shows=Shows.NORMAL, **fields):
    usual = {
        "patient_id": "SECRET-42",
        "patient_name": "Secret^Infant",
        "study_uid": "2.25.1",
        "acquired_at": datetime(2026, 2, 19, 9, 30),
    }
    return ophthalmic_photograph(picture(shows, next(_seeds)), laterality=side, **(usual | fields))


def encoded(dataset):
    file = BytesIO()
    dataset.save_as(file)
    return file.getvalue()


def association(name="only"):
    return Association(name, "CAMERA", "ROP", "127.0.0.1", 1)


class Pipeline:
    def __init__(self, settings, ledger, supervisor):
        self.settings, self.ledger, self.supervisor = settings, ledger, supervisor
        self.spool = Spool(settings.data_dir)
        self.metrics = Metrics(ledger, self.spool)
        self.intake = Intake(settings, ledger, self.spool, self.metrics)
        self.outboxes = {}

    def send_to(self, *urls):
        self.outboxes = open_outboxes(self.ledger, [Destination.parse(url) for url in urls])

    def receive(self, *datasets, close=True, caller="only"):
        for dataset in datasets:
            data = dataset if isinstance(dataset, bytes) else encoded(dataset)
            self.intake.on_store(Received(association(caller), "", "", "", data))
        if close:
            self.intake.on_close(association(caller))

    def due(self, queue=Queue.GRADE):
        """The ids that a sweep publishes."""
        published = []

        class Recorder:
            def is_empty(self, _queue):
                return True

            def publish(self, to, row_id):
                published.extend([row_id] * (to is queue))

        Sweeper(self.ledger, Recorder(), self.outboxes).sweep()
        return published

    def grade(self, *exam_ids):
        task = GradeTask(self.settings, self.ledger, self.spool, self.supervisor, self.metrics, list(self.outboxes))
        for exam_id in exam_ids or self.due():
            task(exam_id)

    def deliver(self):
        task = DeliverTask(self.settings, self.ledger, self.spool, self.metrics, self.outboxes, threading.Event())
        for outbox_id in self.due(Queue.DELIVER):
            task(outbox_id)

    def skip_waits(self):
        past = now() - timedelta(seconds=1)
        with self.ledger.write() as session:
            session.execute(update(Exam).where(Exam.due_at.is_not(None)).values(due_at=past))
            session.execute(update(Delivery).values(due_at=past))

    def rows(self, table):
        with self.ledger.read() as session:
            return session.scalars(select(table)).all()

    def exams(self):
        return read_status(self.ledger, self.spool, 100)["exams"]

    def exam(self):
        (only,) = self.exams()
        return only

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)


@contextmanager
def open_pipeline(settings, supervisor=None):
    Spool(settings.data_dir).prepare()
    with open_ledger(settings, upgrade=True) as ledger:
        yield Pipeline(settings, ledger, supervisor)
