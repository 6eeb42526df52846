"""Starting weights, from the Hugging Face hub or a file. Only safetensors are read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from rop_worker.grading.bundle.fetch import download_weights
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.text.errors import UserError

# Where DETR and torchvision's Faster R-CNN keep their backbones. Below these, the names are timm's.
_BACKBONES = ("model.backbone.conv_encoder.model", "backbone.body")


def find_weights(architecture: str, source: str) -> Path:
    """Return the file that a recipe's `weights` names: a path, a repository, or `repository@revision`."""
    if not timm.is_model(architecture):
        raise UserError(f"recipe: architecture: timm has no network named {architecture}")
    if source.endswith((".pth", ".pt", ".bin", ".ckpt")):
        raise UserError("recipe: weights: that kind of file is a pickle, which can run code; convert it to safetensors")
    if not source.endswith(".safetensors"):
        repository, _, revision = source.partition("@")
        return download_weights(repository, "set the recipe's `weights` to that file", revision or None)
    if not Path(source).is_file():
        raise UserError(f"recipe: weights: there is no file {source}")
    return Path(source)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file. Raises UserError if it is not one."""
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"recipe: weights: {path} is not a safetensors file") from error


def backbone_weights(weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Take the backbone out of a whole detector's weights. Any other network's weights are returned as they are."""
    for prefix in _BACKBONES:
        backbone = weights_under(prefix, weights)
        if backbone:
            return backbone
    return weights


def start_from(network: nn.Module, weights: Mapping[str, Tensor], *, fresh: Sequence[str] = ()) -> None:
    """Load the weights into the network, except into the layers named in `fresh`.

    Raises UserError if any other weight is missing, so that none stays random unnoticed.
    """
    fresh_prefixes = tuple(f"{layer}." for layer in fresh)
    wanted = {
        name: weight
        for name, weight in network.state_dict().items()
        if not name.endswith("num_batches_tracked") and not name.startswith(fresh_prefixes)
    }
    for name, weight in wanted.items():
        if name not in weights or weights[name].shape != weight.shape:
            raise UserError(f"recipe: the weights do not fit the architecture, first at {name}")
    network.load_state_dict({name: weights[name] for name in wanted}, strict=False)
