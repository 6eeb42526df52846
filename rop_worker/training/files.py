"""Files of the work folder. Each appears whole or not at all, so a run that was killed resumes from them."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from torch import Tensor

from rop_worker import __version__
from rop_worker.grading.preprocess.view import Array

Arrays = dict[str, Array]


def key(*facts: object) -> str:
    """A file name that changes with anything that its content depends on."""
    return hashlib.sha256(repr((__version__, facts)).encode()).hexdigest()[:16]


def cached(path: Path, make: Callable[[], Arrays]) -> Arrays:
    """Arrays made once and read from disk afterwards, so that memory does not grow with the data set."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, allow_pickle=False, **make())
        partial.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, partial, metadata)
    partial.chmod(0o644)
    partial.replace(path)
