"""The training loop, which reads from top to bottom. The network and its loss come from a `Learner`."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from timm.scheduler.cosine_lr import CosineLRScheduler
from torch import nn
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler
from torch.utils.tensorboard import SummaryWriter

from rop_worker.text.errors import UserError
from rop_worker.training.checkpoints import Checkpoints, History
from rop_worker.training.learner import AnyLearner, Example, Learner, NetworkT

_WARM_UP_SHARE = 0.05
_LARGEST_GRADIENT_NORM = 5.0
_LOADER_PROCESSES_FOR_CUDA = 4


def fit(
    learner: Learner[NetworkT, Any, Any],
    training: Sequence[Example],
    validation: Sequence[Example],
    folder: Path,
    progress: Progress,
) -> tuple[NetworkT, History]:
    """Train a network in `folder`, resuming from its last checkpoint. A finished run is only read back.

    The result has the weights of the best epoch if the recipe sets a patience, and otherwise those of the last.
    """
    torch.manual_seed(learner.schedule.seed)
    network = learner.build_network(training).to(learner.device)
    checkpoints = Checkpoints(folder)
    if not checkpoints.is_finished:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Or cuBLAS cannot repeat itself.
        torch.use_deterministic_algorithms(learner.repeatable and learner.device.type == "cuda")
        history = _train(learner, network, training, validation, checkpoints, progress)
        torch.use_deterministic_algorithms(False)
        checkpoints.finish(history)
    return network, checkpoints.load_finished(network)


def _train(
    learner: Learner[NetworkT, Any, Any],
    network: NetworkT,
    training: Sequence[Example],
    validation: Sequence[Example],
    checkpoints: Checkpoints,
    progress: Progress,
) -> History:
    schedule = learner.schedule
    loader = _loader(learner, training)
    steps = schedule.epochs * len(loader)
    optimiser = _optimiser(learner, network)
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    scheduler = CosineLRScheduler(optimiser, t_initial=steps + 1, warmup_t=warm_up, t_in_epochs=False)
    scaler = torch.GradScaler(learner.device.type, enabled=_half_precision(learner.device) is torch.float16)

    history = checkpoints.resume(network, optimiser)
    name = checkpoints.folder.name
    step = history.epochs * len(loader)
    task = progress.add_task(name, total=steps, completed=step)

    with SummaryWriter(str(checkpoints.folder), purge_step=history.epochs + 1) as board:
        while history.epochs < schedule.epochs and not history.has_stalled(schedule.patience):
            # Each epoch has its own seed, so a resumed run ends as an unbroken one does.
            torch.manual_seed(schedule.seed + 1 + history.epochs)
            network.train()
            losses = []
            for batch in loader:
                step += 1
                scheduler.step_update(step)
                losses.append(_train_on_batch(learner, network, batch, optimiser, scaler))
                progress.advance(task)
            history.epochs += 1
            error = _finite(torch.stack(losses).nanmean().item())
            board.add_scalar("training/loss", error, history.epochs)
            board.add_scalar("training/rate", max(group["lr"] for group in optimiser.param_groups), history.epochs)

            if schedule.patience:
                with torch.no_grad():
                    error = _finite(learner.error(network.eval(), validation))
                board.add_scalar("validation", error, history.epochs)
            board.flush()

            if error < history.best_error or not schedule.patience:
                history.best_epoch = history.epochs
                history.best_error = error
                checkpoints.save_best(network)
            checkpoints.save(network, optimiser, history)
            progress.update(task, description=f"{name}: loss {error:.3f}")
    progress.update(task, total=step)
    return history


def _train_on_batch(
    learner: Learner[NetworkT, Any, Any],
    network: NetworkT,
    batch: list[Any],
    optimiser: torch.optim.Optimizer,
    scaler: torch.GradScaler,
) -> torch.Tensor:
    """Take one step of the optimiser, and return the batch's loss."""
    half = _half_precision(learner.device)
    with torch.autocast(learner.device.type, half, enabled=half is not None, cache_enabled=False):
        loss = learner.loss(network, batch)
    optimiser.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimiser)
    nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT_NORM)
    scaler.step(optimiser)
    scaler.update()
    return loss.detach().float()


class _AugmentedExamples(Dataset[Any]):
    """The examples as the learner loads them, augmented at random each time that they are read."""

    def __init__(self, learner: AnyLearner, examples: Sequence[Example]) -> None:
        self._learner = learner
        self._examples = examples

    def __getitem__(self, index: int) -> Any:
        seed = int(torch.randint(2**62, ()))  # Torch seeds its generator in each of a loader's processes.
        return self._learner.load(self._examples[index], np.random.default_rng(seed))


def _loader(learner: AnyLearner, examples: Sequence[Example]) -> DataLoader[Any]:
    """Return a loader that draws rare classes more often, by the recipe's `balance`.

    With a balance of 0, each example comes once an epoch.
    """
    schedule = learner.schedule
    class_sizes = Counter(example.label for example in examples)
    weights = [class_sizes[example.label] ** -schedule.balance for example in examples]
    workers = _LOADER_PROCESSES_FOR_CUDA if learner.device.type == "cuda" else 0
    return DataLoader(
        _AugmentedExamples(learner, examples),
        batch_size=min(schedule.batch_size, len(examples)),
        sampler=WeightedRandomSampler(weights, len(examples), replacement=schedule.balance > 0),
        drop_last=True,
        collate_fn=list,
        num_workers=workers,
    )


def _optimiser(learner: AnyLearner, network: nn.Module) -> torch.optim.Optimizer:
    """Return the recipe's optimiser, with one group of weights for each learning rate."""
    schedule = learner.schedule
    by_factor = defaultdict(list)
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            by_factor[learner.learning_rate_factor(name)].append(weight)
    groups = [{"params": weights, "lr": factor * schedule.learning_rate} for factor, weights in by_factor.items()]
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=schedule.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)


def _half_precision(device: torch.device) -> torch.dtype | None:
    """Return the type for mixed precision, or None on a CPU that would only emulate it."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # The torch that is pinned for Arm is too old to list a CPU's capabilities.
    if hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("training diverged: the loss is not a number; lower the recipe's learning_rate")
    return loss
