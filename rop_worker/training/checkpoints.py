"""What a run keeps of one network, so that it can resume after any whole epoch."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from rop_worker.grading.bundle.folder import weights_under
from rop_worker.grading.networks.loading import own_weights, with_weights
from rop_worker.training.files import in_half_precision, save_tensors


@dataclass
class History:
    """How far a network's training has come."""

    epochs: int = 0
    best_epoch: int = 0
    best_error: float = math.inf

    def has_stalled(self, patience: int | None) -> bool:
        """Whether `patience` epochs have passed without a better result."""
        return patience is not None and self.epochs >= self.best_epoch + patience


class Checkpoints:
    """The files in one network's folder: the latest checkpoint, the best weights so far, and the final weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._latest = folder / "checkpoint.safetensors"
        self._best = folder / "best.safetensors"
        self._finished = folder / "trained.safetensors"

    @property
    def is_finished(self) -> bool:
        """Whether the training has ended."""
        return self._finished.exists()

    def save(self, network: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
        """Save the weights, the optimiser's state and the history, which are all that the next epoch starts from."""
        tensors = {f"network.{name}": weight for name, weight in own_weights(network).items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
        save_tensors(self._latest, tensors, _metadata(history))

    def resume(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        """Load the latest checkpoint into the network and the optimiser, if there is one. Return its history."""
        if not self._latest.exists():
            return History()
        tensors = load_file(self._latest)
        with_weights(network, weights_under("network", tensors))
        weights = []
        for group in optimiser.param_groups:
            weights += group["params"]
        state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, value in weights_under("optimiser", tensors).items():
            index, part = name.split(".")
            restored = value
            if value.dim() > 0:
                # A fused step pairs a weight with its moments by their order in memory, so their layouts must match.
                restored = torch.empty_like(weights[int(index)]).copy_(value)
            state[int(index)][part] = restored
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return _history(self._latest)

    def save_best(self, network: nn.Module) -> None:
        """Keep these weights as the result, unless better ones follow."""
        save_tensors(self._best, own_weights(network))

    def finish(self, history: History) -> None:
        """Store the best weights as the final ones, and delete the checkpoints."""
        save_tensors(self._finished, in_half_precision(load_file(self._best)), _metadata(history))
        self._best.unlink()
        self._latest.unlink()

    def load_finished(self, network: nn.Module) -> History:
        """Give the network the weights that its training ended with."""
        with_weights(network, load_file(self._finished))
        return _history(self._finished)


def _metadata(history: History) -> dict[str, str]:
    return {"history": json.dumps(asdict(history))}


def _history(path: Path) -> History:
    with safe_open(path, "pt") as file:
        return History(**json.loads(file.metadata()["history"]))
