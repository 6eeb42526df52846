"""From the rows that were read to a manifest, with its credit and notes beside it."""

from collections.abc import Sequence
from pathlib import Path

from rop_worker.datasets.credit import add_credit
from rop_worker.datasets.manifest import reconcile, write_manifest
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import Advance, find_copies, fingerprint_rows, merge_copies
from rop_worker.datasets.splits import check_split
from rop_worker.datasets.writing import write_whole
from rop_worker.text.errors import UserError


def distinct_rows(rows: Sequence[ManifestRow], out: Path, notes: Notes, advance: Advance) -> list[ManifestRow]:
    """Return one row for each distinct photograph that can be read."""
    photographs = []
    for row, found in zip(rows, fingerprint_rows(rows, advance), strict=True):
        if isinstance(found, UserError):
            # The error names the file already, unless the row came from a manifest.
            case = f"{row.image} ({found})" if row.line else found
            notes.add("Images left out, because they cannot be read", case)
        else:
            photographs.append(found)
    merged = merge_copies(find_copies(photographs), notes)
    if not merged:
        raise UserError(f"no image is left for {out}. {'. '.join(notes.summary())}")
    return reconcile(out, merged)


def save(rows: Sequence[ManifestRow], out: Path, notes: Notes, credits: Sequence[str]) -> None:
    """Write the credit, the notes and then the manifest, so that it never stands without its credit."""
    check_split(rows)
    add_credit(out.parent, *credits)
    if notes.cases:
        write_whole(notes_file(out), notes.text(), errors="backslashreplace")
    else:
        notes_file(out).unlink(missing_ok=True)
    write_manifest(out, rows)


def notes_file(manifest: Path) -> Path:
    """Return the path of the notes that stand beside a manifest."""
    return manifest.with_suffix(".notes.txt")
