"""The card of a model bundle: everything about a model except its weights."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rop_clinical import Basis, Severity
from rop_worker.grading.results import OperatingPoint

FORMAT_VERSION: Literal[1] = 1

Architecture = Annotated[str, Field(pattern=r"^\w+$")]  # A name in timm.
ByPoint = Annotated[dict[OperatingPoint, float], Field(min_length=len(OperatingPoint))]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackbonePin(_Frozen):
    architecture: Architecture
    repository: str  # On the Hugging Face hub.
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Preprocessing(_Frozen):
    view_size: int
    illumination_sigma: float
    backbone_grid: int


class Linear(_Frozen):
    weights: list[float]
    bias: float

    def __call__(self, values: list[float]) -> float:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True)) + self.bias


class Spread(_Frozen):
    mean: float
    deviation: float = Field(gt=0)

    def z(self, value: float) -> float:
        return (value - self.mean) / self.deviation


class VascularNorms(_Frozen):
    """Vessels around the disc in normal infants."""

    tortuosity: Spread
    calibre: Spread
    combined: Spread
    pre_plus_percentile: float
    plus_percentile: float


class Staging(_Frozen):
    score: Linear  # Over the ridge's look.
    stage_2: float
    stage_3: float


class Calibration(_Frozen):
    """What turns measurements into grades. All of it is fitted to out-of-fold measurements."""

    rop_logit: Linear  # Over the witnesses.
    normal_below: ByPoint  # ROP probabilities.
    # The whole-image score alone can withhold normal, since plus or a detachment has no ridge.
    whole_above: ByPoint
    alarming_above: float  # A whole-image score that must reach a reader, however poor the image.
    ridge_above: float  # A ridge this strong is reported in a suspicious image,
    clear_ridge_above: float  # and one this strong whatever the other witness says.
    unfamiliar_above: float  # Graded, but never called normal.
    foreign_above: float  # Not graded.
    vascular: VascularNorms
    staging: Staging


class Output(_Frozen):
    """A yes-or-no output. Its logit, scaled and shifted, gives a calibrated probability."""

    scale: float
    bias: float
    cut: float = Field(gt=0, le=0.5)  # The probability from which the answer is yes.


class ExpertsCard(_Frozen):
    heads: dict[str, Basis]  # Those that had enough labels.
    outputs: dict[str, Output]
    normal_below: ByPoint


class ClassifierCard(_Frozen):
    architecture: Architecture
    size: int
    basis: Basis
    scale: float
    bias: list[float] = Field(min_length=len(Severity), max_length=len(Severity))
    named: list[Severity]  # The grades of disease that the labels told apart.
    normal_below: ByPoint


class DetectorCard(_Frozen):
    architecture: Architecture
    size: int
    light: bool
    basis: Basis
    cuts: dict[str, float]  # For each class that had enough boxes, the score from which one is reported.


class SitePoint(_Frozen):
    """An operating point that a site chose on its own infants. It takes the place of `balanced`."""

    normal_below: float = Field(ge=0, le=1)  # An ROP probability.
    wanted_sensitivity: float
    level: Literal["image", "eye", "patient"]
    positives: int
    negatives: int


class Card(_Frozen):
    format_version: Literal[1]
    version: str
    weights_sha256: str
    backbone: BackbonePin
    preprocessing: Preprocessing
    assesses: dict[str, Basis]
    thresholds: Calibration
    experts: ExpertsCard | None = None
    classifier: ClassifierCard | None = None
    detector: DetectorCard | None = None
    site_point: SitePoint | None = None
    data: dict[str, Any]  # With the `sha256` and `fingerprints` of every training photograph, in hexadecimal.
    figures: dict[str, Any]

    def at_site_point(self) -> "Card":
        """With the site's threshold, if it has one, as `balanced` for the screen, the heads and the classifier."""
        if self.site_point is None:
            return self
        chosen = self.site_point.normal_below

        def around(points: ByPoint) -> ByPoint:
            return {
                OperatingPoint.SENSITIVE: min(chosen, points[OperatingPoint.SENSITIVE]),
                OperatingPoint.BALANCED: chosen,
                OperatingPoint.SPECIFIC: max(chosen, points[OperatingPoint.SPECIFIC]),
            }

        parts = {"thresholds": self.thresholds, "experts": self.experts, "classifier": self.classifier}
        return self.model_copy(
            update={
                name: part.model_copy(update={"normal_below": around(part.normal_below)})
                for name, part in parts.items()
                if part
            }
        )
