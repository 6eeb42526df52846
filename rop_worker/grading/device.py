"""Where the networks run."""

import torch

from rop_worker.errors import UserError


def choose_device(name: str) -> torch.device:
    """The default, "auto", is CUDA when present. Asking for CUDA without it is an error."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(f"device {name!r} is not auto, cpu or cuda") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device {name!r} was asked for, but this machine has no such CUDA device")
    return device
