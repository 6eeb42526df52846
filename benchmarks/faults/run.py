"""One run of the harness. The seed fixes the exams and the order of the faults; the scheduler decides the rest."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults import launcher, reconcile
from benchmarks.faults.camera import Camera, Exam, make_exams
from benchmarks.faults.ehr import Ehr
from benchmarks.faults.faults import Faults
from benchmarks.faults.pacs import Held, Pacs
from benchmarks.faults.site import Site, running


@dataclass(frozen=True)
class Plan:
    exams: int
    rounds: int  # Each kind of fault happens this many times.
    backlog: int  # Old studies in each round, beside the exams.
    roles: tuple[str, ...]
    gap_seconds: float  # The mean, between exams.
    outage_seconds: float
    settle_seconds: float  # With no progress for this long after the last fault, what is left is stuck.
    lease_seconds: float | None = None  # None leaves the product's own.
    max_retry_seconds: float = 30


FULL = Plan(1000, 2, 40, ("both", "grade", "deliver"), gap_seconds=0.1, outage_seconds=5, settle_seconds=120)
SHORT = Plan(
    20, 1, 3, ("both",), gap_seconds=0.05, outage_seconds=0.7, settle_seconds=40, lease_seconds=3, max_retry_seconds=1
)


@dataclass(frozen=True)
class Results:
    """What a run ends with, which faults must not change."""

    priorities: dict[str, str]  # Each study's last, as the PACS holds it.
    duties: dict[str, str]  # Each patient's, as the ledger holds them.

    def differences(self, undisturbed: "Results") -> list[str]:
        """Describe each priority and each patient's duties that the run without faults did not end with."""
        priorities = reconcile.changed(undisturbed.priorities, self.priorities)
        return priorities + reconcile.changed(undisturbed.duties, self.duties)


@dataclass(frozen=True)
class Verdict:
    """The figures of a run with faults, and whatever broke the promise."""

    seconds: float
    images: int
    revisions: int
    repeats: int  # Objects and messages that came again, unchanged.
    slowest_answer: float  # To a C-STORE, in seconds.
    faults: Counter[str]
    results: Results
    lost: list[str]
    doubled: list[str]
    stuck: int


def run_undisturbed(plan: Plan, seed: int, folder: Path) -> Results:
    """Send the same exams whole, in order and with no fault."""
    live, old = _exams(plan, seed)
    with _site("single", plan, folder) as (site, pacs, _, camera):
        for exam in live + old:
            camera.send(exam.images)
        stuck = _settle(site, plan.settle_seconds)
        duties = site.duties()
    faults = reconcile.lost(live + old, pacs.held) or stuck
    if faults:
        raise RuntimeError(f"the run without faults left exams unreported ({faults}); its logs are in {folder}")
    return Results(reconcile.priorities(pacs.held), duties)


def run(mode: str, plan: Plan, seed: int, folder: Path, sabotage: str | None = None) -> Verdict:
    """Send the exams while the faults happen, and compare what the PACS and the EHR then hold with what they should."""
    began = time.monotonic()
    rng = random.Random(seed)
    live, old = _exams(plan, seed)
    backlogs = [old[start : start + plan.backlog] for start in range(0, len(old), plan.backlog)]
    with _site(mode, plan, folder, sabotage) as (site, pacs, ehr, camera):
        faults = Faults(site, pacs, ehr, camera, backlogs, plan.outage_seconds, random.Random(rng.random()))
        names = []
        for _ in range(plan.rounds):
            names += rng.sample(list(faults.kinds), len(faults.kinds))
        _send_all(live, camera, faults, names, plan.gap_seconds, rng)
        stuck = _settle(site, plan.settle_seconds)
        duties = site.duties()
    return Verdict(
        seconds=time.monotonic() - began,
        images=len({image.SOPInstanceUID for _, image in camera.acknowledged}),
        revisions=len({each.uid for each in pacs.held if each.modality == "SR"}),
        repeats=_repeats(pacs.held) + _repeats(ehr.held),
        slowest_answer=camera.slowest_answer,
        faults=Counter(names),
        results=Results(reconcile.priorities(pacs.held), duties),
        lost=reconcile.lost(live + old, pacs.held) + reconcile.untold(pacs.held, ehr.held),
        doubled=reconcile.doubled(pacs.held + ehr.held),
        stuck=stuck,
    )


def _repeats(held: Sequence[Held]) -> int:
    return len(held) - len({each.uid for each in held})


def _exams(plan: Plan, seed: int) -> tuple[list[Exam], list[Exam]]:
    rng = random.Random(seed)
    return make_exams(plan.exams, rng), make_exams(plan.rounds * plan.backlog, rng, old=True)


@contextmanager
def _site(mode: str, plan: Plan, folder: Path, sabotage: str | None = None) -> Iterator[tuple[Site, Pacs, Ehr, Camera]]:
    env = {launcher.SABOTAGE: sabotage or "", launcher.LEASE_SECONDS: str(plan.lease_seconds or "")}
    # With one view an eye enough, most exams are routine, and any image that goes ungraded changes that.
    settings = {"quiet_seconds": 1, "min_views": 1, "max_retry_seconds": plan.max_retry_seconds}
    with (
        Pacs() as pacs,
        Ehr() as ehr,
        running(mode, folder, roles=plan.roles, env=env, send_to=f"{pacs.url},{ehr.url}", **settings) as site,
    ):
        yield site, pacs, ehr, Camera([listener.port for listener in site.listeners])


def _send_all(
    exams: Sequence[Exam], camera: Camera, faults: Faults, names: Sequence[str], gap_seconds: float, rng: random.Random
) -> None:
    """The faults are spread evenly over the exams, and the camera never gets more than one fault ahead."""
    schedule = {i * len(exams) // len(names): name for i, name in enumerate(names)}
    late: list[Exam] = []

    def send_late() -> None:
        while late:
            camera.send(late.pop(0).images[-2:])  # One that it has sent before, and one that it has not.

    with ThreadPoolExecutor(1) as chaos:
        fault = chaos.submit(time.sleep, 0)
        for number, exam in enumerate(exams):
            if number in schedule:
                fault.result()
                send_late()
                fault = chaos.submit(faults.kinds[schedule[number]], exam)
                continue
            images = exam.images
            if rng.random() < 0.15:
                images = images[:-1]
                late.append(exam)
            for part in filter(None, (images[:1], images[1:])):  # In two associations.
                camera.send(part)
            time.sleep(rng.uniform(0, 2 * gap_seconds))
        fault.result()
    send_late()


def _settle(site: Site, seconds: float) -> int:
    """Wait for the work to end, and return how much of it never does."""
    left = site.unfinished()
    changed = time.monotonic()
    while left and time.monotonic() - changed < seconds:
        time.sleep(0.25)
        now_left = site.unfinished()
        if now_left != left:
            left = now_left
            changed = time.monotonic()
    return left
