"""A folder of 1600x1200 JPEG files through `rop import` and the upload API, until it is stored. Nothing grades."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from benchmarks.installation import command
from benchmarks.table import LARGE, POSTGRESQL, SMALL, Table, seconds
from harness.reading_room import Room, User
from harness.real_exam import twelve_photographs
from harness.servers.postgres import Postgres
from harness.tools import free_port
from rop_clinical.record import Details
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Infant, open_ledger
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from rop_worker.web.server import serving_pages

_numbers = itertools.count()


class Site(NamedTuple):
    """A ledger with its web pages, and how many photographs each folder has there."""

    room: Room
    imager: User
    images: int
    database_url: str | None


class Brought(NamedTuple):
    """A new infant's folder."""

    infant: Infant
    folder: Path
    files: dict[str, bytes]  # By name.


def measure(table: Table, folder: Path) -> None:
    """Add the rows of this part to the table."""
    with Postgres() as postgres, ExitStack() as stack:
        many = table.size(240, 2)
        sites = {
            SMALL: stack.enter_context(_site(folder, None, table.size(12, 2))),
            LARGE: stack.enter_context(_site(folder, None, many)),
            POSTGRESQL: stack.enter_context(_site(folder, postgres.url, many)),
        }
        for site in sites.values():  # To start each server's decoder.
            _upload_at_once(site._replace(images=2))
        table.row("`rop import` (12; 240 images)", _import, sites, runs=1)
        table.row("`rop import` of the same folder again", _import_again, sites, runs=1)
        table.row("Upload in one request (12; 240 images)", _upload_at_once, sites, runs=1)
        table.row("Upload file by file, as the page does (12; 240 images)", _upload_file_by_file, sites, runs=1)


def _import(site: Site) -> float:
    brought = _new_folder(site)
    return seconds(lambda: _run_import(site, brought))


def _import_again(site: Site) -> float:
    brought = _new_folder(site)
    _run_import(site, brought)
    return seconds(lambda: _run_import(site, brought))


def _upload_at_once(site: Site) -> float:
    brought = _new_folder(site)
    return seconds(lambda: _post(site, brought, list(brought.files), []))


def _upload_file_by_file(site: Site) -> float:
    brought = _new_folder(site)
    names = list(brought.files)

    def upload() -> None:
        for place, name in enumerate(names):
            _post(site, brought, [name], names[place + 1 :])

    return seconds(upload)


def _run_import(site: Site, brought: Brought) -> None:
    settings = site.room.settings
    ledger = {"data_dir": settings.data_dir, "database_url": site.database_url or ""}
    command("import", brought.folder, "--patient", brought.infant.patient_id, **ledger)


def _post(site: Site, brought: Brought, names: list[str], to_follow: list[str]) -> None:
    files = [("files", (name, brought.files[name])) for name in names]
    path = f"/api/infants/{brought.infant.id}/images"
    site.imager.post(path, files=files, data={"to_follow": to_follow}).raise_for_status()


@contextmanager
def _site(folder: Path, database_url: str | None, images: int) -> Iterator[Site]:
    settings = Settings(data_dir=tempfile.mkdtemp(dir=folder), database_url=database_url, web_port=free_port())
    with open_ledger(settings, upgrade=True) as ledger, serving_pages(settings):
        room = Room(settings, ledger)
        yield Site(room, room.program("imager"), images, database_url)


def _new_folder(site: Site) -> Brought:
    """No two files are alike, since each has a comment of its own."""
    settings = site.room.settings
    folder = Path(tempfile.mkdtemp(dir=settings.data_dir.parent))
    files = {}
    for side, jpeg in itertools.islice(itertools.cycle(_jpegs()), site.images):
        number = next(_numbers)
        name = f"{side}_{number}.jpg"
        files[name] = jpeg.replace(b"########", b"%08d" % number, 1)
        (folder / name).write_bytes(files[name])
    with site.room.ledger.write(lock=RECORDS) as session:
        infant = enrol(session, settings, Actor("nurse"), IdInUnit("", f"P{next(_numbers)}"), Details(), is_new=True)
    return Brought(infant, folder, files)


@cache
def _jpegs() -> list[tuple[str, bytes]]:
    jpegs = []
    for side, rgb in twelve_photographs():
        file = BytesIO()
        Image.fromarray(rgb).resize((1600, 1200)).save(file, "JPEG", quality=95, comment="########")
        jpegs.append((side, file.getvalue()))
    return jpegs
