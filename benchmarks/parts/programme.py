"""The Programme page, its CSV and its lists, with 10,000 and 100,000 exams that all lie within the last year.

The exams are those of a simulated programme, in two units. Nearly all are signed.
"""

from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

from benchmarks.table import LARGE, POSTGRESQL, SMALL, Table
from harness.reading_room import Room, User
from harness.servers.postgres import Postgres
from harness.simulation import UNITS, Simulation
from harness.tools import free_port
from rop_worker.config.settings import Settings
from rop_worker.ledger import Ledger, open_ledger
from rop_worker.ledger.counting import count_every_record
from rop_worker.ledger.storage.spool import Spool
from rop_worker.web.server import serving_pages

_YEAR = f"from={date.today() - timedelta(days=364)}"  # It may be tomorrow in one of the units.
PAGES = {
    "`GET /programme`, four weeks": "/programme",
    "`GET /programme`, a year with all the exams": f"/programme?{_YEAR}",
    "`GET /programme.csv`, a year with all the exams": f"/programme.csv?{_YEAR}",
    "`GET /programme`, one of two units for that year": f"/programme?{_YEAR}&unit=east",
    "The list of those lost to follow-up, that year": f"/programme/infants?measure=lost&{_YEAR}",
}


def measure(table: Table, folder: Path) -> None:
    with ExitStack() as stack:
        urls = {SMALL: None, LARGE: None, POSTGRESQL: stack.enter_context(Postgres()).url}
        rooms = {column: _open_room(stack, folder / column, url) for column, url in urls.items()}
        ledgers = {column: room.ledger for column, room in rooms.items()}
        simulate(table.size(10_000, 200), ledgers[SMALL])
        simulate(table.size(100_000, 400), ledgers[LARGE], ledgers[POSTGRESQL])
        table.heading("The programme's figures, with 10,000; 100,000 exams")
        table.time("Counting every record, once at the upgrade", count_all, ledgers, runs=1)
        with ledgers[POSTGRESQL].snapshot() as connection:
            connection.rollback()
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")
        users = {column: room.program("viewer") for column, room in rooms.items()}
        for what, path in PAGES.items():
            table.time(what, lambda user, path=path: _get(user, path), users, "ms", runs=5)


def simulate(exams: int, *ledgers: Ledger) -> None:
    year = Simulation(days=360)
    while year.exams < exams:
        goal = min(year.exams + 2_000, exams)
        while year.exams < goal:
            year.add_infant()
        year.write(*ledgers)
        year.happened.clear()


def count_all(ledger: Ledger) -> None:
    with ledger.alter() as connection:
        count_every_record(connection)


def _open_room(stack: ExitStack, folder: Path, url: str | None) -> Room:
    settings = Settings(data_dir=folder, database_url=url, units=UNITS, web_port=free_port())
    Spool(folder).prepare()
    ledger = stack.enter_context(open_ledger(settings, upgrade=True))
    stack.enter_context(serving_pages(settings))
    return Room(settings, ledger)


def _get(user: User, path: str) -> None:
    user.get(path).raise_for_status()
