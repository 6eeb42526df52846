"""The files of a set on disk, whether or not they came in archives."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rop_worker.datasets.importers.archives import is_archive, unpack
from rop_worker.files.finding import LITTER_FOLDERS
from rop_worker.files.photographs import PICTURE_SUFFIXES
from rop_worker.files.spreadsheets import letters
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class ImportSource:
    """A folder, archive or file to import."""

    path: Path
    files: Mapping[PurePosixPath, Path]  # By their names under `path`, where an archive counts as a folder.

    @property
    def title(self) -> str:
        """Its name, without a suffix."""
        return self.path.resolve().stem

    @property
    def pictures(self) -> dict[PurePosixPath, Path]:
        """The files that are named as pictures."""
        return {name: file for name, file in self.files.items() if name.suffix.lower() in PICTURE_SUFFIXES}

    def find(self, name: str) -> Path | None:
        """Find a file of this name, in the set or beside it."""
        beside = (self.path.resolve().parent / spelling for spelling in (name, name.replace(" ", "_")))
        inside = (file for file in self.files.values() if letters(file.name) == letters(name))
        return next(inside, None) or next(filter(Path.is_file, beside), None)


def open_source(path: Path, unpacked: Path) -> ImportSource:
    """List a set's files. Archives are unpacked under `unpacked`, once."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    root = path if path.is_dir() else path.parent
    files: dict[PurePosixPath, Path] = {}
    found = list(_walk(path, skip=unpacked)) if path.is_dir() else [path]
    for file in found:
        name = PurePosixPath(file.relative_to(root).as_posix())
        if is_archive(file):
            status = file.stat()
            version = hashlib.sha256(repr((file.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()
            folder = unpacked / version[:12]
            if not folder.is_dir():
                unpack(file, folder)
            files |= {name / inner.relative_to(folder).as_posix(): inner for inner in _walk(folder, skip=unpacked)}
        else:
            files[name] = file
    return ImportSource(path, files)


def _walk(root: Path, skip: Path) -> Iterator[Path]:
    """Yield the files under a folder, but for hidden ones and litter. Links are followed, each target once."""

    def refuse(error: OSError) -> None:
        raise UserError(f"a folder under {root} cannot be read: {error.strerror}")

    seen = {skip.resolve(), root.resolve()}
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith(".") and not LITTER_FOLDERS.fullmatch(name))
        places = {Path(folder, name).resolve(): name for name in visible}
        folders[:] = [name for place, name in places.items() if place not in seen]
        seen.update(places)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$")))
