"""Which row of the manifest a line of predictions is about."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rop_worker.datasets.cells import read_whole_number
from rop_worker.datasets.rows import ManifestRow
from rop_worker.files.spreadsheets import TableRow
from rop_worker.text.errors import UserError

Name = tuple[str, ...]

_LINES_TOLD = 8


def match_names(
    path: Path, records: Sequence[TableRow], rows: Sequence[ManifestRow]
) -> tuple[list[tuple[TableRow, ManifestRow]], list[int]]:
    """Each record with the row whose path ends most like its own, and the lines of those that fit no row."""
    refuse_repeats(rows)
    paths = [_parts(str(row.image.absolute())) for row in rows]
    root = len(_parts(os.path.commonpath([row.image.absolute().parent for row in rows])))
    endings: dict[tuple[Name, int], list[int]] = defaultdict(list)
    for at, (row, parts) in enumerate(zip(rows, paths, strict=True)):
        for last in {parts[-1], PurePosixPath(parts[-1]).stem}:
            for start in range(len(parts)):
                endings[(*parts[start:-1], last), row.frame].append(at)

    best: dict[int, tuple[int, TableRow]] = {}
    for record in records:
        name, frame = _parts(record.cells["image"]), record.read(path, "frame", read_whole_number) or 1
        if not name:
            raise UserError(f"{path} line {record.line}, column image: it is empty")
        length = next((n for n in range(len(name), 0, -1) if (name[-n:], frame) in endings), 0)
        found = endings.get((name[-length:], frame), [])
        if len(found) > 1:
            whole = [at for at in found if len(paths[at]) - root == length]
            if len(whole) != 1 and length == len(name):
                raise UserError(
                    f"{path} line {record.line}, column image: the name fits the manifest's "
                    f"{line_list([rows[at].line for at in found])}; give its folder and suffix too"
                )
            found = whole
        if len(found) == 1:
            longest, earlier = best.get(found[0], (0, record))
            if length == longest or (length, longest) == (len(name), len(_parts(earlier.cells["image"]))):
                raise UserError(f"{path} line {record.line}, column image: line {earlier.line} names it too")
            if length > longest:
                best[found[0]] = length, record
    used = {record.line for _, record in best.values()}
    return [(best[at][1], rows[at]) for at in sorted(best)], [r.line for r in records if r.line not in used]


def refuse_repeats(rows: Sequence[ManifestRow]) -> None:
    """Raise UserError if two rows name one photograph."""
    first: dict[tuple[Path, int], ManifestRow] = {}
    for row in rows:
        if (earlier := first.setdefault((row.image, row.frame), row)) is not row:
            raise UserError(f"manifest line {row.line}, column image: line {earlier.line} names it too")


def line_list(lines: Sequence[int]) -> str:
    """The first few line numbers, for a message."""
    more = f" and {len(lines) - _LINES_TOLD} more" if len(lines) > _LINES_TOLD else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_LINES_TOLD]))}{more}"


def _parts(name: str) -> Name:
    return tuple(part for part in name.casefold().replace("\\", "/").split("/") if part not in ("", ".", ".."))
