"""Pages, API routes, commands and the service's own queries, on ledgers of 10,000 and 100,000 exams.

There is an infant for every four exams. A tenth of the infants are due.
"""

import re
import statistics
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from sqlalchemy import delete, insert, literal, select, text, update

from benchmarks.installation import command_on, new_visit, service_in, started
from benchmarks.table import LARGE, POSTGRESQL, SMALL, Table, seconds
from benchmarks.web import count, fill
from harness.reading_room import READING, Room, User
from harness.servers.postgres import Postgres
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

_PAGES = {
    "The worklist": "/",
    "The Infants page": "/infants",
    "An infant's page": "/infants/{infant}",
    "The round": "/round",
    "An infant's tiles": "/round/{infant}/tiles",
    "The Operations page": "/operations",
    "An exam's page": "/exams/{exam}",
    "An image at full size": "/exams/{exam}/images/{image}",
    "A montage": "/exams/{exam}/montages/R",
    "A report": "/exams/{first}/reports/1",
    "A letter for the family": "/infants/{signed_infant}/letter.pdf",
    "A transfer summary": "/infants/{infant}/summary.pdf",
    "`GET /api/exams`": "/api/exams",
    "`GET /api/exams/{id}/views`": "/api/exams/{exam}/views",
    "`GET /api/orders`": "/api/orders",
}
_READING_COMMANDS = {
    "`rop status`": "status",
    "`rop due`": "due",
    "`rop infant show`": "infant show {infant}",
    "`rop infant letter`": "infant letter {signed_infant} --out {folder}/letter.pdf",
    "`rop infant summary`": "infant summary {infant} --out {folder}/summary.pdf",
}
# They run once each, in this order. Loading Python's libraries is most of each one's time, so they share two rows.
_CHANGING_COMMANDS = (
    "retry {exam} --regrade",
    "acknowledge {exam}",
    "infant enrol NEW --unit east --born {born} --gestation 27+0",
    "infant defer NEW --until {next_week} --reason unwell",
    "infant move {infant} --home",
    "infant guardian {infant} --name Ada --phone 5550100",
    "infant book {infant} --on {next_week} --yes",
    "infant called {infant} --no-answer",
    "infant treated {infant} --kind laser --eye both",
    "infant examined {infant} --decision re-image",
    "infant edit {infant} --weight 900",
    "infant merge {infant} {other}",
    "infant unmerge {infant}",
    "reassign {exam} --patient {other}",
    "withdraw {exam} --reason test",
    "infant close {infant} --reason handed-over --to clinic",
    "infant reopen {infant}",
    "infant transfer {infant} --to east",
    "infant erase {first_infant} --yes",
)
_SETTINGS = {"letter_phone": "555 0100", "units": '{"east": {}}'}


@dataclass
class _Site:
    service: Service
    settings: Settings
    ledger: Ledger
    unsigned: Iterator[str]
    names: dict[str, str]  # What the paths and commands above refer to.
    user: User
    admin: User
    program: User

    def get(self, path: str) -> None:
        client = self.user
        if path.startswith("/api"):
            client = self.program
        elif path == "/operations":
            client = self.admin
        client.get(path.format(**self.names)).raise_for_status()

    def sign(self) -> None:
        self.program.post_confirming(f"/api/exams/{next(self.unsigned)}/readings", READING).raise_for_status()

    def command(self, words: str) -> None:
        command_on(self.service, *words.format(**self.names).split())


def measure(table: Table, folder: Path) -> None:
    """Add the rows of this part to the table."""
    with ExitStack() as stack:
        urls = {SMALL: "", LARGE: "", POSTGRESQL: stack.enter_context(Postgres()).url}
        if table.is_smallest:
            del urls[LARGE], urls[SMALL]
        services = {}
        for column, url in urls.items():
            services[column] = service_in(folder, database_url=url, web_port=free_port(), **_SETTINGS)
        with started(*services.values()):
            sites = {}
            for column, service in services.items():
                exams = 10_000 if column == SMALL else 100_000
                sites[column] = _fill(stack, service, table.size(exams, 2_000))
            table.heading("With 10,000; 100,000 exams")
            _time_pages(table, sites)
        _time_commands(table, sites)
        for column, site in sites.items():
            _queue_deliveries(site, 1_000 if column == SMALL else 50_000)
        table.row("Choosing the next delivery (1,000; 50,000 waiting)", _choose_delivery, sites, "ms", runs=21)


def _time_pages(table: Table, sites: dict[str, _Site]) -> None:
    for what, path in _PAGES.items():
        table.time(what, partial(_Site.get, path=path), sites, "ms")
    table.time("`GET /metrics`", lambda site: site.service.get("/metrics").raise_for_status(), sites, "ms")
    table.time("Signing through the API", _Site.sign, sites, "ms")


def _time_commands(table: Table, sites: dict[str, _Site]) -> None:
    for what, words in _READING_COMMANDS.items():
        table.time(what, partial(_Site.command, words=words), sites)
    times: dict[str, list[float]] = {column: [] for column in sites}
    for words in _CHANGING_COMMANDS:
        for column, site in sites.items():
            times[column].append(seconds(partial(site.command, words)))
    for name, summarise in (("median", statistics.median), ("slowest", max)):
        what = f"A command that changes a record, {name} of {len(_CHANGING_COMMANDS)}"
        table.show(what, "s", {column: summarise(each) for column, each in times.items()})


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
        signed_infant = connection.scalar(select(Infant.id).where(Infant.patient_id == "P400"))
    room = Room(settings, ledger)
    admin = room.user("admin")
    user = room.user("ophthalmologist", "reader")
    program = room.program("reader")
    # A letter rests on a signed reading. A copied exam would be in doubt, so this is a bedside one.
    bedside = {"on": today.isoformat(), "eyes": READING["eyes"], "decision": "re-image"}
    program.post_confirming(f"/api/infants/{signed_infant}/bedside-exams", bedside).raise_for_status()
    image = re.search(r'/images/([^"]+)/preview"', user.get(f"/exams/{exam}").text)[1]
    names = {"exam": exam, "infant": infants[0], "other": infants[1], "signed_infant": signed_infant, "image": image}
    names |= {"first": first.id, "first_infant": first.infant_id}
    names |= {"born": str(today - timedelta(weeks=5)), "next_week": str(today + timedelta(weeks=1))}
    names["folder"] = str(service.data_dir.parent)
    return _Site(service, settings, ledger, iter(unsigned), names, user, admin, program)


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
