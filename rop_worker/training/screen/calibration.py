"""Choosing thresholds from out-of-fold observations."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from rop_worker.grading.bundle.card import Calibration, Linear, Spread, Staging, VascularNorms
from rop_worker.grading.judgement import combine_signs
from rop_worker.grading.results import OperatingPoint
from rop_worker.training.screen.descriptions import Variant
from rop_worker.training.screen.fit_heads import logistic
from rop_worker.training.screen.model_labels import stages
from rop_worker.training.screen.observations import Observation
from rop_worker.training.thresholds import MISSED

# The share of normal views that the whole-image score may flag by itself.
_FLAGGED = {OperatingPoint.SENSITIVE: 0.08, OperatingPoint.BALANCED: 0.04, OperatingPoint.SPECIFIC: 0.01}
PRE_PLUS_PERCENTILE = 97.5
PLUS_PERCENTILE = 99.9
_UNFAMILIAR = 1.25  # Times the novelty of the least familiar infant photographs.
_FOREIGN = 2.0


def calibrate(observations: Sequence[Observation]) -> Calibration:
    originals = [seen for seen in observations if seen.variant is Variant.ORIGINAL]
    head = logistic(
        [np.array(seen.evidence.witnesses) for seen in observations if seen.row.labels.rop is False],
        [np.array(seen.evidence.witnesses) for seen in observations if seen.row.labels.rop],
        strength=0.1,
    )
    rop_logit = Linear(weights=head[:-1].tolist(), bias=float(head[-1]))
    diseased = [rop_logit(seen.evidence.witnesses) for seen in originals if seen.row.labels.rop]
    normals = [seen.evidence for seen in observations if seen.row.labels.rop is False]
    wholes = [evidence.whole_score for evidence in normals]
    false_ridges = [evidence.ridge_strength for evidence in normals]
    novel = float(np.quantile([seen.evidence.novelty for seen in observations], 0.99))
    return Calibration(
        rop_logit=rop_logit,
        normal_below={point: float(expit(np.quantile(diseased, share))) for point, share in MISSED.items()},
        whole_above={point: float(np.quantile(wholes, 1 - share)) for point, share in _FLAGGED.items()},
        alarming_above=float(np.quantile(wholes, 0.99)),
        ridge_above=float(np.quantile(false_ridges, 0.97)),
        clear_ridge_above=float(np.quantile(false_ridges, 0.995)),
        unfamiliar_above=_UNFAMILIAR * novel,
        foreign_above=_FOREIGN * novel,
        vascular=_vascular_norms(originals),
        staging=_staging(originals),
    )


def _spread(values: Sequence[float]) -> Spread:
    return Spread(mean=float(np.mean(values)), deviation=float(np.std(values, ddof=1)))


def _vascular_norms(originals: Sequence[Observation]) -> VascularNorms:
    normals = [seen.evidence.vessels for seen in originals if seen.row.labels.rop is False and seen.evidence.vessels]
    tortuosity = _spread([vessels.log_tortuosity for vessels in normals])
    calibre = _spread([vessels.log_calibre for vessels in normals])
    return VascularNorms(
        tortuosity=tortuosity,
        calibre=calibre,
        combined=_spread([combine_signs(vessels, tortuosity, calibre) for vessels in normals]),
        pre_plus_percentile=PRE_PLUS_PERCENTILE,
        plus_percentile=PLUS_PERCENTILE,
    )


def _staging(originals: Sequence[Observation]) -> Staging:
    """Regress the mean of the two passes on the ridge's look, and cut so that each stage keeps its share."""
    staged = [(seen.evidence.ridge.look, stages(seen.row.image)) for seen in originals if seen.evidence.ridge]
    looks = np.array([look for look, labels in staged if labels])
    passes = np.array([labels for _, labels in staged if labels])
    scaler = StandardScaler().fit(looks)
    model = Ridge(alpha=10).fit(scaler.transform(looks), passes.mean(axis=1))
    weights = model.coef_ / scaler.scale_
    score = Linear(weights=weights.tolist(), bias=float(model.intercept_ - weights @ scaler.mean_))
    stage_2, stage_3 = np.quantile([score(look) for look in looks], [(passes < 2).mean(), (passes < 3).mean()])
    return Staging(score=score, stage_2=stage_2, stage_3=stage_3)
