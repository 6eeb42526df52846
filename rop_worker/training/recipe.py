"""A recipe: which network to train, and how. It is a TOML file, which may extend a built-in one."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from rop_worker.grading.bundle.card import Architecture
from rop_worker.grading.networks.shape import BACKBONE_BLOCKS, LARGEST_GRID, SMALLEST_GRID
from rop_worker.text.errors import UserError

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))}


Share = Annotated[float, Field(ge=0, le=1)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Schedule(_Settings):
    """The settings that every network's recipe has. `docs/train.md` describes each."""

    seed: int = Field(0, ge=0, lt=2**32)
    epochs: PositiveInt
    patience: PositiveInt | None = None
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    optimiser: Literal["adamw", "sgd"] = "adamw"
    weight_decay: float = Field(1e-4, ge=0)
    balance: float = Field(0.5, ge=0, le=1)
    min_labels: PositiveInt = 15
    min_patients: PositiveInt = 5
    test_folds: PositiveInt | None = None
    refit: bool = True


class Shape(_Settings):
    """The grading network that `screen` builds. A run from a base bundle keeps that bundle's shape."""

    depth: int = Field(default=6, ge=1, le=BACKBONE_BLOCKS)  # The backbone's blocks that it uses.
    frozen: int = Field(default=3, ge=0, le=BACKBONE_BLOCKS)  # Those of them that it uses unchanged.
    grid: int = Field(default=28, ge=SMALLEST_GRID, le=LARGEST_GRID)  # The backbone's patches across a view.


class Augmentation(_Settings):
    """The share of training views that get each change. One view can get several."""

    cut: Share = 0.55  # Cropped to a smaller field.
    shadow: Share = 0.18
    glare: Share = 0.15
    haze: Share = 0.2
    dim: Share = 0.15
    noise: Share = 0.18
    compression: Share = 0.15
    small: Share = 0.12


class Painting(_Settings):
    """The share of training photographs that get each kind of painting, if it suits them. None gets two."""

    scars: Share = 0.05
    lesion: Share = 0.05
    spoiled: Share = 0.03
    misread: Share = 0.03
    foreign: Share = 0.04
    magnified: Share = 0.03
    red_ridge: Share = 0.1
    faded_ridge: Share = 0.2
    moved_ridge: Share = 0.04
    sham_ridge: Share = 0.04

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if round(sum(self.model_dump().values()), 9) > 1:
            raise ValueError("the shares add up to more than 1")
        return self


class GraderRecipe(Schedule):
    """A recipe for the grading network."""

    network: Literal["experts", "screen"]  # From the base bundle's network, or from pretrained weights.
    copies: int = Field(ge=0, le=10)
    shape: Shape = Shape()
    augmentation: Augmentation = Augmentation()
    painting: Painting = Painting()

    @model_validator(mode="after")
    def _shape_is_usable(self) -> Self:
        if self.network == "experts" and "shape" in self.model_fields_set:
            raise ValueError("only a recipe that extends screen can set the shape; default keeps its base's")
        return self


class _Pretrained(Schedule):
    architecture: Architecture
    weights: str
    size: int = Field(ge=64, le=1024, multiple_of=32)


class ClassifierRecipe(_Pretrained):
    """A recipe for the severity classifier."""

    network: Literal["classifier"]


class DetectorRecipe(_Pretrained):
    """A recipe for the detector."""

    network: Literal["detector"]
    light: bool = False


Recipe = GraderRecipe | ClassifierRecipe | DetectorRecipe
_ADAPTER: TypeAdapter[Recipe] = TypeAdapter(Annotated[Recipe, Field(discriminator="network")])


def read_recipe(name: str) -> Recipe:
    """Read a built-in recipe by its name, or else the TOML file at that path."""
    try:
        return _ADAPTER.validate_python(_settings(BUILT_IN.get(name, Path(name))))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UserError(f"recipe {name}: set extends to one of {', '.join(BUILT_IN)}") from error
        fault = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise UserError(f"recipe {name}: {first['loc'][-1]}: {fault}") from error


def _settings(path: Path) -> dict[str, Any]:
    """Read a recipe's file, and add the settings that it inherits."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"recipe {path}: {error.strerror}; the built-in ones are {', '.join(BUILT_IN)}") from error
    except ValueError as error:
        raise UserError(f"recipe {path} is not TOML in UTF-8: {error}") from error
    if str(settings.get("weights")).endswith(".safetensors"):
        settings["weights"] = str(path.parent / Path(settings["weights"]).expanduser())
    parent = settings.pop("extends", None)
    if parent is None:
        return settings
    if str(parent) not in BUILT_IN:
        raise UserError(f"recipe {path}: extends: {parent!r} is not one of {', '.join(BUILT_IN)}")
    return _settings(BUILT_IN[parent]) | settings
