"""Folds and a held-out share that no patient crosses."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from rop_worker.datasets.groups import connected
from rop_worker.datasets.labels import given
from rop_worker.datasets.rows import ManifestRow
from rop_worker.text.errors import UserError

Strata = Counter[Hashable]


def check_split(rows: Iterable[ManifestRow]) -> None:
    """Raises UserError if a patient or a file is in two folds, or both held out and not."""
    sides: dict[Hashable, ManifestRow] = {}
    folds: dict[Hashable, ManifestRow] = {}
    for row in rows:
        for key in _ties(row):
            if (first := sides.setdefault(key, row)).held_out != row.held_out:
                raise _leak(row, first, "held_out", f"the same {key[0]} is both held out and not")
            if row.fold is not None and not row.held_out and (first := folds.setdefault(key, row)).fold != row.fold:
                raise _leak(row, first, "fold", f"the same {key[0]} is in two folds, {first.fold} and {row.fold}")


def split(rows: Sequence[ManifestRow], *, folds: int = 5, hold_out: float = 0.0, seed: int = 0) -> list[ManifestRow]:
    """Deal whole patients, so that each part has its share of every site, camera and label.

    Whoever was held out stays so, and counts towards `hold_out`. With few patients there are fewer folds.
    """
    groups = patient_groups(rows)
    strata = [_strata(rows[place] for place in group) for group in groups]
    held = {number for number, group in enumerate(groups) if any(rows[place].held_out for place in group)}
    generator = random.Random(seed)
    if hold_out:
        sides = _deal(strata, [1 - hold_out, hold_out], generator, dict.fromkeys(held, 1))
        held = {number for number, side in enumerate(sides) if side}
        if not 0 < len(held) < len(groups):
            raise UserError(f"{len(groups)} patients are too few to hold out a share of {hold_out:g}")
    rest = [number for number in range(len(groups)) if number not in held]
    dealt = _deal([strata[number] for number in rest], [1.0] * folds, generator, {})
    fold_of = dict(zip(rest, dealt, strict=True))
    group_of = {place: number for number, group in enumerate(groups) for place in group}
    return [replace(row, fold=fold_of.get(group_of[n]), held_out=group_of[n] in held) for n, row in enumerate(rows)]


def mend_split(rows: Sequence[ManifestRow]) -> list[ManifestRow | None]:
    """Move each group of joined patients into the fold that has most of their photographs.

    If some of a group are held out, they stay so, and None stands in place of the others.
    """
    mended: list[ManifestRow | None] = [None] * len(rows)
    for group in patient_groups(rows):
        held_out = [place for place in group if rows[place].held_out]
        if held_out:
            for place in held_out:
                mended[place] = rows[place]
        else:
            ((fold, _),) = Counter(rows[place].fold for place in group).most_common(1)
            for place in group:
                mended[place] = replace(rows[place], fold=fold)
    return mended


def patient_groups(rows: Sequence[ManifestRow]) -> list[list[int]]:
    """Return the places of the rows that a split keeps together: of one patient, one file or one `joined` name."""
    return connected([list(_ties(row)) for row in rows])


def patient_key(name: str) -> str:
    """A name without its letter case, or the leading zeros that a spreadsheet drops."""
    return re.sub(r"^0+(?=\d+$)", "", name.casefold())


def _ties(row: ManifestRow) -> Iterator[tuple[str, Hashable]]:
    yield "patient", patient_key(row.patient)
    yield "file", row.image.resolve()
    if row.joined:
        yield "patient", patient_key(row.joined)


def _strata(rows: Iterable[ManifestRow]) -> Strata:
    strata: Strata = Counter({"patients": 1})
    for row in rows:
        labels = given(row.exam_labels) | given(row.eye_labels) | given(row.labels)
        labels.pop("plus_score", None)
        traits = [*labels.items(), *row.masks, *(name for name, boxes in row.boxes.items() if boxes)]
        strata.update(["images", (row.site, row.camera, None), *((row.site, row.camera, trait) for trait in traits)])
    return strata


def _deal(strata: list[Strata], shares: list[float], generator: random.Random, fixed: dict[int, int]) -> list[int]:
    """Each group goes where it least unbalances the parts. Those that hold most of some rare stratum go first."""
    totals: Strata = Counter()
    for counts in strata:
        totals.update(counts)
    portions = [{stratum: count / totals[stratum] for stratum, count in counts.items()} for counts in strata]
    order = generator.sample(range(len(strata)), len(strata))
    order.sort(key=lambda n: (n not in fixed, -math.floor(math.log2(max(portions[n].values())))))
    filled: list[defaultdict[Hashable, float]] = [defaultdict(float) for _ in shares]
    parts = [0] * len(strata)
    for number in order:
        portion = portions[number].items()
        costs = [
            sum(size * (2 * part[stratum] + size) for stratum, size in portion) / share
            for part, share in zip(filled, shares, strict=True)
        ]
        parts[number] = fixed.get(number, costs.index(min(costs)))
        for stratum, size in portion:
            filled[parts[number]][stratum] += size
    return parts


def _leak(row: ManifestRow, first: ManifestRow, column: str, fault: str) -> UserError:
    return UserError(
        f"the split leaks at line {row.line}, column {column}: with line {first.line}, {fault}, "
        "so test figures would be too good; `rop data split` makes a split that does not"
    )
