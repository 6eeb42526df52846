"""Where the networks run."""

import re

import torch

from rop_worker.text.errors import UserError


def choose_device(name: str) -> torch.device:
    """Return the named device. "auto" means CUDA if there is one. Raises UserError for a device that is missing."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    named = re.fullmatch(r"cpu|cuda(?::([0-9]+))?", name)
    if not named:
        raise UserError(f"device {name!r} is not auto, cpu or cuda")
    if name == "cpu":
        return torch.device("cpu")
    index = int(named[1] or 0)
    # The count alone includes cards whose driver is too old to use.
    if not torch.cuda.is_available() or index >= torch.cuda.device_count():
        raise UserError(f"device {name!r} was asked for, but this machine has no such CUDA device")
    return torch.device("cuda", index)
