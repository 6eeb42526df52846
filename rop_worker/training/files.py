"""Files of the work folder. Each appears whole or not at all, so a run that was killed resumes from them."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.torch import save_file
from torch import Tensor

from rop_worker.files.atomic import replacing
from rop_worker.grading.preprocess.view import Array

Arrays = dict[str, Array]

_PACKAGE = Path(__file__).parents[1]
_CODE_BEHIND_THE_WEIGHTS = (
    "training/**/*.py",
    "grading/networks/*.py",
    "grading/preprocess/*.py",
    "grading/results.py",
    "datasets/pixels.py",
    "files/photographs.py",
)


def cache_key(*facts: object) -> str:
    """Return a file name that changes with these values, and with the code that prepares and trains."""
    return hashlib.sha256(repr((_code_checksum(), facts)).encode()).hexdigest()[:16]


@cache
def _code_checksum() -> str:
    digest = hashlib.sha256()
    for pattern in _CODE_BEHIND_THE_WEIGHTS:
        for source in sorted(_PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def cached(path: Path, make: Callable[[], Arrays]) -> Arrays:
    """Return the arrays stored at `path`, calling `make` the first time. So memory does not grow with the data set."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            np.savez(draft, allow_pickle=False, **make())
    with np.load(path) as arrays:
        return dict(arrays)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write the tensors as a safetensors file."""
    with replacing(path) as draft:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft, metadata)
        draft.chmod(0o644)


def in_half_precision(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights as float16. Biases and normalisation statistics are few and need their range, so they stay."""
    converted = dict(weights)
    for name, weight in weights.items():
        if weight.dim() > 1:
            converted[name] = weight.half()
    return converted
