"""python -m benchmarks.outbox: choosing the next delivery with 1,000 and 50,000 waiting, on both databases."""

import statistics
import tempfile
import threading
import time
from pathlib import Path

from sqlalchemy import text, update

from benchmarks.large_ledger import EXAMS, WAITING, fill
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, DeliveryState, Lease, Outbox, leased, open_ledger
from rop_worker.ledger.queries import outbox_is_due
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.deliver.task import DeliverTask
from tests.support.postgres import Postgres


def measure(folder: Path, url: str | None) -> None:
    settings, spool = Settings(data_dir=folder, database_url=url), Spool(folder)
    spool.prepare()
    with open_ledger(settings, upgrade=True) as ledger:
        fill(ledger)
        task = DeliverTask(settings, ledger, spool, Metrics(ledger, spool), {}, threading.Event())
        for objects in (1_000, 50_000):
            latest = Delivery.revision_id > EXAMS - WAITING - objects // 2
            with ledger.write() as session:
                session.execute(update(Delivery).where(Delivery.undelivered()).values(state=DeliveryState.DELIVERED))
                waiting = {"state": DeliveryState.PENDING, "turn": Delivery.revision_id % 4}
                session.connection().execute(update(Delivery).where(latest).values(waiting))
            if url:
                with ledger.read() as session:  # As autovacuum would.
                    connection = session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
                    connection.execute(text("VACUUM ANALYZE"))
            lease, times = Lease(ledger, Outbox, ["pacs"]), []
            with leased(lease, outbox_is_due()):
                for _ in range(100):
                    began = time.perf_counter(), time.process_time()
                    assert task.begin(lease, "pacs")
                    times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
            wall, cpu = (1000 * statistics.median(each) for each in zip(*times, strict=True))
            print(f"{'PostgreSQL' if url else 'SQLite'}, {objects:,} waiting: {wall:.1f} ms, our CPU {cpu:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch) / "sqlite", None)
        with Postgres() as postgres:
            measure(Path(scratch) / "postgresql", postgres.url)
