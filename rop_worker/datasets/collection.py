"""Several manifests as one: what is wrong with them, and what they hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rop_worker.datasets.labels import LABELS, given, spell
from rop_worker.datasets.manifest import manifest_file, read_manifest, reconcile
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import (
    Advance,
    IdentifiedRow,
    contradictory,
    describe,
    find_copies,
    fingerprint_rows,
)
from rop_worker.datasets.splits import check_split, patient_key
from rop_worker.text.errors import UserError

Manifests = Mapping[Path, Sequence[ManifestRow]]


def read_manifests(paths: Sequence[Path]) -> dict[Path, list[ManifestRow]]:
    """Read each manifest once, however often it is named."""
    files = {manifest_file(path).resolve(): manifest_file(path) for path in paths}
    return {file: read_manifest(file) for file in files.values()}


def merge_manifests(manifests: Manifests, notes: Notes) -> list[ManifestRow]:
    """Join the manifests' rows. A name in two of them is one patient, unless their sites differ."""
    names: dict[tuple[Path, str], str] = {}
    for key, firsts in _namesakes(manifests).items():
        first, apart = next(iter(firsts.values())), _at_two_sites(firsts)
        if not apart:
            notes.add("Patients named in more than one manifest, each taken for one infant", first.patient)
        names |= {(at, key): f"{row.site}:{row.patient}" if apart else first.patient for at, row in firsts.items()}
    together = []
    for path, rows in manifests.items():
        if len({row.patient for row in rows}) == len(rows) > 1:
            notes.add(f"Every image of {path} has a patient of its own; if some show one infant, the split leaks")
        for row in rows:
            name = names.get((path, patient_key(row.patient)), row.patient)
            together.append(
                row if name == row.patient else replace(row, patient=name, joined=row.joined or row.patient)
            )
    return reconcile(Path(" + ".join(map(str, manifests))), together)


def check_manifests(manifests: Manifests, advance: Advance) -> Iterator[tuple[bool, str]]:
    """Yield each leak, duplicate and unreadable file, and whether it is a fault. Rows are named by line alone."""
    places = {id(row): f"{path} line {row.line}" for path, rows in manifests.items() for row in rows}
    homes = {id(row): path for path, rows in manifests.items() for row in rows}
    photographs = []
    for path, rows in manifests.items():
        try:
            check_split(rows)
        except UserError as error:
            yield True, f"{path}: {error}"
        for found in fingerprint_rows(rows, advance):
            if isinstance(found, UserError):
                yield True, f"{path}: {found}"
            else:
                photographs.append(found)
                yield from ((True, f"{places[id(found.row)]}, {fault}") for fault in _drawing_faults(found))
    for firsts in _namesakes(manifests).values():
        if len({row.held_out for row in firsts.values()}) > 1 and not _at_two_sites(firsts):
            listed = " and ".join(places[id(row)] for row in firsts.values())
            yield True, f"Leak: {listed} are of the same patient, who is both held out and not"
    for copies in find_copies(photographs):
        if len(copies) == 1:
            continue
        same = [copy.row for copy in copies]
        kind = "the same file" if len({copy.digest for copy in copies}) == 1 else "the same photograph"
        listed = f"{' and '.join(places[id(row)] for row in same)} are {kind}"
        folds = {(homes[id(row)], row.fold) for row in same if row.fold is not None}  # Each manifest numbers its own.
        leaks = len({row.held_out for row in same}) > 1 or len(folds) > len({home for home, _ in folds})
        if disputed := contradictory(same):
            yield True, f"Contradiction: {listed}, labelled {' / '.join(describe(row) or 'nothing' for row in same)}"
        if leaks:
            yield True, f"Leak: {listed}, on two sides of the split"
        if not disputed and not leaks:
            yield False, f"Duplicate: {listed}"


def contents(rows: Sequence[ManifestRow]) -> list[str]:
    """A few lines that count the images, patients and labels."""
    lines = [f"{len(rows):,} images of {len({row.patient for row in rows}):,} patients"]
    tallies = {"site": Counter(row.site for row in rows if row.site)}
    tallies["fold"] = Counter("held out" if row.held_out else spell(row.fold) or "none" for row in rows)
    for prefix in ("", "eye_", "exam_"):
        known = [given(getattr(row, f"{prefix}labels")) for row in rows]
        for name in LABELS:
            values = (labels[name] for labels in known if name in labels)
            tallies[prefix + name] = Counter("given" if name == "plus_score" else spell(value) for value in values)
    tallies["blind"] = Counter(spell(row.blind) for row in rows if row.blind is not None)
    tallies["reader_code"] = Counter(row.reader_code for row in rows if row.reader_code)
    tallies["masks"] = Counter(name for row in rows for name in row.masks)
    tallies["boxes"] = Counter(name for row in rows for name, boxes in row.boxes.items() if boxes)
    tallies["readers"] = Counter(name for row in rows for name in row.readers)
    for name, tally in tallies.items():
        if tally:
            lines.append(f"  {name:<16} " + "  ".join(f"{value}: {count:,}" for value, count in sorted(tally.items())))
    return lines


def _namesakes(manifests: Manifests) -> dict[str, dict[Path, ManifestRow]]:
    """For each patient's name that several manifests have, its first row in each."""
    homes: dict[str, dict[Path, ManifestRow]] = {}
    for path, rows in manifests.items():
        for row in rows:
            homes.setdefault(patient_key(row.patient), {}).setdefault(path, row)
    return {key: firsts for key, firsts in homes.items() if len(firsts) > 1}


def _at_two_sites(firsts: Mapping[Path, ManifestRow]) -> bool:
    return len({row.site.casefold() for row in firsts.values()} - {""}) > 1


def _drawing_faults(photograph: IdentifiedRow) -> Iterator[str]:
    columns, rows = photograph.size
    for name, path in photograph.row.masks.items():
        try:
            if read_mask(path).shape != (rows, columns):
                yield f"column {name}: the mask is not of its image's size, {columns} x {rows}"
        except UserError:
            yield f"column {name}: the mask is damaged, or is not JPEG or PNG"
    for name, boxes in photograph.row.boxes.items():
        if any(right > columns + 1 or bottom > rows + 1 for _, _, right, bottom in boxes):
            yield f"column box_{name}: a box reaches outside the image, which is {columns} x {rows}"
