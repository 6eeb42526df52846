"""One segmenter per held-out fold and one on everything, kept on disk so that a stopped run resumes."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from rop_worker.grading.segmenter import Segmenter
from rop_worker.training.files import save_tensors
from rop_worker.training.screen.samples import Sample
from rop_worker.training.screen.segmentation import train_segmenter


def segmenter_without(
    fold: int | None,
    samples: Sequence[Sample],
    *,
    work: Path,
    steps: int,
    seed: int,
    device: torch.device,
    on_step: Callable[[float], None],
) -> Segmenter:
    """The segmenter trained on all but `fold`."""
    training = [sample for sample in samples if sample.row.fold != fold]
    key = hashlib.sha256(repr(([sample.folder.name for sample in training], steps, seed)).encode()).hexdigest()[:12]
    path = work / f"segmenter-{'all' if fold is None else fold}-{key}.safetensors"
    if not path.exists():
        trained = train_segmenter(training, steps=steps, seed=seed, device=device, on_step=on_step)
        save_tensors(path, trained.state_dict())
    network = Segmenter()
    network.load_state_dict(load_file(path))
    return network.eval().to(device)
