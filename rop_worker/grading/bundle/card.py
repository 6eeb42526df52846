"""The card of a model bundle: everything about a model except its weights."""

from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rop_clinical import Basis, PlusCutOffs, Severity
from rop_worker.grading.networks.shape import BACKBONE_ARCHITECTURE, BACKBONE_BLOCKS, LARGEST_GRID, SMALLEST_GRID
from rop_worker.grading.results import OperatingPoint

FORMAT_VERSION: Literal[2] = 2

Architecture = Annotated[str, Field(pattern=r"^\w+$")]  # A name in timm.
# One threshold for each operating point.
ByPoint = Annotated[dict[OperatingPoint, float], Field(min_length=len(OperatingPoint))]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackbonePin(_Frozen):
    """Which pretrained backbone a bundle needs, and where to fetch it."""

    architecture: Literal["vit_small_patch14_dinov2"]
    repository: str  # On the Hugging Face hub.
    revision: str  # Its commit there.
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


BACKBONE = BackbonePin(
    architecture=BACKBONE_ARCHITECTURE,
    repository="timm/vit_small_patch14_dinov2.lvd142m",
    revision="4610ca143709d58a633b6397a74412c2c3842454",
    sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
)


class Preprocessing(_Frozen):
    """How the views were prepared in training. A card is refused unless `preprocess.view` prepares them alike."""

    view_size: int = Field(ge=512, le=512)
    illumination_sigma: float = Field(ge=20, le=20)
    backbone_grid: int = Field(ge=SMALLEST_GRID, le=LARGEST_GRID)  # The backbone's patches across a view.


class NetworkCard(_Frozen):
    """How much of the backbone the grading network uses."""

    depth: int = Field(ge=1, le=BACKBONE_BLOCKS)  # The number of blocks that it uses.
    frozen: int = Field(ge=0, le=BACKBONE_BLOCKS)  # The number of those that training leaves unchanged.


class Output(_Frozen):
    """The calibration of a yes-or-no output. Its logit, scaled and shifted, gives a probability."""

    basis: Basis
    scale: float = 1.0
    bias: float = 0.0
    cut: float = Field(default=0.5, ge=0, le=1)  # The threshold: the probability from which the answer is yes.
    doubt: float = Field(default=0.05, ge=0, le=0.5)  # The other answer stays possible while it is this likely.


class Format1Card(_Frozen):
    """What the networks of a format 1 bundle need besides their weights. Only the package `format1` reads it.

    A linear rule is its weights and then its bias.
    """

    rop_rule: list[float] = Field(min_length=4, max_length=4)
    stage_rule: list[float] = Field(min_length=6, max_length=6)
    stage_cuts: tuple[float, float]
    whole_above: ByPoint
    clear_ridge_above: float
    unfamiliar_above: float
    foreign_above: float
    learnt: list[str]  # The outputs that its label heads give in place of the linear rules.
    added: dict[str, Output] = {}  # The outputs of its label heads that can only raise a grade.
    added_normal_below: ByPoint | None = None  # The thresholds of the output `rop`, if it is one of those.


class Spread(_Frozen):
    """The mean and standard deviation of a measure."""

    mean: float
    deviation: float = Field(gt=0)

    def z(self, value: float) -> float:
        """Return how many standard deviations a value lies above the mean."""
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
    """How the vessels around the disc measure in normal infants, and where pre-plus and plus begin."""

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


class Calibration(_Frozen):
    """What turns measurements into grades. It is fitted to photographs that the network had not seen."""

    outputs: dict[str, Output]  # The outputs that had enough labels.
    normal_below: ByPoint  # The ROP probability below which a view may be called normal.
    vascular: VascularNorms

    @model_validator(mode="after")
    def _can_screen(self) -> Self:
        missing = {"rop", "stage-2", "stage-3", "foreign"} - self.outputs.keys()
        if missing:
            raise ValueError(f"there is no output {min(missing)}")
        return self


class ClassifierCard(_Frozen):
    """The shape and calibration of the published severity classifier."""

    architecture: Architecture
    size: int
    basis: Basis
    scale: float
    bias: list[float] = Field(min_length=len(Severity), max_length=len(Severity))
    named: list[Severity]  # The grades of disease that the labels told apart.
    normal_below: ByPoint


class DetectorCard(_Frozen):
    """The shape and thresholds of the published detector."""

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

    def applied_to(self, normal_below: ByPoint) -> ByPoint:
        """Return the thresholds with the site's as `balanced`, and the other two still on either side of it."""
        return {
            OperatingPoint.SENSITIVE: min(self.normal_below, normal_below[OperatingPoint.SENSITIVE]),
            OperatingPoint.BALANCED: self.normal_below,
            OperatingPoint.SPECIFIC: max(self.normal_below, normal_below[OperatingPoint.SPECIFIC]),
        }


class Card(_Frozen):
    """The contents of a bundle's `card.json`."""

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
        """Return the card with the site's threshold, if it has one, as `balanced` for every network."""
        if self.site_point is None:
            return self
        changed = {}
        for name, part in (("thresholds", self.thresholds), ("classifier", self.classifier)):
            if part:
                normal_below = self.site_point.applied_to(part.normal_below)
                changed[name] = part.model_copy(update={"normal_below": normal_below})
        return self.model_copy(update=changed)
