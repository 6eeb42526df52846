"""Matching each line of a file of predictions with its row of the manifest, by the end of the image's path."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rop_worker.datasets.cells import read_whole_number
from rop_worker.datasets.rows import ManifestRow
from rop_worker.files.spreadsheets import TableRow
from rop_worker.text.errors import UserError

Name = tuple[str, ...]  # The folders and the file name of a path.

_LINES_TOLD = 8


class _Match(NamedTuple):
    record: TableRow
    length: int  # How many parts of its path fit the row's.
    is_whole: bool  # Whether those are all of them.


class _PathEndings:
    """The manifest's rows, by every ending of their paths, with and without the file's suffix."""

    def __init__(self, rows: Sequence[ManifestRow]) -> None:
        self._paths = [_parts(str(row.image.absolute())) for row in rows]
        self._root_length = len(_parts(os.path.commonpath([row.image.absolute().parent for row in rows])))
        self._indices: dict[tuple[Name, int], list[int]] = defaultdict(list)
        for index, (row, parts) in enumerate(zip(rows, self._paths, strict=True)):
            *folders, file_name = parts
            for last in {file_name, PurePosixPath(file_name).stem}:
                for start in range(len(parts)):
                    self._indices[(*folders[start:], last), row.frame].append(index)

    def longest(self, name: Name, frame: int) -> tuple[int, list[int]]:
        """Return the length of the longest ending of a name that some rows have, and those rows' indices."""
        for length in range(len(name), 0, -1):
            indices = self._indices.get((name[-length:], frame))
            if indices:
                return length, indices
        return 0, []

    def length_in_set(self, index: int) -> int:
        """Count the parts of a row's path below the folder that holds all the photographs."""
        return len(self._paths[index]) - self._root_length


def match_names(
    path: Path, records: Sequence[TableRow], rows: Sequence[ManifestRow]
) -> tuple[list[tuple[TableRow, ManifestRow]], list[int]]:
    """Pair each row with the record whose path ends most like its own. Also return the lines that fit no row."""
    refuse_repeats(rows)
    endings = _PathEndings(rows)
    best: dict[int, _Match] = {}
    for record in records:
        where = f"{path} line {record.line}, column image"
        name = _parts(record.cells["image"])
        frame = record.read(path, "frame", read_whole_number) or 1
        if not name:
            raise UserError(f"{where}: it is empty")
        length, found = endings.longest(name, frame)
        match = _Match(record, length, is_whole=length == len(name))
        if len(found) > 1:
            exact = [index for index in found if endings.length_in_set(index) == length]
            if len(exact) != 1 and match.is_whole:
                lines = line_list([rows[index].line for index in found])
                raise UserError(f"{where}: the name fits the manifest's {lines}; give its folder and suffix too")
            found = exact
        if len(found) != 1:
            continue

        (index,) = found
        earlier = best.get(index)
        if earlier and (match.length == earlier.length or (match.is_whole and earlier.is_whole)):
            raise UserError(f"{where}: line {earlier.record.line} names it too")
        if earlier is None or match.length > earlier.length:
            best[index] = match

    pairs = [(best[index].record, rows[index]) for index in sorted(best)]
    used = {record.line for record, _ in pairs}
    return pairs, [record.line for record in records if record.line not in used]


def refuse_repeats(rows: Sequence[ManifestRow]) -> None:
    """Raise UserError if two rows name one photograph."""
    first: dict[tuple[Path, int], ManifestRow] = {}
    for row in rows:
        earlier = first.setdefault((row.image, row.frame), row)
        if earlier is not row:
            raise UserError(f"manifest line {row.line}, column image: line {earlier.line} names it too")


def line_list(lines: Sequence[int]) -> str:
    """Return the first few line numbers, in words for a message."""
    word = "lines" if len(lines) > 1 else "line"
    text = f"{word} {', '.join(map(str, lines[:_LINES_TOLD]))}"
    if len(lines) > _LINES_TOLD:
        text += f" and {len(lines) - _LINES_TOLD} more"
    return text


def _parts(name: str) -> Name:
    return tuple(part for part in name.casefold().replace("\\", "/").split("/") if part not in ("", ".", ".."))
