"""Starting weights, from the Hugging Face hub or a file. Only safetensors are read."""

from collections.abc import Mapping
from pathlib import Path

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from rop_worker.errors import UserError
from rop_worker.grading.bundle.fetch import download_weights


def find_weights(architecture: str, source: str) -> Path:
    if not timm.is_model(architecture):
        raise UserError(f"recipe: architecture: timm has no network named {architecture}")
    if source.endswith((".pth", ".pt", ".bin", ".ckpt")):
        raise UserError("recipe: weights: that kind of file is a pickle, which can run code; convert it to safetensors")
    if not source.endswith(".safetensors"):
        return download_weights(source, "set the recipe's `weights` to that file")
    if not Path(source).is_file():
        raise UserError(f"recipe: weights: there is no file {source}")
    return Path(source)


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"recipe: weights: {path} is not a safetensors file") from error


def start_from(network: nn.Module, weights: Mapping[str, Tensor], *, fresh: str | None = None) -> None:
    """Every weight must be found, except in the layer named `fresh`: none may stay random unnoticed."""
    wanted = {
        name: weight
        for name, weight in network.state_dict().items()
        if not name.endswith("num_batches_tracked") and not (fresh and name.startswith(f"{fresh}."))
    }
    for name, weight in wanted.items():
        if name not in weights or weights[name].shape != weight.shape:
            raise UserError(f"recipe: the weights do not fit the architecture, first at {name}")
    network.load_state_dict({name: weights[name] for name in wanted}, strict=False)
