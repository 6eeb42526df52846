"""The reading room with 100,000 exams and ten readers, while grading runs. Run `python -m benchmarks.web`.

One `rop serve` with the real model does it all. A camera keeps it grading. Each reader loads the worklist, an exam with
its thumbnails, montages and an original, and pauses between pages. Chromium then times the first image among them.
The unsigned exams and their infants' three earlier visits are copies of one real twelve-image exam, and the other
exams have a short result. The targets are 200 ms at the 95th percentile, a first image in 1 s, and 1,100 MB.
"""

import argparse
import random
import re
import shutil
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright
from sqlalchemy import func, insert, select

from benchmarks.installation import processes, resident_mb
from harness.reading_room import Room, User
from harness.real_exam import twelve_photographs, write_exam
from harness.servers.postgres import Postgres
from harness.service import Service
from harness.tools import free_port, wait_for
from rop_clinical import Priority
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Infant, Ledger, Precedence, Revision, StoredFact, now, open_ledger

EXAMS = 100_000
UNSIGNED = 200
VISITS = 4
READERS = 10
_NOT_DUE: dict[str, Any] = {"due": None, "due_without_readings": None, "owed": [], "turn": None}
_UNTIL_DRAWN = """new MutationObserver(() => {
  const caption = document.querySelector("#now figcaption")?.textContent ?? "";
  if (/preview|\\u00d7/.test(caption)) window.firstImage ??= performance.now();
  if (/\\u00d7/.test(caption)) window.original ??= performance.now();
}).observe(document, {subtree: true, childList: true})"""


def count(ledger: Ledger, table: Any, *wanted: Any) -> int:
    with ledger.read() as session:
        return session.scalars(select(func.count()).select_from(table).where(*wanted)).one()


def fill(ledger: Ledger, data_dir: Path, exams: int) -> list[str]:
    """Copy the one exam that is there, with its facts. Returns the ids of the unsigned copies."""
    with ledger.read() as session:
        one = {}
        for table in (Infant, Exam, Image, Revision, StoredFact):
            one[table] = [dict(row) for row in session.execute(select(table.__table__)).mappings()]
    for fact in one[StoredFact]:
        del fact["id"]
    rng = random.Random(1)
    unsigned = []
    image_id = 10**6
    for start in range(0, exams, 2_000):
        batch: dict[type, list[dict[str, Any]]] = {table: [] for table in one}
        for n in range(start, min(start + 2_000, exams)):
            if n % VISITS == 0:
                infant = f"{rng.getrandbits(128):032x}"
                patient = {"patient_id": f"P{n}"}
                names = {"id": infant, "record_id": infant, "match_id": f"p{n}", "name": f"Family{n}^Baby"}
                batch[Infant].append(one[Infant][0] | patient | names | _NOT_DUE)
                batch[StoredFact] += [fact | {"infant_id": infant} for fact in one[StoredFact] if not fact["exam_id"]]
            exam = f"{rng.getrandbits(128):032x}"
            is_whole = n < UNSIGNED * VISITS
            at = now() - timedelta(minutes=5 * n, weeks=VISITS - 1 - n % VISITS)
            own = {"id": exam, "infant_id": infant, "sent_infant_id": infant, "study_uid": f"2.25.{n}"}
            times: dict[str, Any] = {
                "visit": at.date(),
                "day": at.date(),
                "taken_at": at,
                "last_taken_at": at,
                "last_received_at": at,
            }
            times["unread_since"] = at if is_whole and n % VISITS == VISITS - 1 else None
            state = {"priority": rng.choice(list(Priority)), "awaits_reading": is_whole and n % VISITS == VISITS - 1}
            batch[Exam].append(one[Exam][0] | patient | own | times | state)
            photographs = []
            for image in one[Image][: None if is_whole else 1]:
                image_id += 1
                apart = {"sop_instance_uid": f"2.25.{image_id}", "picture": str(image_id)}
                batch[Image].append(image | apart | {"id": image_id, "exam_id": exam})
                photographs.append(f"{image_id}:{image['labels']['sides']}")
            batch[StoredFact] += _facts_of_copy(one[StoredFact], infant, exam, at, photographs)
            revision = one[Revision][0] | {"id": 10**6 + n, "exam_id": exam, "last_image_id": image_id}
            revision |= {"infant_id": infant, "filed_under": infant, "is_alarm": False}
            short = {"document": None, "result": {"padding": "x" * 1000}}
            batch[Revision].append(revision if is_whole else revision | short)
            if is_whole:
                (data_dir / "exams" / exam).symlink_to(one[Exam][0]["id"])
            if state["awaits_reading"]:
                unsigned.append(exam)
        with ledger.write() as session:
            for table, values in batch.items():
                session.connection().execute(insert(table), values)
    return unsigned


def _facts_of_copy(
    facts: list[dict[str, Any]], infant: str, exam: str, at: datetime, photographs: list[str]
) -> Iterator[dict[str, Any]]:
    taken = at.replace(tzinfo=None).isoformat()
    event = {"exam_id": exam, "taken": taken, "arrived": at.isoformat(), "photographs": photographs}
    for fact in facts:
        if fact["exam_id"]:
            yield fact | {"infant_id": infant, "exam_id": exam, "day": at.date(), "event": fact["event"] | event}


def read(user: User, exams: list[str], pause: float, times: dict[str, list[float]], stop: threading.Event) -> None:
    def get(name: str, path: str) -> str:
        began = time.perf_counter()
        answer = user.get(path).raise_for_status()
        times[name].append(1000 * (time.perf_counter() - began))
        return answer.text if name == "exam page" else ""

    while not stop.wait(random.uniform(0, 2 * pause)):
        get("worklist", "/")
        stop.wait(random.uniform(0, 2 * pause))
        page = get("exam page", f"/exams/{random.choice(exams)}")
        previews = re.findall(r'src="([^"]+/preview)"', page)
        for path in previews:
            get("thumbnail", path)
        get("original", previews[0].removesuffix("/preview"))
        for path in re.findall(r'data-src="([^"]+)"', page):
            get("montage", path)


def look(url: str, user: User, exams: list[str], times: dict[str, list[float]]) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.context.add_cookies([{"name": name, "value": value, "url": url} for name, value in user.cookies.items()])
        page.add_init_script(_UNTIL_DRAWN)
        page.goto(url)
        for exam in exams:
            page.goto(f"{url}/exams/{exam}")
            while not page.evaluate("window.original"):
                page.wait_for_timeout(250)
            times["Chromium: first image"].append(page.evaluate("window.firstImage"))
            times["Chromium: it at full size"].append(page.evaluate("window.original"))
            page.wait_for_timeout(1000)


@dataclass
class Measured:
    milliseconds: dict[str, list[float]]  # By page.
    exams_sent: int
    peak_mb: list[int]  # By process: the service, Python's resource tracker, grading and decoding.


def measure(folder: Path, database_url: str | None, size: int, seconds: float, pause: float) -> Measured:
    settings = Settings(data_dir=folder / "data", database_url=database_url, web_port=free_port())
    service = Service(folder, "--web-port", str(settings.web_port), quiet_seconds=1, database_url=database_url or "")
    with service, open_ledger(settings, upgrade=False) as ledger:
        service.send(*write_exam(twelve_photographs("neo"), folder, acquired_at=datetime.now()).values())
        wait_for(lambda: count(ledger, Exam, Exam.revision > 0, Exam.due_at.is_(None)), 300, "the first report")
        exams = fill(ledger, settings.data_dir, size)
        room = Room(settings, ledger)
        stop = threading.Event()
        users = [room.user(f"reader{number}", "reader") for number in range(READERS)]
        photographs = twelve_photographs("retcam")
        memory = []
        sent = []

        def keep_grading() -> None:
            while not stop.wait(0.5):
                memory.append([round(resident_mb([each])) for each in processes(service)])
                if count(ledger, Image, Image.precedence.in_(Precedence), Image.due_at.is_not(None)) < 12:
                    sent.append(service.send(*write_exam(photographs, folder, acquired_at=datetime.now()).values()))

        times: dict[str, list[float]] = defaultdict(list)
        with ThreadPoolExecutor(READERS + 1) as pool:
            jobs = [pool.submit(keep_grading), *(pool.submit(read, user, exams, pause, times, stop) for user in users)]
            try:
                time.sleep(seconds)
                measured = {name: list(each) for name, each in times.items()}  # Chromium takes these cores too.
                seen: dict[str, list[float]] = defaultdict(list)
                look(room.url, users[0], exams[:10], seen)
            finally:
                stop.set()
            for job in jobs:
                job.result()
    return Measured(measured | seen, len(sent), max(memory, key=sum))


def show(measured: Measured) -> None:
    print(f"{'':28}{'Count':>7}{'Median ms':>11}{'95% ms':>9}")
    for name, each in measured.milliseconds.items():
        slow = statistics.quantiles(each, n=20, method="inclusive")[-1]
        print(f"{name:28}{len(each):7}{statistics.median(each):11.0f}{slow:9.0f}")
    print(f"{measured.exams_sent} exams were sent meanwhile.")
    print(f"Peak resident memory: {sum(measured.peak_mb)} MB; by process, {measured.peak_mb}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--pause", type=float, default=3, help="a reader's mean seconds between pages")
    parser.add_argument("--postgresql", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Postgres() if asked.postgresql else nullcontext() as server:
        show(measure(Path(scratch), server and server.url, EXAMS, asked.seconds, asked.pause))
