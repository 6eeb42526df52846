"""The processes under test, on loopback, each restarted when it dies as a service manager would."""

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import psycopg
from sqlalchemy import func, select

from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.service import Service, rop
from harness.tools import wait_for
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, Exam, ExamState, Image, Infant, Ledger, now, open_ledger
from rop_worker.ledger.facts import owed_in
from rop_worker.ledger.storage.spool import Spool

MODES = ("single", "scaled")


@dataclass
class Site:
    listeners: list[Service]
    workers: list[Service]  # On one machine, the same process as the listener.
    postgres: Postgres | None
    redis: Redis | None
    ledger: Ledger
    data_dir: Path
    _restarts: threading.Lock = field(default_factory=threading.Lock)

    @property
    def services(self) -> list[Service]:
        return list(dict.fromkeys(self.listeners + self.workers))

    def restart_until(self, done: threading.Event) -> None:
        while not done.wait(1):
            with self._restarts:
                for service in self.services:
                    if service.process.poll() is not None:
                        service.launch()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        with self._restarts:
            for service in self.services:
                service.kill()
            yield

    def erase(self) -> None:
        """Lose the data folder and the database."""
        self.ledger.close()
        shutil.rmtree(self.data_dir)
        if self.postgres:
            with psycopg.connect(self.postgres.url) as connection:
                connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def rop(self, *arguments: object) -> None:
        result = rop(*arguments, "--data-dir", self.data_dir, env=self.listeners[0].env)
        if result.returncode:
            raise RuntimeError(result.stderr)

    def file_of(self, sop_instance_uid: str) -> Path:
        def stored() -> Image | None:
            with self.ledger.read() as session:
                return session.scalar(select(Image).where(Image.sop_instance_uid == sop_instance_uid))

        image = wait_for(stored, what="an acknowledged image to be in the ledger")
        return Spool(self.data_dir).image(image.exam_id, image.digest)

    def unreported(self) -> int:
        with self.ledger.read() as session:
            return session.scalar(select(func.count()).where(Exam.state != ExamState.REPORTED))

    def unfinished(self) -> int:
        """Exams that await a report, and objects that await delivery."""
        with self.ledger.read() as session:
            exams = select(func.count()).where(Exam.state != ExamState.REPORTED).scalar_subquery()
            objects = select(func.count()).where(Delivery.undelivered()).scalar_subquery()
            return session.scalar(select(exams + objects))

    def duties(self) -> dict[str, str]:
        """What each patient is owed, in days from its latest exam, so that runs on different days compare."""
        with self.ledger.read() as session:
            infants = session.scalars(select(Infant)).all()
        found = {}
        for infant in infants:
            since = infant.last_exam or date.min
            owed = [f"{duty.text} in {(duty.by - since).days} days" for duty in owed_in(infant.owed)]
            found[infant.patient_id] = ", ".join(owed) or str(infant.closure)
        return found

    def is_grading(self) -> bool:
        with self.ledger.read() as session:
            return bool(session.scalar(select(func.count()).where(Image.leased_until > now())))


@contextmanager
def running(
    mode: str,
    folder: Path,
    *,
    roles: Sequence[str],
    listeners: int = 2,
    module: str = "benchmarks.faults.launcher",
    env: Mapping[str, str],
    **settings: object,
) -> Iterator[Site]:
    with ExitStack() as stack:
        postgres = redis = None
        if mode == "single":
            receiving = working = [Service(folder, **settings)]
        else:
            postgres = stack.enter_context(Postgres())
            redis = stack.enter_context(Redis())
            service = partial(Service, folder, database_url=postgres.url, broker_url=redis.url, **settings)
            receiving = [service(command="listener") for _ in range(listeners)]
            working = [service("--role", role, command="worker") for role in roles]
        services = list(dict.fromkeys(receiving + working))
        for each in services:  # All at once, so they race to create the ledger.
            each.module = module
            each.env |= env
            each.launch()
            stack.callback(each.kill)
        for each in services:
            each.wait_until_ready()
        looking = Settings(data_dir=folder / "data", database_url=postgres and postgres.url)
        ledger = stack.enter_context(open_ledger(looking, upgrade=False))
        site = Site(receiving, working, postgres, redis, ledger, looking.data_dir)
        done = threading.Event()
        stack.enter_context(ThreadPoolExecutor(1)).submit(site.restart_until, done)
        stack.callback(done.set)
        yield site
