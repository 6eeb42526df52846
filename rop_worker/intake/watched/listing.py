"""The files under a folder, as they are at one moment."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from rop_worker.files.finding import LITTER_FOLDERS


@dataclass(frozen=True, repr=False)
class Version:
    """A file as it is now. Any write makes another version, even one that keeps the size and the modified time."""

    path: Path
    size: int
    modified_ns: int  # Most ways of copying keep this.
    changed_ns: int  # No way of copying keeps this.


@dataclass(repr=False)
class FolderListing:
    """What a folder holds. Each name starts at the watched folder, as in "N1042/OD/1.jpg"."""

    files: dict[str, Version] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # Why each of these cannot be read.
    folders: list[str] = field(default_factory=list)


def list_folder(root: Path, name: str) -> FolderListing:
    """List one folder of the watched one, without going down. Raises OSError.

    Links are not followed, since one could lead to another infant's or another unit's photographs.
    """
    listing = FolderListing()
    with os.scandir(root / name) as entries:
        for entry in entries:
            if LITTER_FOLDERS.fullmatch(entry.name):
                continue
            own_name = f"{name}/{entry.name}" if name else entry.name
            if entry.is_dir(follow_symlinks=False):  # The listing itself says so, and a share is not asked again.
                listing.folders.append(own_name)
                continue
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:  # It has just been renamed.
                continue
            if stat.S_ISREG(status.st_mode):
                version = Version(Path(entry.path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                listing.files[own_name] = version
            else:
                listing.faults[own_name] = "it is a link, or no ordinary file; copy the photographs themselves"
    return listing


def list_tree(root: Path, name: str) -> FolderListing:
    """List a subfolder and every folder in it. One that cannot be read is among the faults."""
    tree = FolderListing()
    waiting = [name]
    while waiting:
        folder = waiting.pop()
        tree.folders.append(folder)
        try:
            listing = list_folder(root, folder)
        except FileNotFoundError:
            continue
        except OSError as error:
            tree.faults[folder] = f"the folder cannot be read: {error.strerror}"
            continue
        tree.files |= listing.files
        tree.faults |= listing.faults
        waiting += listing.folders
    return tree


def modified_times(root: Path, folders: list[str]) -> list[int | None]:
    """Return a value that changes when a file is added to one of these folders, or is removed from one."""
    times: list[int | None] = []
    for folder in folders:
        try:
            times.append(os.stat(f"{root}/{folder}").st_mtime_ns)  # noqa: PTH116 - several times quicker
        except OSError:
            times.append(None)
    return times
