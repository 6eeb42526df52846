"""The card of a model bundle: everything about a model except its weights."""

from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rop_clinical import Basis, PlusCutOffs, Severity
from rop_worker.grading.results import OperatingPoint

FORMAT_VERSION: Literal[2] = 2

Architecture = Annotated[str, Field(pattern=r"^\w+$")]  # A name in timm.
ByPoint = Annotated[dict[OperatingPoint, float], Field(min_length=len(OperatingPoint))]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackbonePin(_Frozen):
    architecture: Literal["vit_small_patch14_dinov2"]
    repository: str  # On the Hugging Face hub.
    revision: str  # Its commit there.
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


BACKBONE = BackbonePin(
    architecture="vit_small_patch14_dinov2",
    repository="timm/vit_small_patch14_dinov2.lvd142m",
    revision="4610ca143709d58a633b6397a74412c2c3842454",
    sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
)


class Preprocessing(_Frozen):
    view_size: int = Field(ge=512, le=512)
    illumination_sigma: float = Field(ge=20, le=20)
    backbone_grid: int = Field(ge=4, le=37)


class NetworkCard(_Frozen):
    depth: int = Field(ge=1, le=12)  # The backbone's blocks that it uses,
    frozen: int = Field(ge=0, le=12)  # and those of them that it uses unchanged.


class Format1Card(_Frozen):
    """What the networks of a format 1 bundle need besides their weights. A linear rule ends with its bias."""

    rop_rule: list[float] = Field(min_length=4, max_length=4)
    stage_rule: list[float] = Field(min_length=6, max_length=6)
    stage_cuts: tuple[float, float]
    whole_above: ByPoint
    clear_ridge_above: float
    unfamiliar_above: float
    foreign_above: float
    learnt: list[str]  # The outputs that its label heads give.


class Spread(_Frozen):
    mean: float
    deviation: float = Field(gt=0)

    def z(self, value: float) -> float:
        return (value - self.mean) / self.deviation


class SitePlus(_Frozen):
    """The vascular scores at which pre-plus and plus begin, as a site has fitted them to its experts' grades."""

    pre_plus: float
    plus: float

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.plus < self.pre_plus:
            raise ValueError("plus cannot begin below pre-plus")
        return self


class VascularNorms(_Frozen):
    """Vessels around the disc in normal infants."""

    tortuosity: Spread
    calibre: Spread
    combined: Spread
    pre_plus_percentile: float = Field(gt=0, lt=100)
    plus_percentile: float = Field(gt=0, lt=100)
    site: SitePlus | None = None  # It takes the place of the two percentiles.

    @property
    def cut_offs(self) -> PlusCutOffs:
        """Return the cut-offs in force, as scores."""
        if self.site:
            return PlusCutOffs(self.site.pre_plus, self.site.plus)
        score_at = NormalDist().inv_cdf
        return PlusCutOffs(score_at(self.pre_plus_percentile / 100), score_at(self.plus_percentile / 100))


class Output(_Frozen):
    """A yes-or-no output. Its logit, scaled and shifted, gives a calibrated probability."""

    basis: Basis
    scale: float = 1.0
    bias: float = 0.0
    cut: float = Field(default=0.5, ge=0, le=1)  # The probability from which the answer is yes.
    doubt: float = Field(default=0.05, ge=0, le=0.5)  # The other answer stays possible while it is this likely.


class Calibration(_Frozen):
    """What turns measurements into grades. It is fitted to photographs that the network had not seen."""

    outputs: dict[str, Output]  # Those that had enough labels.
    normal_below: ByPoint  # ROP probabilities.
    vascular: VascularNorms

    @model_validator(mode="after")
    def _can_screen(self) -> Self:
        if missing := {"rop", "stage-2", "stage-3", "foreign"} - self.outputs.keys():
            raise ValueError(f"there is no output {min(missing)}")
        return self


class ClassifierCard(_Frozen):
    architecture: Architecture
    size: int
    basis: Basis
    scale: float
    bias: list[float] = Field(min_length=len(Severity), max_length=len(Severity))
    named: list[Severity]  # The grades of disease that the labels told apart.
    normal_below: ByPoint


class DetectorCard(_Frozen):
    layout: Literal[1, 2] = 1  # In 1 each stage is a class of box. In 2 a ridge is found first, and then staged.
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
    format_version: Literal[2]
    version: str
    weights_sha256: str
    backbone: BackbonePin
    preprocessing: Preprocessing
    assesses: dict[str, Basis]
    network: NetworkCard | Format1Card
    thresholds: Calibration
    classifier: ClassifierCard | None = None
    detector: DetectorCard | None = None
    site_point: SitePoint | None = None
    data: dict[str, Any]  # With the `sha256` and `fingerprints` of every training photograph, in hexadecimal.
    figures: dict[str, Any]

    def at_site_point(self) -> "Card":
        """With the site's threshold, if it has one, as `balanced` for every network."""
        if self.site_point is None:
            return self
        chosen = self.site_point.normal_below

        def around(points: ByPoint) -> ByPoint:
            return {
                OperatingPoint.SENSITIVE: min(chosen, points[OperatingPoint.SENSITIVE]),
                OperatingPoint.BALANCED: chosen,
                OperatingPoint.SPECIFIC: max(chosen, points[OperatingPoint.SPECIFIC]),
            }

        parts = {"thresholds": self.thresholds, "classifier": self.classifier}
        return self.model_copy(
            update={
                name: part.model_copy(update={"normal_below": around(part.normal_below)})
                for name, part in parts.items()
                if part
            }
        )
