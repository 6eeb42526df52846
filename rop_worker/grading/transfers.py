"""Moving batches between the host and the networks' device. On a GPU none of it waits, until `finish`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rop_worker.grading.preprocess.view import Array


def stage(array: Array, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A host tensor that `device` can fetch while it computes: for a GPU, a copy in pinned memory."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(dtype)
    return torch.empty(tensor.shape, dtype=dtype, pin_memory=True).copy_(tensor)


def upload(staged: Sequence[Tensor], device: torch.device, length: int) -> Tensor:
    """One batch on `device`, in which each tensor is padded with zeros to `length` along its first axis."""
    first = staged[0]
    if len(staged) == 1 and len(first) == length:
        return first[None].to(device, non_blocking=True)
    batch = torch.zeros((len(staged), length, *first.shape[1:]), dtype=first.dtype, device=device)
    for place, tensor in zip(batch, staged, strict=True):
        place[: len(tensor)].copy_(tensor, non_blocking=True)
    return batch


def download(batch: Tensor) -> Tensor:
    """The batch on the host. It must not be read before `finish`."""
    return batch.contiguous().to("cpu", non_blocking=True)


def finish(device: torch.device) -> None:
    """Sleep until all that this thread has asked of the device is done."""
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record(torch.cuda.current_stream(device))
        done.synchronize()


def unstage(result: Tensor) -> Array:
    """Full precision again. No comparison with NaN is true, so an overflow must not get as far as a threshold."""
    values = result.float()
    if not values.sum().isfinite():
        raise FloatingPointError(f"a network's output in {result.dtype} is not finite")
    return values.numpy()
