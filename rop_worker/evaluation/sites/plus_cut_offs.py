"""The vascular scores at which pre-plus and plus begin, fitted to a site's own grades of plus. Nothing is trained."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from rop_clinical import Basis, Plus, PlusCutOffs, rank
from rop_clinical.grades import highest
from rop_worker.datasets.groups import pick
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.bundle_run import Graded
from rop_worker.evaluation.statistics.intervals import Json
from rop_worker.evaluation.units import Level, truth_of, units_of
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.results import PLUS_OUTPUTS
from rop_worker.text.errors import UserError

FEWEST_INFANTS = 10  # Of each grade.
_LEAST_AUC = 0.7
_LEAST_ABOVE_NORMAL = {Plus.PRE_PLUS: 2.0, Plus.PLUS: 3.0}  # In standard deviations of the site's normal eyes.


@dataclass(frozen=True)
class PlusCase:
    """An eye at one exam, or a single photograph, with an expert's grade of plus."""

    rows: Sequence[ManifestRow]
    plus: Plus

    @property
    def infant(self) -> str:
        """Return the patient whose photographs these are."""
        return self.rows[0].patient


def labelled_cases(rows: Sequence[ManifestRow], card: Card) -> list[PlusCase]:
    """List each eye that has a grade of plus, and each other photograph that has one.

    Raises UserError if the model does not use cut-offs, or if the grades are too few to fit them to.
    """
    if PLUS_OUTPUTS[0] in card.thresholds.outputs:
        raise UserError(f"model {card.version} has learnt plus from labels, so it has no cut-offs to fit")
    rows = [row for row in rows if row.basis is Basis.EXPERT_LABELLED]
    cases = []
    in_eyes: set[int] = set()
    for unit in units_of(rows, Level.EYE):
        eye = pick(rows, unit)
        plus = truth_of(eye, Level.EYE).plus
        if plus is not None:
            cases.append(PlusCase(eye, plus))
            in_eyes.update(row.line for row in eye)

    cases += [PlusCase([row], row.labels.plus) for row in rows if row.labels.plus and row.line not in in_eyes]
    _require_enough(cases, "the test set has")
    return cases


def fit_cut_offs(cases: Sequence[PlusCase], graded: Mapping[int, Graded], card: Card) -> tuple[PlusCutOffs, Json]:
    """Return the cut-offs, and what they and the model's own make of these cases. Raises UserError."""
    scored = [(case, _score(case, graded)) for case in cases]
    measured = [case for case, score in scored if score is not None]
    scores = [score for _, score in scored if score is not None]
    _require_enough(measured, "the vessels could be measured in")
    plus = _cut_off(measured, scores, Plus.PLUS)
    cut_offs = PlusCutOffs(min(_cut_off(measured, scores, Plus.PRE_PLUS), plus), plus)
    figures = {
        "infants": _infants(measured),
        "measured": len(measured),
        "not_measured": len(cases) - len(measured),
        "before": _outcome(measured, scores, card.thresholds.vascular.cut_offs),
        "after": _outcome(measured, scores, cut_offs),
    }
    return cut_offs, figures


def _score(case: PlusCase, graded: Mapping[int, Graded]) -> float | None:
    """Take the highest score of the views and their map, since an eye takes the worst plus of them all."""
    images = [graded[row.line].findings for row in case.rows]
    found = [image.vascular for image in images if image.gradable]
    if len(images) > 1:
        found += [eye_map.vascular for eye_map in graded[case.rows[0].line].joined.maps_of(images)]
    return highest(vascular.score for vascular in found if vascular)


def _cut_off(cases: Sequence[PlusCase], scores: Sequence[float], grade: Plus) -> float:
    """Find where sensitivity and specificity for this grade or worse add up to the most (Youden's index).

    Most infants are healthy, so the cut-off also keeps well above the site's normal eyes.
    """
    truths = [rank(case.plus) >= rank(grade) for case in cases]
    # An infant counts once for each grade that it had, however often it was photographed.
    repeats = Counter((case.infant, case.plus) for case in cases)
    weights = [1 / repeats[case.infant, case.plus] for case in cases]
    auc = roc_auc_score(truths, scores, sample_weight=weights)
    if auc < _LEAST_AUC:
        raise UserError(
            f"the vascular score does not tell {grade} from milder vessels in these infants: its AUC is {auc:.2f}, "
            f"and a cut-off needs {_LEAST_AUC}; check the labels, or train on them"
        )
    false_rates, true_rates, thresholds = roc_curve(truths, scores, sample_weight=weights, drop_intermediate=False)
    index = (true_rates - false_rates).round(9)
    best = np.flatnonzero(index == index.max())[-1]  # Of equals, the most sensitive.
    normal = [score for case, score in zip(cases, scores, strict=True) if case.plus is Plus.NORMAL]
    lowest = np.mean(normal) + _LEAST_ABOVE_NORMAL[grade] * np.std(normal, ddof=1)
    return round(float(max((thresholds[best] + thresholds[best + 1]) / 2, lowest)), 3)


def _outcome(cases: Sequence[PlusCase], scores: Sequence[float], cut_offs: PlusCutOffs) -> Json:
    """Count the cases by the expert's grade, and then by the one that these cut-offs give."""
    counts = Counter(zip((case.plus for case in cases), map(cut_offs.estimate, scores), strict=True))
    table = {}
    for truth in Plus:
        table[truth.value] = {estimate.value: counts[truth, estimate] for estimate in Plus}
    return asdict(cut_offs) | {"counts": table}


def _infants(cases: Sequence[PlusCase]) -> dict[str, int]:
    """Count the infants of each grade."""
    counts = {}
    for grade in Plus:
        counts[grade.value] = len({case.infant for case in cases if case.plus is grade})
    return counts


def _require_enough(cases: Sequence[PlusCase], where: str) -> None:
    infants = _infants(cases)
    if min(infants.values()) < FEWEST_INFANTS:
        found = ", ".join(f"{count} {grade}" for grade, count in infants.items())
        raise UserError(
            f"fitting the cut-offs for plus needs {FEWEST_INFANTS} infants of each grade, by an expert's label "
            f"of an eye or a photograph, and {where} {found}"
        )
