"""Folds and a held-out share that no patient crosses."""

from collections.abc import Hashable, Iterable

from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError


def check_split(rows: Iterable[Row]) -> None:
    """Raises UserError if a patient or a file is in two folds, or both held out and not."""
    sides: dict[Hashable, Row] = {}
    folds: dict[Hashable, Row] = {}
    for row in rows:
        for key in (("patient", row.patient.casefold()), ("file", row.image.resolve())):
            if (first := sides.setdefault(key, row)).held_out != row.held_out:
                raise _leak(row, first, "held_out", f"the same {key[0]} is both held out and not")
            if row.fold is not None and not row.held_out and (first := folds.setdefault(key, row)).fold != row.fold:
                raise _leak(row, first, "fold", f"the same {key[0]} is in two folds, {first.fold} and {row.fold}")


def _leak(row: Row, first: Row, column: str, fault: str) -> UserError:
    return UserError(
        f"the split leaks at line {row.line}, column {column}: with line {first.line}, {fault}, "
        "so test figures would be too good; `rop data split` makes a split that does not"
    )
