"""From the sending of a photograph until its tile is on the round's page, by each way in."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pydicom
from PIL import Image
from sqlalchemy import func, select

from benchmarks.installation import command_on, new_visit, service_in, started
from benchmarks.table import LARGE, SMALL, Table
from harness.reading_room import Room, User
from harness.service import Service
from harness.tools import free_port
from rop_clinical.record import Details
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Exam, Infant, open_ledger
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor

_PAGE_PAUSE_SECONDS = 0.3  # As in `cot.js`.
_LONGEST_SECONDS = 60
_OTHER_SUBFOLDERS = 200  # In the watched folder.


@dataclass(frozen=True)
class _Unit:
    """A running service, with an imager signed in."""

    service: Service
    room: Room
    imager: User
    watched: Path

    def new_infant(self, folder: Path, images: int) -> tuple[Infant, list[Path]]:
        """Enrol an infant, and make the DICOM files of its exam of today."""
        visit = new_visit(folder, images, is_of_today=True)
        with self.room.ledger.write(lock=RECORDS) as session:
            details = Details(born=date.today() - timedelta(weeks=6), gestation_days=190)
            infant = enrol(
                session, self.room.settings, Actor("benchmark"), IdInUnit("", visit.patient_id), details, is_new=True
            )
        return infant, visit.files

    def wait_for_tiles(self, infant: Infant, images: int) -> None:
        """Ask as the page does, until so many images have arrived and none is still being checked."""
        deadline = time.monotonic() + _LONGEST_SECONDS
        while time.monotonic() < deadline:
            with self.room.ledger.read() as session:
                arrived = session.scalar(select(func.sum(Exam.image_count)).where(Exam.infant_id == infant.id))
            tiles = self.imager.get(f"/round/{infant.id}/tiles").raise_for_status()
            if arrived == images and "being checked" not in tiles.text:
                return
            time.sleep(_PAGE_PAUSE_SECONDS)
        raise TimeoutError("a tile did not fill")


def _by_dicom(unit: _Unit, _infant: Infant, file: Path) -> None:
    unit.service.send(file)


def _by_upload(unit: _Unit, infant: Infant, file: Path) -> None:
    files = {"files": (file.name, file.read_bytes())}
    headers = {"X-CSRF-Token": unit.imager.csrf}
    unit.imager.post(f"/api/infants/{infant.id}/images", files=files, headers=headers).raise_for_status()


def _by_watched_folder(unit: _Unit, infant: Infant, file: Path) -> None:
    subfolder = unit.watched / infant.patient_id
    subfolder.mkdir(exist_ok=True)
    (subfolder / file.name).write_bytes(file.read_bytes())


def _by_command(unit: _Unit, infant: Infant, file: Path) -> None:
    command_on(unit.service, "import", file.parent, "--patient", infant.patient_id)


_Way = Callable[[_Unit, Infant, Path], None]
_WAYS: dict[str, _Way] = {
    "C-STORE": _by_dicom,
    "upload": _by_upload,
    "watched folder": _by_watched_folder,
    "`rop import`": _by_command,
}


def measure(table: Table, folder: Path) -> None:
    for name, way in _WAYS.items():
        watched = Path(tempfile.mkdtemp(dir=folder))
        for number in range(_OTHER_SUBFOLDERS):
            (watched / f"N{number}" / "OD").mkdir(parents=True)
        port = free_port()
        service = service_in(folder, quiet_seconds=60, web_port=port, watch_folder=watched)
        settings = Settings(data_dir=service.data_dir, web_port=port)
        with started(service), open_ledger(settings, upgrade=False) as ledger:
            room = Room(settings, ledger)
            unit = _Unit(service, room, room.user("imager"), watched)
            times = {SMALL: _time_tiles(unit, way, folder, table.size(12, 2))}
            for _ in range(table.size(5, 0)):
                infant, files = unit.new_infant(folder, 12)
                service.send(*files)
                unit.wait_for_tiles(infant, len(files))
            times[LARGE] = _time_tiles(unit, way, folder, table.size(12, 2))
        for words, summarise in (("median", statistics.median), ("slowest", max)):
            what = f"A tile by {name}, {words} of 12 (the day's first infant; its seventh)"
            table.show(what, "s", {column: summarise(each) for column, each in times.items()})


def _time_tiles(unit: _Unit, way: _Way, folder: Path, images: int) -> list[float]:
    infant, files = unit.new_infant(folder, images)
    times = []
    for number, file in enumerate(files, 1):
        photograph = file if way is _by_dicom else _as_jpeg(file)
        began = time.perf_counter()
        way(unit, infant, photograph)
        unit.wait_for_tiles(infant, number)
        times.append(time.perf_counter() - began)
    return times


def _as_jpeg(file: Path) -> Path:
    """Save a DICOM file's picture as a camera would export it, in a folder of its own."""
    dataset = pydicom.dcmread(file)
    side = "OD" if dataset.ImageLaterality == "R" else "OS"
    path = Path(tempfile.mkdtemp(dir=file.parent), f"{side}_{file.stem}.jpg")
    Image.fromarray(dataset.pixel_array).save(path, quality=95)
    return path
