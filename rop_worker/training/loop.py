"""The training loop: balanced batches, early stopping, mixed precision, TensorBoard, and a checkpoint each epoch."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from rop_worker.errors import UserError
from rop_worker.grading.bundle.folder import weights_under
from rop_worker.training.files import save_tensors
from rop_worker.training.learner import Example, Learner, N
from rop_worker.training.recipe import Schedule

_CHECKPOINT, _BEST = "checkpoint.safetensors", "best.safetensors"
_WARM_UP = 0.05
_CUDA_LOADERS = 6


@dataclass
class History:
    epochs: int = 0
    best_epoch: int = 0
    best_error: float = math.inf


def fit(
    learner: Learner[N, Any],
    training: Sequence[Example],
    validation: Sequence[Example],
    folder: Path,
    progress: Progress,
) -> tuple[N, History]:
    """The network as it was at its best epoch. Each epoch has its own seed, so a resumed run ends the same."""
    schedule, device = learner.schedule, learner.device
    torch.manual_seed(schedule.seed)
    network = learner.network(training).to(device)
    optimiser = _optimiser(network, schedule)
    history = _resume(folder / _CHECKPOINT, network, optimiser)
    on_cuda = device.type == "cuda"
    half = torch.bfloat16 if not on_cuda or torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    scaler = torch.GradScaler(device.type, enabled=half is torch.float16)
    steps = max(1, len(training) // schedule.batch_size)
    task = progress.add_task(folder.name, total=schedule.epochs * steps, completed=history.epochs * steps)

    loaders = ThreadPoolExecutor(_CUDA_LOADERS if on_cuda else 1)
    with loaders, SummaryWriter(str(folder), purge_step=history.epochs + 1) as board:
        while history.epochs < min(schedule.epochs, history.best_epoch + schedule.patience):
            torch.manual_seed(schedule.seed + 1 + history.epochs)
            epoch = _Epoch(learner, training, steps * schedule.batch_size, history.epochs)
            batches = (list(loaders.map(epoch.load, places)) for places in np.arange(len(epoch)).reshape(steps, -1))
            network.train()
            losses = []
            for step, batch in enumerate(batches, history.epochs * steps):
                rate = schedule.learning_rate * _rate((step + 1) / (schedule.epochs * steps + 1))
                optimiser.param_groups[0]["lr"] = rate
                with torch.autocast(device.type, half, enabled=on_cuda, cache_enabled=False):
                    loss = learner.loss(network, batch)
                losses.append(loss.item() if scaler.is_enabled() else _finite(loss.item()))  # It skips overflows.
                optimiser.zero_grad()
                scaler.scale(loss).backward()
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(network.parameters(), 5.0)
                scaler.step(optimiser)
                scaler.update()
                progress.advance(task)

            with torch.no_grad():
                error = _finite(learner.error(network.eval(), validation))
            history.epochs += 1
            if error < history.best_error:
                history.best_epoch, history.best_error = history.epochs, error
                save_tensors(folder / _BEST, network.state_dict())
            for name, value in {"training/loss": np.mean(losses), "training/rate": rate, "validation": error}.items():
                board.add_scalar(name, value, history.epochs)
            board.flush()
            _save(folder / _CHECKPOINT, network, optimiser, history)
            progress.update(task, description=f"{folder.name}: validation {error:.3f}, best {history.best_error:.3f}")

    progress.update(task, total=history.epochs * steps)
    network.load_state_dict(load_file(folder / _BEST))
    return network.eval(), history


class _Epoch:
    """Examples in a random order. With `balance` 0 each comes once; with 1, every class comes equally often."""

    def __init__(self, learner: Learner[Any, Any], examples: Sequence[Example], size: int, number: int) -> None:
        self._learner, self._examples, self._seed = learner, examples, (learner.schedule.seed, number)
        counts = Counter(example.label for example in examples)
        rng = np.random.default_rng(self._seed)
        order = rng.permutation(len(examples))
        reach = np.cumsum([counts[examples[at].label] ** -learner.schedule.balance for at in order])
        self._order = rng.permutation(
            order[np.searchsorted(reach, (np.arange(size) + rng.random()) / size * reach[-1])]
        )

    def __len__(self) -> int:
        return len(self._order)

    def load(self, at: int) -> Any:
        return self._learner.load(self._examples[self._order[at]], np.random.default_rng([*self._seed, at + 1]))


def _optimiser(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=schedule.weight_decay)
    return torch.optim.AdamW(network.parameters(), weight_decay=schedule.weight_decay, fused=True)


def _rate(done: float) -> float:
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("training diverged: the loss is not a number; lower the recipe's learning_rate")
    return loss


def _save(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    tensors = {f"network.{name}": weight for name, weight in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    save_tensors(path, tensors, {"history": json.dumps(asdict(history))})


def _resume(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    if not path.exists():
        return History()
    tensors = load_file(path)
    network.load_state_dict(weights_under("network", tensors))
    weights = list(network.parameters())
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, value in weights_under("optimiser", tensors).items():
        index, part = name.split(".")
        weight = weights[int(index)]  # A fused step pairs a weight with its moments by their order in memory.
        state[int(index)][part] = torch.empty_like(weight).copy_(value) if value.dim() else value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    with safe_open(path, "pt") as file:
        return History(**json.loads(file.metadata()["history"]))
