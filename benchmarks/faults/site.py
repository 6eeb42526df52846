"""The processes under test, on loopback, each restarted when it dies as a service manager would."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import func, select

from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, Exam, ExamState, Ledger, now, open_ledger
from tests.support.postgres import Postgres
from tests.support.redis import Redis
from tests.support.service import Service

MODES = ("single", "scaled")


@dataclass
class Site:
    listeners: list[Service]
    workers: list[Service]  # On one machine, the same process as the listener.
    postgres: Postgres | None
    redis: Redis | None
    ledger: Ledger

    def unfinished(self) -> int:
        """Exams that await a report, and objects that await delivery."""
        with self.ledger.read() as session:
            exams = select(func.count()).where(Exam.state != ExamState.REPORTED).scalar_subquery()
            objects = select(func.count()).where(Delivery.undelivered()).scalar_subquery()
            return session.scalar(select(exams + objects))

    def is_grading(self) -> bool:
        with self.ledger.read() as session:
            return bool(session.scalar(select(func.count()).where(Exam.leased_until > now())))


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
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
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
        stack.enter_context(_restarting(services))
        looking = Settings(data_dir=folder / "data", database_url=postgres and postgres.url)
        yield Site(receiving, working, postgres, redis, stack.enter_context(open_ledger(looking, upgrade=False)))


@contextmanager
def _restarting(services: Sequence[Service]) -> Iterator[None]:
    done = threading.Event()

    def restart() -> None:
        while not done.wait(1):
            for service in services:
                if service.process.poll() is not None:
                    service.launch()

    thread = threading.Thread(target=restart)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
