"""Choosing an operating point on a site's own infants, and copying a bundle with that point or the site's plus."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rop_clinical import PlusCutOffs
from rop_worker.datasets.groups import pick
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.conformal import conformal_threshold
from rop_worker.evaluation.units import Level, answers_of, truth_of, units_of
from rop_worker.grading.bundle.card import Card, SitePlus, SitePoint
from rop_worker.grading.bundle.folder import CARD
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError

FEWEST_POSITIVES = 10
_ROUNDING = 0.00005  # A bundle reports four decimals, but compares the whole number.
# A set whose cases are all plain says nothing of faint ones. Whatever it shows, ROP that is likely is never normal.
_HIGHEST_THRESHOLD = 0.5
_SUFFIX = "-site-"


def labelled_units(rows: Sequence[ManifestRow], level: Level, wanted: float) -> tuple[list[list[int]], list[list[int]]]:
    """Return the units with ROP and those without. Raises UserError if they cannot support the `wanted` sensitivity."""
    positives = []
    negatives = []
    for unit in units_of(rows, level):
        has_rop = truth_of(pick(rows, unit), level).rop
        if has_rop:
            positives.append(unit)
        elif has_rop is False:
            negatives.append(unit)
    patients = len({rows[unit[0]].patient for unit in positives})
    needed = max(FEWEST_POSITIVES, math.ceil(round(wanted / (1 - wanted), 9)))
    if patients < needed:
        raise UserError(
            f"a sensitivity of {wanted} needs at least {needed} patients labelled with ROP at {level} level, "
            f"and the test set has {patients}"
        )
    if not negatives:
        raise UserError(f"the test set has nothing labelled as free of ROP at {level} level, to show the point's cost")
    return positives, negatives


def choose_point(
    rows: Sequence[ManifestRow],
    predictions: Sequence[Prediction],
    level: Level,
    wanted: float,
    card: Card | None = None,
) -> SitePoint:
    """Choose the conformal threshold: the highest ROP probability that gives new patients the `wanted` sensitivity.

    A threshold that only just sufficed for these patients would often fall short on the next ones.
    """
    positives, negatives = labelled_units(rows, level, wanted)
    present = min(thresholds_of(card)) if card else 0.0
    units = zip(units_of(rows, level), answers_of(rows, predictions, level), strict=True)
    answers = {unit[0]: answer.rop_probability for unit, answer in units if answer}

    def score(unit: list[int]) -> float | None:
        for image in pick(predictions, unit):
            if image.flagged and image.rop_probability is not None and image.rop_probability < present - _ROUNDING:
                return math.inf  # Another finding flags it, whatever the threshold.
        return answers[unit[0]]

    # What is ungradable reaches a reader anyway, but is no evidence about a threshold.
    scores = []
    patients = set()
    for unit in positives:
        found = score(unit)
        if found is not None:
            scores.append(found)
            patients.add(rows[unit[0]].patient)
    threshold = conformal_threshold(scores, miss_rate=1 - wanted)
    if threshold is None or len(patients) < FEWEST_POSITIVES:
        raise UserError(
            f"only {len(scores)} of the {len(positives)} cases of ROP have a rop_probability, "
            f"too few to support a sensitivity of {wanted}"
        )
    if math.isinf(threshold):
        threshold = present
    elif card:
        threshold = max(0.0, round(threshold - _ROUNDING, 8))
        threshold = min(threshold, _HIGHEST_THRESHOLD)
    return SitePoint(
        normal_below=threshold,
        wanted_sensitivity=wanted,
        level=level.value,
        positives=len(positives),
        negatives=len(negatives),
    )


def thresholds_of(card: Card) -> list[float]:
    """Return the thresholds for normal that a site's point replaces: the grading network's and any classifier's."""
    card = card.at_site_point()
    return [part.normal_below[OperatingPoint.BALANCED] for part in (card.thresholds, card.classifier) if part]


def may_change(prediction: Prediction, card: Card, point: SitePoint) -> bool:
    """Whether a photograph may be graded differently at the new point, and so must be graded again.

    One whose probability lies between the old and new thresholds may. So may a refused one, since a poor photograph is
    graded if it is suspect. With a classifier, so may any above the lowest threshold: only the higher of the two
    networks' probabilities is reported.
    """
    present = thresholds_of(card)
    low = min(*present, point.normal_below)
    high = max(*present, point.normal_below) if len(present) == 1 else 1
    return prediction.rop_probability is None or low - _ROUNDING <= prediction.rop_probability <= high + _ROUNDING


def with_point(card: Card, point: SitePoint, digests: Sequence[str]) -> Card:
    """Return the card with a site's operating point, chosen on the photographs that have these digests."""
    return _as_new_version(card, site_point=point, data=card.data | {"site_point_sha256": sorted(digests)})


def with_plus_cut_offs(card: Card, cut_offs: PlusCutOffs, digests: Sequence[str]) -> Card:
    """Return the card with a site's cut-offs for plus, fitted to the photographs that have these digests."""
    norms = card.thresholds.vascular.model_copy(update={"site": SitePlus(**asdict(cut_offs))})
    thresholds = card.thresholds.model_copy(update={"vascular": norms})
    return _as_new_version(card, thresholds=thresholds, data=card.data | {"site_plus_sha256": sorted(digests)})


def _as_new_version(card: Card, **changes: Any) -> Card:
    """Change the card and its version, so that no grade saved under the old thresholds is taken for a new one."""
    changed = card.model_copy(update=changes)
    marked = [changed.weights_sha256]
    if changed.site_point:
        marked.append(str(changed.site_point.normal_below))
    if changed.thresholds.vascular.site:
        marked.append(changed.thresholds.vascular.site.model_dump_json())
    mark = hashlib.sha256(" ".join(marked).encode()).hexdigest()[:8]
    is_a_sites = card.site_point or card.thresholds.vascular.site
    version = card.version.rsplit(_SUFFIX, 1)[0] if is_a_sites else card.version
    return changed.model_copy(update={"version": f"{version}{_SUFFIX}{mark}"})


def copy_bundle(source: Path, card: Card, target: Path) -> None:
    """Copy a bundle's files into the folder `target`, with this card in place of its own."""
    target.mkdir(exist_ok=True)
    for file in filter(Path.is_file, source.iterdir()):
        shutil.copyfile(file, target / file.name)
    write_card(target, card)


def write_card(folder: Path, card: Card) -> None:
    """Write the card of the bundle in a folder."""
    (folder / CARD).write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")
