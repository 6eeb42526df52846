"""Pages, API routes, commands and the service's own queries, on ledgers of 10,000 and 100,000 exams.

There is an infant for every four exams. A tenth of the infants are due.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sqlalchemy import delete, insert, literal, select, text, update

from benchmarks.installation import command_on, new_visit, service_in, started
from benchmarks.table import LARGE, POSTGRESQL, SMALL, Table, seconds
from benchmarks.web import count, fill
from harness.postgres import Postgres
from harness.reading_room import READING, Room, User
from harness.service import Service
from harness.tools import free_port, wait_for
from rop_clinical import Priority
from rop_clinical.record import What
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, Exam, Infant, Lease, Ledger, Outbox, Revision, leased, open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.tables import turn_of
from rop_worker.ledger.work.queries import outbox_is_due
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.deliver.task import DeliverTask
from rop_worker.pipeline.runtime.broker import EMBEDDED, Publisher
from rop_worker.pipeline.runtime.sweeper import Sweeper

_IMAGE = "/exams/{exam}/images/{image}"
_PAGES = (
    *("/", "/infants", "/infants/{infant}", "/operations", "/exams/{exam}"),
    *(_IMAGE, f"{_IMAGE}/preview", "/exams/{exam}/montages/R", "/exams/{first}/reports/1"),
    *("/api/exams", "/api/exams/{exam}"),
)
_READING_COMMANDS = ("status", "status {exam}", "status --audit", "due", "infant show {infant}")
_CHANGING_COMMANDS = (
    "retry {exam} --regrade",
    "acknowledge {exam}",
    "infant treated {infant} --kind laser --eye both",
    "infant examined {infant} --decision re-image",
    "infant edit {infant} --weight 900",
    "infant merge {infant} {other}",
    "infant unmerge {infant}",
    "reassign {exam} --patient {other}",
    "withdraw {exam} --reason test",
    "infant close {infant} --reason handed-over --to clinic",
    "infant reopen {infant}",
    "infant erase {first_infant} --yes",
    "user add ada --role reader --full-name Ada --password-stdin",
    "user token ada",
)


@dataclass
class _Site:
    service: Service
    settings: Settings
    ledger: Ledger
    unsigned: Iterator[str]
    names: dict[str, str]  # What the paths and commands above refer to.
    user: User
    program: User

    def get(self, path: str) -> None:
        client = self.program if path.startswith("/api") else self.user
        client.get(path.format(**self.names)).raise_for_status()

    def sign(self) -> None:
        self.program.post_confirming(f"/api/exams/{next(self.unsigned)}/readings", READING).raise_for_status()

    def command(self, words: str) -> None:
        command_on(self.service, *words.format(**self.names).split())


def measure(table: Table, folder: Path) -> None:
    with ExitStack() as stack:
        urls = {SMALL: "", LARGE: "", POSTGRESQL: stack.enter_context(Postgres()).url}
        if table.is_smallest:
            del urls[LARGE], urls[SMALL]
        services = {column: service_in(folder, database_url=url, web_port=free_port()) for column, url in urls.items()}
        sizes = {column: table.size(10_000 if column == SMALL else 100_000, 2_000) for column in urls}
        with started(*services.values()):
            sites = {column: _fill(stack, service, sizes[column]) for column, service in services.items()}
            print("| **With 10,000; 100,000 exams** | | | | | | |", flush=True)
            for path in _PAGES:
                table.time(f"`GET {path}`", lambda site, path=path: site.get(path), sites, "ms")
            table.time("`GET /metrics`", lambda site: site.service.get("/metrics").raise_for_status(), sites, "ms")
            table.time("`POST /api/exams/{exam}/readings`", _Site.sign, sites, "ms")
        for words in (*_READING_COMMANDS, *_CHANGING_COMMANDS):
            runs = 3 if words in _READING_COMMANDS else 1
            what = f"`rop {words if runs > 1 else re.split(' [{-]| ada', words)[0]}`"
            table.time(what, lambda site, words=words: site.command(words), sites, runs=runs)
        for column, site in sites.items():
            _queue_deliveries(site, 1_000 if column == SMALL else 50_000)
        table.row("Choosing the next delivery (1,000; 50,000 waiting)", _choose_delivery, sites, "ms", runs=21)
        sweepers = {column: Sweeper(site.ledger, Publisher(EMBEDDED)) for column, site in sites.items()}
        table.time("A sweep for work that is due", Sweeper.sweep, sweepers, "ms", runs=21)


def _fill(stack: ExitStack, service: Service, exams: int) -> _Site:
    url = service.env["ROP_DATABASE_URL"] or None
    port = service.env["ROP_WEB_PORT"]
    settings = Settings(data_dir=service.data_dir, database_url=url, web_port=port)
    ledger = stack.enter_context(open_ledger(settings, upgrade=False))
    service.send(*new_visit(service.data_dir.parent, 12).files)
    wait_for(lambda: count(ledger, Exam, Exam.revision > 0, Exam.due_at.is_(None)), 120, "the first report")
    with ledger.read() as session:
        first = session.scalars(select(Exam)).one()  # Only this one has a report on disk.
    exam, other, *unsigned = fill(ledger, settings.data_dir, exams)
    with ledger.alter() as connection:
        today = date.today()
        owed = [{"what": What.EXAM.value, "eye": None, "by": today.isoformat()}]
        due = {"due": today, "due_without_readings": today, "owed": owed, "turn": turn_of(What.EXAM)}
        connection.execute(update(Infant).where(Infant.id < "1a").values(due))
        connection.execute(update(Exam).where(Exam.id == exam).values(priority=Priority.URGENT))
        if url:
            connection.execute(text("ANALYZE"))  # As autovacuum would have.
        infants = [connection.scalar(select(Exam.infant_id).where(Exam.id == each)) for each in (exam, other)]
    room = Room(settings, ledger)
    user = room.user("admin")
    program = room.program("reader")
    image = re.search(r'/images/([^"]+)/preview"', user.get(f"/exams/{exam}").text)[1]
    names = {"exam": exam, "infant": infants[0], "other": infants[1], "image": image}
    names |= {"first": first.id, "first_infant": first.infant_id}
    return _Site(service, settings, ledger, iter(unsigned), names, user, program)


def _queue_deliveries(site: _Site, objects: int) -> None:
    with site.ledger.alter() as connection:
        connection.execute(delete(Delivery))
        connection.execute(insert(Outbox).values(id="pacs", destination="dicom://PACS@pacs.invalid:104"))
        waiting = select(Revision.id, literal("pdf"), literal("pacs"), Revision.id % 4).limit(objects)
        connection.execute(insert(Delivery).from_select(["revision_id", "kind", "outbox_id", "turn"], waiting))
        if site.settings.database_url:
            connection.execute(text("ANALYZE"))


def _choose_delivery(site: _Site) -> float:
    spool = Spool(site.settings.data_dir)
    lease = Lease(site.ledger, Outbox, ["pacs"])
    task = DeliverTask(
        site.settings, site.ledger, spool, Metrics(site.settings, site.ledger, spool), {}, threading.Event()
    )
    with leased(lease, outbox_is_due()) as is_ours:
        assert is_ours
        return 1000 * seconds(lambda: task.begin(lease, "pacs"))
