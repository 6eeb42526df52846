"""One run of the harness. The seed fixes the exams and the order of the faults; the scheduler decides the rest."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.faults import launcher, reconcile
from benchmarks.faults.camera import Exam, make_exam, send
from benchmarks.faults.pacs import Mood, Pacs
from benchmarks.faults.site import Site, running
from tests.support.postgres import Postgres
from tests.support.redis import Redis

_QUIET_SECONDS = 1


@dataclass(frozen=True)
class Plan:
    exams: int
    rounds: int  # Each kind of fault happens this many times.
    roles: tuple[str, ...]
    gap_seconds: float  # The mean, between exams.
    outage_seconds: float  # The longest.
    settle_seconds: float  # With no progress for this long after the last fault, what is left is stuck.
    lease_seconds: float | None = None  # None leaves the product's own.
    max_retry_seconds: float = 30


FULL = Plan(200, rounds=4, roles=("both", "grade", "deliver"), gap_seconds=1, outage_seconds=8, settle_seconds=120)
SHORT = Plan(
    10, 1, ("both",), gap_seconds=0.3, outage_seconds=1, settle_seconds=30, lease_seconds=3, max_retry_seconds=1
)


@dataclass(frozen=True)
class Verdict:
    seconds: float
    images: int
    revisions: int
    repeats: int  # Objects that the PACS got again, unchanged.
    faults: Counter[str]
    lost: list[str]
    doubled: list[str]
    stuck: int

    @property
    def kept(self) -> bool:
        return not (self.lost or self.doubled or self.stuck)


def run(mode: str, plan: Plan, seed: int, folder: Path, sabotage: str | None = None) -> Verdict:
    began = time.monotonic()
    rng = random.Random(seed)
    exams = [make_exam(number, rng) for number in range(plan.exams)]
    env = {launcher.SABOTAGE: sabotage or "", launcher.LEASE_SECONDS: str(plan.lease_seconds or "")}
    settings = {"quiet_seconds": _QUIET_SECONDS, "max_retry_seconds": plan.max_retry_seconds}
    with Pacs() as pacs, running(mode, folder, roles=plan.roles, env=env, send_to=pacs.url, **settings) as site:
        faults = _Faults(site, pacs, plan, random.Random(rng.random()))
        _send_all(exams, site, faults, plan, rng)
        stuck = _settle(site, plan.settle_seconds)
    return Verdict(
        seconds=time.monotonic() - began,
        images=sum(len(exam.acknowledged) for exam in exams),
        revisions=len({(each.patient, each.revision) for each in pacs.held}),
        repeats=len(pacs.held) - len(set(pacs.held)),
        faults=Counter(faults.names),
        lost=reconcile.lost(exams, pacs.held),
        doubled=reconcile.doubled(pacs.held),
        stuck=stuck,
    )


class _Faults:
    def __init__(self, site: Site, pacs: Pacs, plan: Plan, rng: random.Random) -> None:
        self._site, self._pacs, self._plan, self._rng = site, pacs, plan, rng
        self._kinds: dict[str, Callable[[], None]] = {
            f"PACS {mood}": partial(self._upset_pacs, mood) for mood in ("gone", "stalling", "refusing", "hanging up")
        }
        self._kinds["listener killed"] = lambda: rng.choice(site.listeners).kill()
        self._kinds["worker killed"] = self._kill_worker
        if site.postgres and site.redis:
            self._kinds["PostgreSQL killed"] = partial(self._kill_server, site.postgres)
            self._kinds["Redis killed and wiped"] = partial(self._kill_server, site.redis)
        self.names = [name for _ in range(plan.rounds) for name in rng.sample(list(self._kinds), len(self._kinds))]

    def cause(self, name: str) -> None:
        time.sleep(self._rng.uniform(0, self._plan.gap_seconds))
        self._kinds[name]()

    def _outage(self) -> None:
        time.sleep(self._rng.uniform(0.3, 1) * self._plan.outage_seconds)

    def _upset_pacs(self, mood: Mood) -> None:
        self._pacs.become(mood)
        if mood != "gone":  # A fault that no report meets proves nothing.
            self._pacs.met_fault.wait(10)
        self._outage()
        self._pacs.become("well")

    def _kill_worker(self) -> None:
        deadline = time.monotonic() + 10
        while not self._site.is_grading() and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(self._rng.uniform(0, 0.2))
        self._rng.choice(self._site.workers).kill()

    def _kill_server(self, server: Postgres | Redis) -> None:
        server.kill()
        self._outage()
        server.start()


def _send_all(exams: list[Exam], site: Site, faults: _Faults, plan: Plan, rng: random.Random) -> None:
    """The faults are spread evenly over the exams, and the camera never gets more than one fault ahead."""
    ports = [listener.port for listener in site.listeners]
    schedule = {1 + i * (len(exams) - 1) // len(faults.names): name for i, name in enumerate(faults.names)}
    late: list[Exam] = []

    def send_late() -> None:
        while late:
            exam = late.pop(0)
            send(exam, exam.images[-2:], ports)  # One that it has sent before, and one that it has not.

    with ThreadPoolExecutor(1) as chaos:
        fault = chaos.submit(time.sleep, 0)
        for number, exam in enumerate(exams):
            if number in schedule:
                fault.result()
                send_late()
                fault = chaos.submit(faults.cause, schedule[number])
            images = exam.images
            if rng.random() < 0.15:
                images = images[:-1]
                late.append(exam)
            for part in (images[:1], images[1:]):  # In two associations, often to two listeners.
                send(exam, part, rng.sample(ports, len(ports)))
            time.sleep(rng.uniform(0, 2 * plan.gap_seconds))
        fault.result()
    send_late()


def _settle(site: Site, seconds: float) -> int:
    """Wait for the work to end, and return how much of it never does."""
    left, changed = site.unfinished(), time.monotonic()
    while left and time.monotonic() - changed < seconds:
        time.sleep(0.25)
        if (now_left := site.unfinished()) != left:
            left, changed = now_left, time.monotonic()
    return left
