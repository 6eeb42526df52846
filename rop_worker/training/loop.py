"""The training loop, which reads from top to bottom. The network and its loss come from a `Learner`."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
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
from rop_worker.training.learner import Example, Learner, N

_WARM_UP_SHARE = 0.05
_LARGEST_GRADIENT_NORM = 5.0
_LOADER_PROCESSES_FOR_CUDA = 4


def fit(
    learner: Learner[N, Any, Any],
    training: Sequence[Example],
    validation: Sequence[Example],
    folder: Path,
    progress: Progress,
) -> tuple[N, History]:
    """Return the network at its best epoch or, without a patience, its last. A finished run is only read back."""
    torch.manual_seed(learner.schedule.seed)
    network = learner.network(training).to(learner.device)
    checkpoints = Checkpoints(folder)
    if not checkpoints.is_finished:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Or cuBLAS cannot repeat itself.
        torch.use_deterministic_algorithms(learner.repeatable and learner.device.type == "cuda")
        history = _train(learner, network, training, validation, checkpoints, progress)
        torch.use_deterministic_algorithms(False)
        checkpoints.finish(history)
    return network, checkpoints.load_finished(network)


def _train(
    learner: Learner[N, Any, Any],
    network: N,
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

    def begin_step() -> None:
        nonlocal step
        step += 1
        scheduler.step_update(step)
        progress.advance(task)

    with SummaryWriter(str(checkpoints.folder), purge_step=history.epochs + 1) as board:
        while history.epochs < schedule.epochs and not history.has_stalled(schedule.patience):
            # Each epoch has its own seed, so a resumed run ends as an unbroken one does.
            torch.manual_seed(schedule.seed + 1 + history.epochs)
            error = _train_one_epoch(learner, network, loader, optimiser, scaler, begin_step)
            history.epochs += 1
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


def _train_one_epoch(
    learner: Learner[N, Any, Any],
    network: N,
    loader: DataLoader[Any],
    optimiser: torch.optim.Optimizer,
    scaler: torch.GradScaler,
    begin_step: Callable[[], None],
) -> float:
    """Return the mean loss."""
    half = _half_precision(learner.device)
    network.train()
    losses = []
    for batch in loader:
        begin_step()
        with torch.autocast(learner.device.type, half, enabled=half is not None, cache_enabled=False):
            loss = learner.loss(network, batch)
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT_NORM)
        scaler.step(optimiser)
        scaler.update()
        losses.append(loss.detach().float())
    return _finite(torch.stack(losses).nanmean().item())


class _AlteredExamples(Dataset[Any]):
    """The examples as the learner loads them, altered at random each time that they are read."""

    def __init__(self, learner: Learner[Any, Any, Any], examples: Sequence[Example]) -> None:
        self._learner = learner
        self._examples = examples

    def __getitem__(self, index: int) -> Any:
        seed = int(torch.randint(2**62, ()))  # Torch seeds its generator in each of a loader's processes.
        return self._learner.load(self._examples[index], np.random.default_rng(seed))


def _loader(learner: Learner[Any, Any, Any], examples: Sequence[Example]) -> DataLoader[Any]:
    """With a `balance` of 0 each example comes once an epoch. Otherwise each is drawn at random, by its class."""
    schedule = learner.schedule
    class_sizes = Counter(example.label for example in examples)
    weights = [class_sizes[example.label] ** -schedule.balance for example in examples]
    return DataLoader(
        _AlteredExamples(learner, examples),
        batch_size=min(schedule.batch_size, len(examples)),
        sampler=WeightedRandomSampler(weights, len(examples), replacement=schedule.balance > 0),
        drop_last=True,
        collate_fn=list,
        num_workers=_LOADER_PROCESSES_FOR_CUDA if learner.device.type == "cuda" else 0,
    )


def _optimiser(learner: Learner[Any, Any, Any], network: nn.Module) -> torch.optim.Optimizer:
    schedule = learner.schedule
    by_share = defaultdict(list)
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            by_share[learner.rate(name)].append(weight)
    groups = [{"params": weights, "lr": share * schedule.learning_rate} for share, weights in by_share.items()]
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
