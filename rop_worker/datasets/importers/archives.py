"""Unpacking ZIP, RAR, 7z and tar archives: plain files only, inside one folder, within limits."""

import ctypes.util
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from stat import S_ISLNK

from rop_worker.text.errors import UserError

MAX_FILES = 500_000
MAX_GROWTH = 100  # Photographs hardly compress, and raw DICOM frames about tenfold.
ALWAYS_ALLOWED_BYTES = 200 * 10**6
_MAX_DEPTH = 2  # A host's "download all" is an archive of archives.
_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tar.gz", ".tgz")
_BLOCK = 2**20

Member = tuple[str, int | None, Iterable[bytes]]  # Name, declared size and content.


class _Refused(Exception):
    """An archive that is not unpacked. The message never has a member's name, which may name a patient."""


@dataclass
class _Room:
    """The bytes and the files that an archive may still unpack to."""

    size: int
    files: int


def is_archive(path: Path) -> bool:
    """Whether a file is named as an archive."""
    return path.name.lower().endswith(_SUFFIXES) and not path.name.startswith(".")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack into a new folder, which appears only when whole. An archive inside becomes a folder of its name."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    room = _Room(max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.stat().st_size), MAX_FILES)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        try:
            _unpack(archive, Path(scratch, "files"), room, 1)
        except _Refused as error:
            raise UserError(f"{archive.name} was not unpacked: {error}") from None
        except OSError as error:
            raise UserError(f"{archive.name} was not unpacked: {error.strerror or 'it is damaged'}") from None
        Path(scratch, "files").rename(folder)


def _unpack(archive: Path, folder: Path, room: _Room, depth: int) -> None:
    folder.mkdir()
    inner = []
    members = _zip_members(archive) if archive.suffix.lower() == ".zip" else _other_members(archive)
    for name, size, blocks in members:
        path = PureWindowsPath(name)  # Takes either slash.
        if path.anchor or ".." in path.parts or not path.parts:
            raise _Refused("it holds a path that leads out of its folder")
        room.files -= 1
        if room.files < 0:
            raise _Refused(f"it holds more than {MAX_FILES:,} files")
        target = folder.joinpath(*path.parts)
        _write(target, size, blocks, room)
        if is_archive(target):
            inner.append(target)
    for file in inner:
        if depth == _MAX_DEPTH:
            raise _Refused("it holds archives more than two deep")
        moved = shutil.move(file, file.with_name(f".{file.name}"))
        _unpack(Path(moved), file, room, depth + 1)
        Path(moved).unlink()


def _write(target: Path, size: int | None, blocks: Iterable[bytes], room: _Room) -> None:
    too_large = _Refused(f"it would grow to more than {MAX_GROWTH} times its size")
    if (size or 0) > room.size:
        raise too_large
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file:
        for block in blocks:
            room.size -= len(block)
            if room.size < 0:
                raise too_large
            file.write(block)
        if size is not None and file.tell() != size:
            raise _Refused("it is damaged or cut short")


def _zip_members(archive: Path) -> Iterator[Member]:
    """Read a ZIP file with the standard library, since libarchive only warns of a wrong checksum in one."""

    def blocks(opened: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            with opened.open(member) as file:
                yield from iter(partial(file.read, _BLOCK), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise _Refused("it is damaged or cut short") from None
        except RuntimeError:
            raise _Refused("it has a password or an unusual compression; unpack it yourself") from None

    try:
        with zipfile.ZipFile(archive) as opened:
            for member in opened.infolist():
                if S_ISLNK(member.external_attr >> 16):
                    raise _Refused("it holds a link")
                if not member.filename.endswith(("/", "\\")):
                    yield member.filename, member.file_size, blocks(opened, member)
    except zipfile.BadZipFile:
        raise _Refused("it is damaged or cut short") from None


def _other_members(archive: Path) -> Iterator[Member]:
    if not os.environ.get("LIBARCHIVE") and not ctypes.util.find_library("archive"):
        raise _Refused("that needs libarchive 3.4 or later, which is Debian's libarchive13")
    import libarchive

    damaged = _Refused("it is damaged, cut short, or has a password")

    def blocks(entry: libarchive.ArchiveEntry) -> Iterator[bytes]:
        try:
            yield from entry.get_blocks(_BLOCK)
        except libarchive.ArchiveError:
            raise damaged from None

    try:
        with archive.open("rb") as file, libarchive.fd_reader(file.fileno()) as entries:
            for entry in entries:
                if entry.isdir:
                    continue
                if not entry.isreg or entry.islnk or entry.issym:
                    raise _Refused("it holds a link or a device")
                yield os.fsdecode(entry.pathname or ""), entry.size, blocks(entry)
    except libarchive.ArchiveError:
        raise damaged from None
