"""A recipe: which network to train, and how. It is a TOML file, which may extend a built-in one."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from rop_worker.errors import UserError
from rop_worker.grading.bundle.card import Architecture

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))}


class Schedule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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


class GraderRecipe(Schedule):
    network: Literal["experts", "screen"]  # From the base bundle's network, or from pretrained weights.
    copies: int = Field(ge=0, le=10)


class _Pretrained(Schedule):
    architecture: Architecture
    weights: str
    size: int = Field(ge=64, le=1024, multiple_of=32)


class ClassifierRecipe(_Pretrained):
    network: Literal["classifier"]


class DetectorRecipe(_Pretrained):
    network: Literal["detector"]
    light: bool = False


Recipe = GraderRecipe | ClassifierRecipe | DetectorRecipe
_ADAPTER: TypeAdapter[Recipe] = TypeAdapter(Annotated[Recipe, Field(discriminator="network")])


def read_recipe(name: str) -> Recipe:
    """A built-in recipe by its name, or a file."""
    try:
        return _ADAPTER.validate_python(_settings(BUILT_IN.get(name, Path(name))))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UserError(f"recipe {name}: set extends to one of {', '.join(BUILT_IN)}") from error
        fault = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise UserError(f"recipe {name}: {first['loc'][-1]}: {fault}") from error


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"recipe {path}: {error.strerror}; the built-in ones are {', '.join(BUILT_IN)}") from error
    except ValueError as error:
        raise UserError(f"recipe {path} is not TOML in UTF-8: {error}") from error
    if str(settings.get("weights")).endswith(".safetensors"):
        settings["weights"] = str(path.parent / Path(settings["weights"]).expanduser())
    if (parent := settings.pop("extends", None)) is None:
        return settings
    if str(parent) not in BUILT_IN:
        raise UserError(f"recipe {path}: extends: {parent!r} is not one of {', '.join(BUILT_IN)}")
    return _settings(BUILT_IN[parent]) | settings
