"""Writing text files and CSV tables, with errors that a user can act on."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path

from rop_worker.files.atomic import replacing
from rop_worker.text.errors import UserError


def write_whole(path: Path, text: str, *, errors: str = "strict") -> None:
    """Write a text file. What it held stays if this fails. Raises UserError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors=errors, newline="")
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}") from None
    except UnicodeEncodeError:
        raise UserError(f"{path} cannot be written: a file's name is not UTF-8; rename it") from None


def write_table(
    path: Path, columns: Iterable[str], records: Sequence[Mapping[str, str]], always: Iterable[str] = ()
) -> None:
    """Write a CSV file. Columns that no record fills are left out, but for those of `always`."""
    filled = set(always)
    for record in records:
        filled.update(column for column, cell in record.items() if cell)
    kept = [column for column in dict.fromkeys(columns) if column in filled]
    text = StringIO()
    writer = csv.DictWriter(text, kept, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    write_whole(path, text.getvalue())
