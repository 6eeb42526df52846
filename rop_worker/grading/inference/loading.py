"""Chooses what runs a bundle's networks. Torch is slow to load, so it is imported only if it is needed."""

import ctypes
import logging
from collections.abc import Callable
from pathlib import Path

from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.inference.graphs import NotExported, can_be_exported, graph_path
from rop_worker.grading.inference.interface import ComputedBatch, Networks

log = logging.getLogger(__name__)


def load_networks(
    folder: Path | None, device: str, *, threads: int = 1, on_batch: Callable[[ComputedBatch], None] = lambda _: None
) -> Networks:
    """Load the networks of a bundle, or of the shipped one. `threads` is the number of cores that one view may use.

    Raises UserError if the bundle is damaged or the device cannot run it.
    """
    card = read_card(folder).at_site_point()
    why_not_exported = None
    if can_be_exported(card) and _means_the_cpu(device):
        from rop_worker.grading.inference.with_onnx import OnnxNetworks

        try:
            return OnnxNetworks(card, graph_path(card, folder), threads)
        except NotExported as error:
            why_not_exported = str(error)

    from rop_worker.grading.inference.device import choose_device
    from rop_worker.grading.inference.with_torch import TorchNetworks

    networks = TorchNetworks(card, folder, choose_device(device), threads=threads, on_batch=on_batch)
    if why_not_exported:
        log.warning("grading is slower and takes more memory without an ONNX graph, and %s", why_not_exported)
    return networks


def _means_the_cpu(device: str) -> bool:
    """Whether the device's name means the CPU on this machine. It avoids importing torch where it can."""
    if device != "auto":
        return device == "cpu"
    try:
        ctypes.CDLL("libcuda.so.1")  # NVIDIA's driver. Without it, there is no need to ask torch.
    except OSError:
        return True
    from rop_worker.grading.inference.device import choose_device

    return choose_device(device).type == "cpu"
