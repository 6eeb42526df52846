"""A bundle's networks, built from its card and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file
from torch import Tensor, nn

from rop_worker.grading.bundle.card import Card, NetworkCard
from rop_worker.grading.bundle.fetch import backbone_path
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.format1.network import Format1Network
from rop_worker.grading.networks.network import Network
from rop_worker.grading.networks.shape import BACKBONE_BLOCKS
from rop_worker.grading.networks.transformer import Transformer

N = TypeVar("N", bound=nn.Module)


def load_network(card: Card, folder: Path | None, weights: Mapping[str, Tensor]) -> Network | Format1Network:
    """Build a bundle's grading network on the CPU, with its weights."""
    backbone = load_file(backbone_path(card.backbone, folder))
    grid = card.preprocessing.backbone_grid
    if isinstance(card.network, NetworkCard):
        network = Network(Transformer(backbone, grid, card.network.depth), card.network.frozen)
        return with_weights(network, weights_under("network", weights))
    return Format1Network(Transformer(backbone, grid, BACKBONE_BLOCKS), weights).eval()


def own_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the weights that training changes. The rest are the pretrained backbone's, which no bundle holds."""
    fixed = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return {name: weight for name, weight in network.state_dict().items() if name not in fixed}


def with_weights(network: N, weights: Mapping[str, Tensor]) -> N:
    """Load the weights, and return the network ready to grade. Raises RuntimeError if any of its own are missing."""
    own = own_weights(network)
    fixed = {name: weight for name, weight in network.state_dict().items() if name not in own}
    network.load_state_dict({**fixed, **weights})
    return network.eval()
