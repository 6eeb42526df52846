"""python -m benchmarks.large_ledger: a sweep, a scrape and `rop status` with 100,000 exams, on both databases."""

import hashlib
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from prometheus_client import generate_latest
from sqlalchemy import insert, text

from rop_clinical import Priority
from rop_worker.config.settings import Settings
from rop_worker.ledger import (
    Delivery,
    DeliveryState,
    Exam,
    ExamState,
    Image,
    Ledger,
    Outbox,
    Revision,
    now,
    open_ledger,
)
from rop_worker.ledger.spool import Spool
from rop_worker.ledger.tables import SenderDay
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.status import read_status
from rop_worker.pipeline.runtime.broker import EMBEDDED, Publisher
from rop_worker.pipeline.runtime.sweeper import Sweeper
from tests.support.postgres import Postgres
from tests.support.service import rop

EXAMS, UNDELIVERED, WAITING = 100_000, 1_000, 100
_RESULT = {"format": 1, "padding": "x" * 1000}  # None of the three reads the images table, which has one row an exam.


def fill(ledger: Ledger) -> None:
    rng, moment = random.Random(1), now()
    with ledger.write() as session:
        session.add(Outbox(id="pacs", destination="dicom://PACS@pacs.invalid:104"))
        for sender, at in itertools.product(range(20), (moment - timedelta(days=day) for day in range(365))):
            session.add(SenderDay(day=at.date(), sender=f"C{sender}", frames=900, ungradable=90, last_received_at=at))
    for start in range(1, EXAMS + 1, 5_000):
        rows: dict[type, list[dict[str, object]]] = {Exam: [], Image: [], Revision: [], Delivery: []}
        for n in range(start, start + 5_000):
            exam, at = hashlib.sha256(str(n).encode()).hexdigest()[:32], moment - timedelta(minutes=EXAMS - n)
            waiting, delivered = n > EXAMS - WAITING, n <= EXAMS - WAITING - UNDELIVERED
            priority = rng.choice(list(Priority))
            identity = {"id": exam, "study_uid": f"2.25.{n}", "patient_id": f"P{n // 4}", "issuer": ""}
            progress = (ExamState.WAITING, at, 0, None) if waiting else (ExamState.REPORTED, None, 1, priority)
            rows[Exam].append(
                identity
                | {"visit": at.date(), "taken_at": at, "last_received_at": at, "image_count": 1}
                | dict(zip(("state", "due_at", "revision", "priority"), progress, strict=True))
            )
            own = {"id": n, "exam_id": exam}
            rows[Image].append(
                own | {"sop_instance_uid": f"2.25.{n}.1", "digest": exam, "size": 1, "sender": "C", "received_at": at}
            )
            if waiting:
                continue
            issued = {"number": 1, "created_at": at, "last_image_id": n, "model_version": "1", "priority": priority}
            rows[Revision].append(own | issued | {"result": _RESULT})
            fate = {"state": DeliveryState.DELIVERED if delivered else DeliveryState.PENDING, "due_at": at}
            rows[Delivery] += [{"revision_id": n, "kind": kind, "outbox_id": "pacs"} | fate for kind in ("pdf", "sr")]
        with ledger.write() as session:
            for table, values in rows.items():
                session.connection().execute(insert(table), values)


def show(name: str, work: Callable[[], object], repeats: int = 20) -> None:
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    print(f"  {name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


def measure(folder: Path, url: str | None) -> None:
    spool = Spool(folder)
    spool.prepare()
    with open_ledger(Settings(data_dir=folder, database_url=url), upgrade=True) as ledger:

        def command() -> None:
            rop("status", "--data-dir", folder, env={"ROP_DATABASE_URL": url or ""}).check_returncode()

        print("PostgreSQL" if url else "SQLite")
        show("rop status as a process, empty ledger", command, 3)
        fill(ledger)
        if url:
            with ledger.read() as session:  # As autovacuum would have done, over the years that this stands for.
                session.connection(execution_options={"isolation_level": "AUTOCOMMIT"}).execute(text("VACUUM ANALYZE"))
        metrics = Metrics(ledger, spool)
        assert metrics.registry.get_sample_value("rop_exams", {"state": "waiting", "priority": "none"}) == WAITING
        show("sweep", Sweeper(ledger, Publisher(EMBEDDED), None).sweep)
        show("scrape", lambda: generate_latest(metrics.registry))
        show("rop status, its queries", lambda: read_status(ledger, spool, 20))
        show("rop status as a process", command, 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch) / "sqlite", None)
        with Postgres() as postgres:
            measure(Path(scratch) / "postgresql", postgres.url)
