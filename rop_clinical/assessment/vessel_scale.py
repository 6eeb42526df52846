"""From the tortuosity and calibre of the vessels around the disc to a score, and from the score to a grade of plus."""

from dataclasses import dataclass
from statistics import NormalDist

from rop_clinical.grades import Basis, Grade, Plus, at_least, not_assessed


@dataclass(frozen=True)
class Vascular:
    """The vessels around the disc, as one score and its place among normal infants."""

    score: float  # In standard deviations above the mean of normal infants.
    percentile: float  # 0-100.


@dataclass(frozen=True)
class PlusCutOffs:
    """The vascular scores at which pre-plus and plus begin."""

    pre_plus: float
    plus: float

    def estimate(self, score: float) -> Plus:
        """Return the grade that a score falls in."""
        if score >= self.plus:
            return Plus.PLUS
        if score >= self.pre_plus:
            return Plus.PRE_PLUS
        return Plus.NORMAL


@dataclass(frozen=True)
class VesselScale:
    """How one model scores vessels. It is stored with an image's findings, since a map is drawn without the model."""

    per_tortuosity: float  # Standard deviations for each unit of the logarithm of tortuosity.
    per_calibre: float  # Standard deviations for each unit of the logarithm of calibre.
    offset: float
    tortuous_from: float  # The logarithm of a tortuosity that few normal infants reach.
    cut_offs: PlusCutOffs | None  # None if the model has learnt plus, which then takes the place of the measure.

    def score(self, log_tortuosity: float, log_calibre: float) -> Vascular:
        """Place these vessels among those of normal infants."""
        score = self.per_tortuosity * log_tortuosity + self.per_calibre * log_calibre + self.offset
        return Vascular(round(score, 2), round(100 * NormalDist().cdf(score), 2))

    def grade(self, vascular: Vascular) -> Grade[Plus]:
        """Grade a score. A measure can miss what an expert would see, so it never rules out worse vessels."""
        if self.cut_offs is None:
            return not_assessed(Plus)
        estimate = self.cut_offs.estimate(vascular.score)
        if estimate is Plus.PLUS:
            return Grade(Plus.PLUS, at_least(Plus.PRE_PLUS), Basis.MEASURED)
        return Grade(estimate, frozenset({estimate}), Basis.MEASURED, at_least(estimate) - {estimate})
