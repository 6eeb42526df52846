"""The training loop: balanced batches, early stopping, mixed precision, TensorBoard, and a checkpoint each epoch."""

import json
import math
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from rop_worker.grading.networks.loading import own_weights, with_weights
from rop_worker.training.files import halved, save_tensors
from rop_worker.training.learner import Example, Learner, N

_CHECKPOINT, _BEST, _TRAINED = "checkpoint.safetensors", "best.safetensors", "trained.safetensors"
_WARM_UP = 0.05
_CUDA_LOADERS = 3


@dataclass
class History:
    epochs: int = 0
    best_epoch: int = 0
    best_error: float = math.inf


def fit(
    learner: Learner[N, Any, Any],
    training: Sequence[Example],
    validation: Sequence[Example],
    folder: Path,
    progress: Progress,
) -> tuple[N, History]:
    """The network at its best epoch or, without a patience, its last. A finished run is only read back."""
    torch.manual_seed(learner.schedule.seed)
    network = learner.network(training).to(learner.device)
    if not (folder / _TRAINED).exists():
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Or cuBLAS cannot repeat itself.
        torch.use_deterministic_algorithms(learner.repeatable and learner.device.type == "cuda")
        history = _train(learner, network, training, validation, folder, progress)
        torch.use_deterministic_algorithms(False)
        save_tensors(folder / _TRAINED, halved(load_file(folder / _BEST)), {"history": json.dumps(asdict(history))})
        for name in (_BEST, _CHECKPOINT):
            (folder / name).unlink()
    return with_weights(network, load_file(folder / _TRAINED)), _history(folder / _TRAINED)


def _train(
    learner: Learner[N, Any, Any],
    network: N,
    training: Sequence[Example],
    validation: Sequence[Example],
    folder: Path,
    progress: Progress,
) -> History:
    """Each epoch has its own seed, so a resumed run ends as an unbroken one does."""
    schedule, device = learner.schedule, learner.device
    optimiser = _optimiser(learner, network)
    history = _resume(folder / _CHECKPOINT, network, optimiser)
    on_cuda = device.type == "cuda"
    half = torch.bfloat16 if not on_cuda or torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    scaler = torch.GradScaler(device.type, enabled=half is torch.float16)
    steps = max(1, len(training) // schedule.batch_size)
    task = progress.add_task(folder.name, total=schedule.epochs * steps, completed=history.epochs * steps)

    loaders = ThreadPoolExecutor(_CUDA_LOADERS if on_cuda else 1)
    with loaders, SummaryWriter(str(folder), purge_step=history.epochs + 1) as board:
        while history.epochs < min(schedule.epochs, history.best_epoch + (schedule.patience or 1)):
            torch.manual_seed(schedule.seed + 1 + history.epochs)
            epoch = _Epoch(learner, training, steps * schedule.batch_size, history.epochs)
            network.train()
            losses = []
            for step, batch in enumerate(epoch.batches(steps, loaders), history.epochs * steps):
                rate = schedule.learning_rate * _rate((step + 1) / (schedule.epochs * steps + 1))
                for group in optimiser.param_groups:
                    group["lr"] = rate * group["share"]
                with torch.autocast(device.type, half, enabled=on_cuda, cache_enabled=False):
                    loss = learner.loss(network, batch)
                optimiser.zero_grad()
                scaler.scale(loss).backward()
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(network.parameters(), 5.0)
                scaler.step(optimiser)
                scaler.update()
                losses.append(loss.detach())
                progress.advance(task)

            curves = {"training/loss": _finite(torch.stack(losses).nanmean().item()), "training/rate": rate}
            if schedule.patience:
                with torch.no_grad():
                    curves["validation"] = _finite(learner.error(network.eval(), validation))
            error = curves.get("validation", curves["training/loss"])
            history.epochs += 1
            if error < history.best_error or not schedule.patience:
                history.best_epoch, history.best_error = history.epochs, error
                save_tensors(folder / _BEST, own_weights(network))
            for name, value in curves.items():
                board.add_scalar(name, value, history.epochs)
            board.flush()
            _save(folder / _CHECKPOINT, network, optimiser, history)
            progress.update(task, description=f"{folder.name}: loss {error:.3f}")
    progress.update(task, total=history.epochs * steps)
    return history


class _Epoch:
    """Examples in a random order. With `balance` 0 each comes once; with 1, every class comes equally often."""

    def __init__(self, learner: Learner[Any, Any, Any], examples: Sequence[Example], size: int, number: int) -> None:
        self._learner, self._examples, self._seed = learner, examples, (learner.schedule.seed, number)
        counts = Counter(example.label for example in examples)
        rng = np.random.default_rng(self._seed)
        order = rng.permutation(len(examples))
        reach = np.cumsum([counts[examples[at].label] ** -learner.schedule.balance for at in order])
        self._order = rng.permutation(
            order[np.searchsorted(reach, (np.arange(size) + rng.random()) / size * reach[-1])]
        )

    def batches(self, count: int, loaders: ThreadPoolExecutor) -> Iterator[list[Any]]:
        """Each batch in turn. The next few are loaded meanwhile."""
        loading: deque[Future[list[Any]]] = deque()
        for places in np.arange(len(self._order)).reshape(count, -1):
            loading.append(loaders.submit(self._load, places))
            if len(loading) > _CUDA_LOADERS:
                yield loading.popleft().result()
        while loading:
            yield loading.popleft().result()

    def _load(self, places: Iterable[int]) -> list[Any]:
        examples = ((self._examples[self._order[at]], np.random.default_rng([*self._seed, at + 1])) for at in places)
        return [self._learner.load(example, rng) for example, rng in examples]


def _optimiser(learner: Learner[Any, Any, Any], network: nn.Module) -> torch.optim.Optimizer:
    by_share = defaultdict(list)
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            by_share[learner.rate(name)].append(weight)
    groups = [{"params": weights, "share": share} for share, weights in by_share.items()]
    if learner.schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=learner.schedule.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=learner.schedule.weight_decay, fused=True)


def _rate(done: float) -> float:
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("training diverged: the loss is not a number; lower the recipe's learning_rate")
    return loss


def _save(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    tensors = {f"network.{name}": weight for name, weight in own_weights(network).items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    save_tensors(path, tensors, {"history": json.dumps(asdict(history))})


def _resume(path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    if not path.exists():
        return History()
    tensors = load_file(path)
    with_weights(network, weights_under("network", tensors))
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, value in weights_under("optimiser", tensors).items():
        index, part = name.split(".")
        weight = weights[int(index)]  # A fused step pairs a weight with its moments by their order in memory.
        state[int(index)][part] = torch.empty_like(weight).copy_(value) if value.dim() else value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return _history(path)


def _history(path: Path) -> History:
    with safe_open(path, "pt") as file:
        return History(**json.loads(file.metadata()["history"]))
