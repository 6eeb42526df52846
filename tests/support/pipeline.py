"""The pipeline's parts in the test's own process, driven one step at a time."""

import copy
import itertools
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta
from io import BytesIO

import pytest
from pydicom.uid import RLELossless
from pypdf import PdfReader
from sqlalchemy import select, update

from dicom_node import Association, Received, ophthalmic_photograph
from harness.fake_grader import Shows, picture
from rop_worker.config.destinations import Destination
from rop_worker.config.site import Site
from rop_worker.intake.objects import Intake
from rop_worker.ledger import Delivery, DeliveryState, Exam, Image, now, open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.outboxes import open_outboxes
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.status import read_status
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.pipeline.deliver.task import DeliverTask
from rop_worker.pipeline.grade.task import GradeTask
from rop_worker.pipeline.issue.task import IssueTask
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.pipeline.runtime.sweeper import Sweeper

_seeds = itertools.count()
one_database = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)  # For a test that adds no query.


def photograph(side="R", shows=Shows.NORMAL, **fields):
    usual = {
        "patient_id": "SECRET-42",
        "patient_name": "Secret^Infant",
        "study_uid": "2.25.1",
        "acquired_at": datetime(2026, 2, 19, 9, 30),
    }
    return ophthalmic_photograph(picture(shows, next(_seeds)), laterality=side, **(usual | fields))


def healthy(**fields):
    return [photograph(side, **fields) for side in "RRRLLL"]


def refusals(exam):
    return sorted(image["refusal"] or "" for eye in exam["result"]["eyes"] for image in eye["images"])


def changed(dataset, **attributes):
    """The same object, as a PACS sends it after an edit."""
    edited = copy.deepcopy(dataset)
    for keyword, value in attributes.items():
        setattr(edited, keyword, value)
    return edited


def transcoded(dataset, syntax=RLELossless):
    edited = copy.deepcopy(dataset)
    edited.compress(syntax, generate_instance_uid=False)
    return edited


def pdf_text(exam):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(exam["report"]).pages).split())


def encoded(dataset):
    file = BytesIO()
    dataset.save_as(file)
    return file.getvalue()


def association(name="only"):
    """A name in capitals is also the caller's title."""
    return Association(name, name if name.isupper() else "CAMERA", "ROP", "127.0.0.1", 1)


class Pipeline:
    def __init__(self, settings, ledger, pool):
        self.settings, self.ledger, self.pool = settings, ledger, pool
        self.spool = Spool(settings.data_dir)
        self.metrics = Metrics(settings, ledger, self.spool)
        self.intake = Intake(settings, ledger, self.spool, self.metrics)
        self.outboxes, self.units = {}, ("", *settings.units)

    def send_to(self, *urls):
        self.settings = self.settings.model_copy(update={"send_to": urls})
        by_unit = {name: [*map(Destination.parse, self.settings.of_unit(name).send_to)] for name in self.units}
        self.outboxes = open_outboxes(self.ledger, by_unit)

    def receive(self, *datasets, close=True, caller="only"):
        for dataset in datasets:
            data = dataset if isinstance(dataset, bytes) else encoded(dataset)
            uids = ("", "") if isinstance(dataset, bytes) else (dataset.SOPClassUID, dataset.SOPInstanceUID)
            self.intake.on_store(Received(association(caller), *uids, "", data))
        if close:
            self.intake.on_close(association(caller))

    def due(self, queue=Queue.ISSUE):
        """The ids that a sweep publishes."""
        published = []

        class Recorder:
            def is_empty(self, _queue):
                return True

            def publish(self, to, row_id):
                published.extend([row_id] * (to is queue))

        Sweeper(self.ledger, Recorder(), self.outboxes).sweep()
        return published

    def grader(self):
        return GradeTask(self.settings, self.ledger, self.spool, self.pool, self.metrics, threading.Event())

    def grade_images(self):
        while due := self.due(Queue.GRADE):
            assert self.grader()(due[0])

    def issue(self, *exam_ids):
        site = {name: Site.from_settings(self.settings.of_unit(name)) for name in self.units}
        task = IssueTask(self.settings, self.ledger, self.spool, self.metrics.count_report, site, list(self.outboxes))
        for exam_id in exam_ids or self.due():
            task(exam_id)

    def grade(self, *exam_ids):
        """Grade every image that is due, and report each exam that is then ready."""
        self.grade_images()
        self.issue(*exam_ids)

    def settle(self):
        """Grade and report until nothing is due, since one report can make another due."""
        for _ in range(10):
            self.grade()
            if not self.due():
                return
        raise AssertionError("reports keep falling due")

    def deliver(self):
        channels = {key: open_channel(route, self.settings) for key, route in self.outboxes.items()}
        task = DeliverTask(self.settings, self.ledger, self.spool, self.metrics, channels, threading.Event())
        for outbox_id in self.due(Queue.DELIVER):
            task(outbox_id)

    def skip_waits(self):
        past = now() - timedelta(seconds=1)
        with self.ledger.write() as session:
            session.execute(update(Exam).where(Exam.due_at.is_not(None)).values(due_at=past))
            session.execute(update(Image).where(Image.due_at.is_not(None)).values(due_at=past))
            session.execute(update(Delivery).values(due_at=past))

    def deliver_unseen(self, days_ago=0):
        """Mark everything as delivered, with no PACS, and move the whole past back."""
        then = now() - timedelta(days=days_ago)
        with self.ledger.write() as session:
            session.execute(update(Delivery).values(state=DeliveryState.DELIVERED, delivered_at=then))
            session.execute(update(Exam).values(last_received_at=then))

    def rows(self, table):
        with self.ledger.read() as session:
            return session.scalars(select(table)).all()

    def exams(self):
        return read_status(self.ledger, self.spool, 100)["exams"]

    def exam(self, patient_id=None):
        (only,) = (exam for exam in self.exams() if patient_id in (None, exam["patient_id"]))
        return only

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(name, labels)


@contextmanager
def open_pipeline(settings, pool=None):
    Spool(settings.data_dir).prepare()
    with open_ledger(settings, upgrade=True) as ledger:
        yield Pipeline(settings, ledger, pool)
