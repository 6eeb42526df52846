"""Watching one unit's folder. It is polled, since a network share tells nobody of another machine's writes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, select, true
from sqlalchemy.exc import SQLAlchemyError

from rop_worker.config.settings import Settings
from rop_worker.intake.importing import Importer
from rop_worker.intake.watched.listing import list_folder
from rop_worker.intake.watched.subfolder import Subfolder
from rop_worker.ledger import Lease, Ledger, UnplacedFile, WatchedFolder, leased, now
from rop_worker.text.errors import describe
from rop_worker.text.escaping import printable

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.25
_STANDBY_SECONDS = 2
_HEARTBEAT_SECONDS = 15
_IDLE_SUBFOLDERS_A_LOOK = 5  # They take turns to be listed, so that years of old files cost little.
_MOST_NAMED_IN_A_FOLDER = 5  # With one cause. More are shown as their folder.


class _Unplaced(NamedTuple):
    """A file that needs a person, or a subfolder with many that do for one cause."""

    name: str
    file_count: int
    why: str


class _Published(NamedTuple):
    """What the ledger was last told."""

    rows: set[_Unplaced]
    next_heartbeat: float  # By the watcher's clock.


def register_folders(settings: Settings, ledger: Ledger) -> None:
    """Make the ledger's watched folders those of the settings, so that one that nobody reads is noticed."""
    with ledger.write(lock="watched folders") as session:
        session.execute(delete(WatchedFolder).where(WatchedFolder.id.not_in(settings.watched_folders)))
        for unit in settings.watched_folders.keys() - set(session.scalars(select(WatchedFolder.id))):
            session.add(WatchedFolder(id=unit, looked_at=now()))


class FolderWatcher:
    """Imports what appears in a unit's folder. Of several processes, the one with the folder's lease does.

    `on_import` is called when files have been imported, so that their grading can begin at once.
    """

    def __init__(
        self, importer: Importer, unit: str, on_import: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_import = on_import
        self._importer = importer
        self._unit = unit
        self._clock = clock
        self._root = importer.settings.watched_folders[unit]
        self._lease = Lease(importer.ledger, WatchedFolder, [unit])
        self._loose = Subfolder(importer, unit, self._root, "", on_import, clock)
        self._subfolders: dict[str, Subfolder] = {}
        self._turns: deque[str] = deque()
        self._published: _Published | None = None
        self._fault: str | None = None
        self._was_mount_point = False
        self._listed_before: dict[str, datetime] = {}  # Since when each file waited, before this process looked.

    def run_until(self, stop: threading.Event) -> None:
        """Watch, or stand by while another process does. One that cannot reach the folder lets another try."""
        while not stop.is_set():
            try:
                self._watch_while_leased(stop)
            except SQLAlchemyError as error:
                log.debug("the watched folder waits for the ledger: %s", describe(error))
            stop.wait(_STANDBY_SECONDS)

    def look(self, is_stopping: Callable[[], bool] = lambda: False) -> bool:
        """Import what is ready, and tell the ledger what is not. Returns False if the folder cannot be read."""
        try:
            is_mount_point = self._root.is_mount()
            listing = list_folder(self._root, "")
        except OSError as error:
            self._publish_fault(f"it cannot be read: {describe(error)}")
            return False
        if self._was_mount_point and not is_mount_point:  # What is left looks like an empty folder.
            self._publish_fault("its share is no longer mounted")
            return False
        self._was_mount_point = is_mount_point
        self._loose.look(listing)
        loose = self._loose.waiting_files()
        self._subfolders = {name: self._subfolder(name) for name in listing.folders}
        if not self._turns:
            self._turns.extend(self._subfolders)
        in_turn = {self._turns.popleft() for _ in range(min(len(self._turns), _IDLE_SUBFOLDERS_A_LOOK))}
        for name, subfolder in self._subfolders.items():
            if is_stopping():
                return True
            if name in in_turn or subfolder.may_have_news():
                subfolder.look(loose=loose)
                if self._published and self._clock() > self._published.next_heartbeat:
                    self._publish()  # A long backlog must not look like silence.
        self._publish()
        return True

    def _watch_while_leased(self, stop: threading.Event) -> None:
        with self._importer.ledger.read() as session:
            is_registered = session.get(WatchedFolder, self._unit) is not None
        if not is_registered:  # A process with other settings has started.
            register_folders(self._importer.settings, self._importer.ledger)
        self._lease = Lease(self._importer.ledger, WatchedFolder, [self._unit])
        with leased(self._lease, true()) as is_ours:
            while is_ours and self.look(stop.is_set) and not stop.wait(LOOK_SECONDS):
                pass

    def _subfolder(self, name: str) -> Subfolder:
        if name in self._subfolders:
            return self._subfolders[name]
        return Subfolder(self._importer, self._unit, self._root, name, self._on_import, self._clock)

    def _publish(self) -> None:
        """Make the ledger's list the same as ours, when ours has changed and at each heartbeat."""
        rows: set[_Unplaced] = set()
        for subfolder in (self._loose, *self._subfolders.values()):
            rows |= _rows_of(subfolder.name, subfolder.unplaced)
        if self._published and self._published.rows == rows and self._clock() < self._published.next_heartbeat:
            return
        with self._lease.write() as session:
            folder = session.get_one(WatchedFolder, self._unit)
            folder.looked_at = now()
            folder.fault = None
            stored = session.scalars(select(UnplacedFile).where(UnplacedFile.unit == self._unit)).all()
            since = {row.name: row.since for row in stored}
            if self._published is None:  # The first look has read no file yet, and so knows of none that waits.
                self._listed_before = since.copy()
            for row in stored:
                if (row.name, row.file_count, row.why) not in rows:
                    session.delete(row)
            for name, file_count, why in rows - {(row.name, row.file_count, row.why) for row in stored}:
                added = UnplacedFile(unit=self._unit, name=name, file_count=file_count, why=why)
                added.since = since.get(name) or self._listed_before.pop(name, now())
                session.add(added)
        self._published = _Published(rows, self._clock() + _HEARTBEAT_SECONDS)
        self._fault = None

    def _publish_fault(self, fault: str) -> None:
        if fault != self._fault:
            log.warning("the watched folder %s: %s", self._root, fault)
        self._fault = fault
        self._published = None
        with self._lease.write() as session:
            session.get_one(WatchedFolder, self._unit).fault = fault


def _rows_of(subfolder: str, unplaced: Mapping[str, str]) -> set[_Unplaced]:
    """Many files with one cause are one row, under the name of their subfolder."""
    by_cause: dict[str, list[str]] = {}
    for name, why in unplaced.items():
        by_cause.setdefault(why, []).append(name)
    rows: set[_Unplaced] = set()
    for why, names in by_cause.items():
        if len(names) > _MOST_NAMED_IN_A_FOLDER:
            rows.add(_Unplaced(printable(f"{subfolder or '.'}/"), len(names), why))
        else:
            rows |= {_Unplaced(printable(name), 1, why) for name in names}
    return rows
