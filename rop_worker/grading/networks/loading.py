"""A bundle's networks, built from its card and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file
from torch import Tensor, nn

from rop_worker.grading.bundle.card import Card, NetworkCard
from rop_worker.grading.bundle.fetch import backbone_path
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.networks.format1 import Format1Network
from rop_worker.grading.networks.network import Network
from rop_worker.grading.networks.transformer import Transformer

N = TypeVar("N", bound=nn.Module)


def load_network(card: Card, folder: Path | None, weights: Mapping[str, Tensor]) -> Network | Format1Network:
    """The grading network, on the CPU."""
    backbone, grid = load_file(backbone_path(card.backbone, folder)), card.preprocessing.backbone_grid
    if isinstance(card.network, NetworkCard):
        network = Network(Transformer(backbone, grid, card.network.depth), card.network.frozen)
        return with_weights(network, weights_under("network", weights))
    return Format1Network(Transformer(backbone, grid, 12), weights).eval()


def own_weights(network: nn.Module) -> dict[str, Tensor]:
    """Those that training changes. The rest are the pretrained backbone's, which no bundle holds."""
    fixed = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return {name: weight for name, weight in network.state_dict().items() if name not in fixed}


def with_weights(network: N, weights: Mapping[str, Tensor]) -> N:
    """The network, ready to grade. Raises RuntimeError unless `weights` has all its `own_weights`."""
    own = own_weights(network)
    fixed = {name: weight for name, weight in network.state_dict().items() if name not in own}
    network.load_state_dict({**fixed, **weights})
    return network.eval()
