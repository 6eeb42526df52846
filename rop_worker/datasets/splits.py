"""Folds and a held-out share that no patient crosses."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from rop_worker.datasets.groups import connected, pick
from rop_worker.datasets.labels import given
from rop_worker.datasets.rows import ManifestRow
from rop_worker.text.errors import UserError

Strata = Counter[Hashable]  # How often each thing that a split balances occurs: a label at a site, for example.

_TRAINING, _HELD_OUT = range(2)


def check_split(rows: Iterable[ManifestRow]) -> None:
    """Raise UserError if a patient or a file is in two folds, or is both held out and not."""
    first_rows: dict[Hashable, ManifestRow] = {}
    first_in_a_fold: dict[Hashable, ManifestRow] = {}
    for row in rows:
        for key in _keys_of(row):
            kind, _ = key
            first = first_rows.setdefault(key, row)
            if first.held_out != row.held_out:
                raise _leak(row, first, "held_out", f"the same {kind} is both held out and not")
            if row.fold is None or row.held_out:
                continue
            first = first_in_a_fold.setdefault(key, row)
            if first.fold != row.fold:
                raise _leak(row, first, "fold", f"the same {kind} is in two folds, {first.fold} and {row.fold}")


def split(rows: Sequence[ManifestRow], *, folds: int = 5, hold_out: float = 0.0, seed: int = 0) -> list[ManifestRow]:
    """Make a stratified split of whole patients, so that each part has its share of every site, camera and label.

    Whoever was held out stays so, and counts towards `hold_out`. With few patients there are fewer folds.
    """
    groups = patient_groups(rows)
    strata = []
    held_out = set()
    for number, group in enumerate(groups):
        members = pick(rows, group)
        strata.append(_strata(members))
        if any(row.held_out for row in members):
            held_out.add(number)

    generator = random.Random(seed)
    if hold_out:
        parts = _deal(strata, [1 - hold_out, hold_out], generator, fixed=dict.fromkeys(held_out, _HELD_OUT))
        held_out = {number for number, part in enumerate(parts) if part != _TRAINING}
        if not 0 < len(held_out) < len(groups):
            raise UserError(f"{len(groups)} patients are too few to hold out a share of {hold_out:g}")
    rest = [number for number in range(len(groups)) if number not in held_out]
    equal_shares = [1.0 for _ in range(folds)]
    fold_of = dict(zip(rest, _deal(pick(strata, rest), equal_shares, generator, fixed={}), strict=True))

    dealt = list(rows)
    for number, group in enumerate(groups):
        for index in group:
            dealt[index] = replace(rows[index], fold=fold_of.get(number), held_out=number in held_out)
    return dealt


def mend_split(rows: Sequence[ManifestRow]) -> list[ManifestRow | None]:
    """Move each group of joined patients into the fold that has most of their photographs.

    If some of a group are held out, they stay so, and None stands in place of the others.
    """
    mended: list[ManifestRow | None] = [None] * len(rows)
    for group in patient_groups(rows):
        held_out = [index for index in group if rows[index].held_out]
        if held_out:
            for index in held_out:
                mended[index] = rows[index]
        else:
            ((fold, _),) = Counter(rows[index].fold for index in group).most_common(1)
            for index in group:
                mended[index] = replace(rows[index], fold=fold)
    return mended


def patient_groups(rows: Sequence[ManifestRow]) -> list[list[int]]:
    """Return the indices of the rows that a split keeps together: of one patient, one file or one `joined` name."""
    return connected([list(_keys_of(row)) for row in rows])


def patient_key(name: str) -> str:
    """Return a name without its letter case, or the leading zeros that a spreadsheet drops."""
    return re.sub(r"^0+(?=\d+$)", "", name.casefold())


def _keys_of(row: ManifestRow) -> Iterator[tuple[str, Hashable]]:
    """Yield the row's patients and its file. Rows that share any of these must stay in one part of a split."""
    yield "patient", patient_key(row.patient)
    yield "file", row.image.resolve()
    if row.joined:
        yield "patient", patient_key(row.joined)


def _strata(rows: Iterable[ManifestRow]) -> Strata:
    """Count one patient's images, and their labels, masks and boxes by site and camera."""
    strata: Strata = Counter({"patients": 1})
    for row in rows:
        labels = given(row.exam_labels) | given(row.eye_labels) | given(row.labels)
        labels.pop("plus_score", None)
        boxed = [name for name, boxes in row.boxes.items() if boxes]
        strata["images"] += 1
        strata[row.site, row.camera, None] += 1
        for trait in [*labels.items(), *row.masks, *boxed]:
            strata[row.site, row.camera, trait] += 1
    return strata


def _deal(strata: list[Strata], shares: list[float], generator: random.Random, fixed: dict[int, int]) -> list[int]:
    """Return the part that each group of rows goes to. `shares` are the parts' sizes; `fixed` maps groups to parts.

    The groups are dealt greedily, each to the part that it unbalances least. Fixed groups go first, and then those
    that hold most of some rare stratum.
    """
    totals: Strata = Counter()
    for counts in strata:
        totals.update(counts)
    portions = []  # For each group, its share of each stratum.
    for counts in strata:
        portions.append({stratum: count / totals[stratum] for stratum, count in counts.items()})

    def turn_of(group: int) -> tuple[bool, int]:
        largest = max(portions[group].values())
        return group not in fixed, -math.floor(math.log2(largest))  # Rounded, so that the seed orders similar groups.

    shuffled = generator.sample(range(len(strata)), len(strata))
    filled: list[defaultdict[Hashable, float]] = [defaultdict(float) for _ in shares]
    parts = [0] * len(strata)
    for group in sorted(shuffled, key=turn_of):
        portion = portions[group].items()
        costs = []
        for part, share in zip(filled, shares, strict=True):
            growth_of_squares = sum(size * (2 * part[stratum] + size) for stratum, size in portion)
            costs.append(growth_of_squares / share)
        chosen = fixed.get(group, costs.index(min(costs)))
        parts[group] = chosen
        for stratum, size in portion:
            filled[chosen][stratum] += size
    return parts


def _leak(row: ManifestRow, first: ManifestRow, column: str, fault: str) -> UserError:
    return UserError(
        f"the split leaks at line {row.line}, column {column}: with line {first.line}, {fault}, "
        "so test figures would be too good; `rop data split` makes a split that does not"
    )
