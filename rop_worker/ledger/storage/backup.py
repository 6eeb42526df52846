"""Backups: the ledger at one moment and every file that it names, with their checksums.

A backup's ledger is an SQLite file, whichever database it came from. Its tables are built by the migrations and found
by reflection, so nothing here changes with the schema, and every later release can restore it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import (
    JSON,
    URL,
    ColumnClause,
    ColumnElement,
    Connection,
    ForeignKeyConstraint,
    MetaData,
    Table,
    Text,
    cast,
    column,
    func,
    inspect,
    select,
    table,
)
from sqlalchemy.orm import Session
from sqlalchemy.schema import AddConstraint, DropConstraint

from rop_worker.config.settings import Settings
from rop_worker.files.atomic import replacing, sync
from rop_worker.ledger.database import Ledger, connect_ledger, explaining, migrate
from rop_worker.ledger.storage.restoring import Precautions, take_precautions
from rop_worker.ledger.storage.spool import READER_KEY, Spool
from rop_worker.text.errors import UserError

_FORMAT = 1
_FOLDERS = ("exams", "reports")
_LEDGER = "ledger.backup"  # Not the service's name for it, so that no command opens and changes a backup by mistake.
_CHECKSUMS = "SHA256SUMS"
_CONTENTS = "backup.json"  # Written last: without it a backup is unfinished.
_IN_A_FOLDER = rf"(?:{'|'.join(_FOLDERS)})(?:/[^./][^/]*)+"
_CHECKSUM_LINE = re.compile(rf"([0-9a-f]{{64}})  ({re.escape(_LEDGER)}|{re.escape(READER_KEY)}|{_IN_A_FOLDER})\n")
_ROWS_AT_ONCE = 200


class Contents(BaseModel):
    """What a backup holds."""

    format: int
    taken_at: datetime
    exams: int
    files: int
    size: int
    checksums: str  # SHA-256 of the list of checksums.

    def __str__(self) -> str:
        exams = f"{self.exams:,} exams"
        if self.exams == 1:
            exams = "1 exam"
        return f"{exams} ({self.size / 10**6:,.1f} MB)"


def back_up(settings: Settings, folder: Path) -> Contents:
    """Write a backup to a new or empty folder, while the service runs or not. A failure leaves the folder empty."""
    with connect_ledger(settings, create=False) as ledger, explaining(f"cannot back up to {folder}"):
        if any(folder.resolve().is_relative_to((settings.data_dir / name).resolve()) for name in _FOLDERS):
            raise UserError(f"{folder} is among the files to be backed up; choose another folder")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(path.name != "lost+found" for path in folder.iterdir()):
            raise UserError(f"{folder} is not empty; each backup needs a folder of its own")
        with suppress(PermissionError):  # A mounted volume may belong to another user.
            folder.chmod(0o700)
        _require_room(settings, settings.data_dir, folder)
        with TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
            contents = _write_backup(ledger, settings.data_dir, Path(scratch))
            _move(Path(scratch), folder, *_FOLDERS, READER_KEY, _LEDGER, _CHECKSUMS)
        with replacing(folder / _CONTENTS) as draft:
            draft.touch(0o600)
            draft.write_text(contents.model_dump_json(indent=2) + "\n")
    return contents


def restore_backup(settings: Settings, folder: Path) -> tuple[Contents, Precautions]:
    """Check a backup, and put it into an empty data folder and database. Nothing that is there is ever replaced."""
    data_dir = settings.data_dir
    with explaining(f"cannot restore {folder}"):
        contents = _read_contents(folder)
        found = next(filter(_is_in_use, data_dir.glob("*")), None)
        if found:
            raise UserError(f"{data_dir} is not empty: it holds {found.name}; restore into a new or empty data folder")
        Spool(data_dir).prepare()
        _require_room(settings, folder, data_dir)
        with connect_ledger(settings, create=True) as ledger:
            ledger.require_utf8()
            # The schema's lock is held throughout, so a service that starts meanwhile cannot begin an empty ledger.
            with ledger.alter() as target, TemporaryDirectory(dir=data_dir, prefix=".partial-") as scratch:
                if ledger.revision(target):
                    raise UserError(f"there is a ledger in {ledger.name} already; restore only where there is none")
                _copy_checked(folder, Path(scratch))
                with _open_sqlite(Path(scratch, _LEDGER)) as saved, saved.snapshot() as source:
                    _copy_ledger(saved, source, target)
                migrate(target, settings=settings)
                with Session(target) as session, session.begin():
                    has_reading_room = bool(settings.web_url or settings.web_port)
                    precautions = take_precautions(session, has_reading_room=has_reading_room)
                _move(Path(scratch), data_dir, *_FOLDERS, READER_KEY)
    return contents, precautions


def _write_backup(ledger: Ledger, data_dir: Path, backup: Path) -> Contents:
    # A file is written before the row that names it, so a pass after the snapshot finds all that the snapshot names,
    # unless retention has removed it since. The passes before the snapshot have those. The second of them is quick,
    # and drops what retention removed during the first, which a restored ledger would never remove again.
    _copy_changed(data_dir, backup)
    _copy_changed(data_dir, backup)
    for name in _files(backup):
        if not (data_dir / name).exists():
            (backup / name).unlink()
    taken_at = datetime.now(UTC)
    (backup / _LEDGER).touch(0o600)
    with _open_sqlite(backup / _LEDGER) as saved, saved.alter() as target, ledger.snapshot() as source:
        _copy_ledger(ledger, source, target)
        exams = target.execute(select(func.count()).select_from(table("exams"))).scalar_one()
    _copy_changed(data_dir, backup)
    if exams and not any(_files(backup)):
        raise UserError(f"{data_dir} lacks this ledger's exams; data_dir must be the folder that the service uses")
    other_files = [Path(_LEDGER)]
    if (data_dir / READER_KEY).exists():
        _copy(data_dir, backup, Path(READER_KEY))
        other_files.append(Path(READER_KEY))

    files = 0
    size = 0
    (backup / _CHECKSUMS).touch(0o600)
    with (backup / _CHECKSUMS).open("w", encoding="utf-8") as checksums:
        for name in chain(_files(backup), other_files):
            checksums.write(f"{_sha256(backup / name)}  {name}\n")
            files += 1
            size += (backup / name).stat().st_size
    digest = _sha256(backup / _CHECKSUMS)
    return Contents(format=_FORMAT, taken_at=taken_at, exams=exams, files=files, size=size, checksums=digest)


def _read_contents(backup: Path) -> Contents:
    if not (backup / _CONTENTS).is_file():
        raise UserError(f"{backup} is not a finished backup: it has no {_CONTENTS}")
    try:
        contents = Contents.model_validate_json((backup / _CONTENTS).read_bytes())
    except ValidationError:
        raise UserError(f"the backup is damaged: {backup / _CONTENTS} cannot be read") from None
    if contents.format > _FORMAT:
        raise UserError(f"{backup} was written by a newer release of rop-worker; upgrade to restore it")
    return contents


# The files


def _files(root: Path) -> Iterator[Path]:
    """The images and reports under `root`, relative to it."""

    def fail_unless_removed(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for top in _FOLDERS:
        for parent, folders, names in os.walk(root / top, onerror=fail_unless_removed, followlinks=True):
            folders[:] = filter(_is_kept, folders)
            yield from (Path(parent, name).relative_to(root) for name in filter(_is_kept, names))


def _is_kept(name: str) -> bool:
    """Whether a file or folder is backed up. Drafts and other programs' hidden files are not."""
    return name.isprintable() and not name.startswith(".")


def _is_in_use(entry: Path) -> bool:
    """Whether an entry of the data folder stands in the way of a restore.

    Empty folders do not, since a refused restore leaves them. Nor does the ledger's file: its tables are looked for.
    """
    if entry.name == "lost+found" or entry.name.startswith("ledger.sqlite"):
        return False
    return not entry.is_dir() or any(entry.iterdir())


def _require_room(settings: Settings, source: Path, target: Path) -> None:
    needed = 0
    for name in _files(source):
        with suppress(FileNotFoundError):
            needed += (source / name).stat().st_size
    if settings.data_dir.exists() and target.stat().st_dev == settings.data_dir.stat().st_dev:
        needed += settings.min_free_megabytes * 10**6  # Or the service would refuse images.
    free = shutil.disk_usage(target).free
    if free < needed:
        raise UserError(f"{target} has {free // 10**6:,} MB free, and {needed // 10**6 + 1:,} MB are needed")


def _copy_changed(source: Path, target: Path) -> None:
    for name in _files(source):
        with suppress(FileNotFoundError):  # Retention has just removed it.
            modified = (source / name).stat().st_mtime_ns
            if not (target / name).exists() or (target / name).stat().st_mtime_ns != modified:
                _copy(source, target, name)
                os.utime(target / name, ns=(modified, modified))


def _copy_checked(backup: Path, target: Path) -> None:
    if _sha256(backup / _CHECKSUMS) != _read_contents(backup).checksums:
        raise UserError(f"the backup is damaged: {backup / _CHECKSUMS} does not match its checksum")
    with (backup / _CHECKSUMS).open(encoding="utf-8") as checksums:
        for line in checksums:
            listed = _CHECKSUM_LINE.fullmatch(line)
            if not listed:
                raise UserError(f"the backup is damaged: {backup / _CHECKSUMS} names a file that is none of ours")
            digest, name = listed.groups()
            _copy(backup, target, Path(name))
            if _sha256(target / name) != digest:
                raise UserError(f"the backup is damaged: {backup / name} does not match its checksum")


def _copy(source: Path, target: Path, name: Path) -> None:
    with (source / name).open("rb") as original:  # First, so that a file that is gone leaves no empty copy.
        for parent in reversed(name.parents):
            (target / parent).mkdir(mode=0o700, exist_ok=True)
        (target / name).touch(0o600)
        with (target / name).open("wb") as copy:
            shutil.copyfileobj(original, copy)


def _move(scratch: Path, target: Path, *names: str) -> None:
    """Once this returns, these files and folders are in `target`, and on disk."""
    for parent, _, files in os.walk(scratch):
        for name in (*files, "."):
            sync(Path(parent, name))
    for name in names:
        if (scratch / name).exists():
            (scratch / name).replace(target / name)
    sync(target)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# The ledger


def _open_sqlite(path: Path) -> closing[Ledger]:
    return closing(Ledger(URL.create("sqlite", database=str(path))))


def _copy_ledger(ledger: Ledger, source: Connection, target: Connection) -> None:
    """Build the tables of the source's release in an empty database, and fill them."""
    revision = ledger.revision(source)
    if revision is None:
        raise UserError(f"there is no ledger in {ledger.name}; give the settings of the service")
    others = {*inspect(target).get_table_names(), "alembic_version"}
    migrate(target, revision)
    schema = MetaData()
    schema.reflect(target, only=lambda name, _: name not in others)
    tables = schema.tables.values()
    postgresql = target.dialect.name == "postgresql"
    # A row may refer to a later one, so references are checked once all are there.
    references: list[ForeignKeyConstraint] = []
    if postgresql:
        for each in tables:
            references += each.foreign_key_constraints
    for reference in references:
        target.execute(DropConstraint(reference))
    for each in tables:
        _copy_rows(each, source, target)
        serial = each.autoincrement_column
        if postgresql and serial is not None:
            target.execute(select(func.setval(func.pg_get_serial_sequence(each.name, serial.name), func.max(serial))))
    for reference in references:
        target.execute(AddConstraint(reference))


def _copy_rows(of: Table, source: Connection, target: Connection) -> None:
    # JSON goes as the text that is stored: decoding it would lose the difference between null and NULL.
    stored: list[ColumnElement[Any]] = []
    written: list[ColumnClause[Any]] = []
    for each in of.columns:
        if isinstance(each.type, JSON):
            stored.append(cast(each, Text))
            written.append(column(each.name))
        else:
            stored.append(each)
            written.append(column(each.name, each.type))
    insert = table(of.name, *written).insert()
    target.execute(of.delete())  # A migration may have added rows.
    for rows in source.execute(select(*stored), execution_options={"yield_per": _ROWS_AT_ONCE}).partitions():
        values = [dict(zip(of.columns.keys(), row, strict=True)) for row in rows]
        target.execute(insert, values)
