"""The grading network in ONNX Runtime, which on a CPU is faster than torch, and far smaller and quicker to load."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from rop_worker.grading.bundle.card import Card
from rop_worker.grading.inference.graphs import NotExported
from rop_worker.grading.inference.interface import NetworkName

_ONLY_ERRORS = 3


class OnnxNetworks:
    """Runs a bundle that has no network but the grading one. `threads` is the number of cores that one view may use.

    Raises NotExported if the graph cannot be loaded.
    """

    is_on_gpu = False

    def __init__(self, card: Card, graph: Path, threads: int = 1) -> None:
        self.card = card
        self.heads: Mapping[str, NDArray[Any]] = {}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Both of these plan a pass's buffers ahead, and so hold each for longer than it is needed. Without them, a
        # pass takes far less memory and no more time.
        options.enable_mem_pattern = False
        options.enable_mem_reuse = False
        # The weights then stay out of the passes' pool of memory, which would keep the copies made while loading.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        options.log_severity_level = _ONLY_ERRORS
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no other base.
            raise NotExported(f"ONNX Runtime cannot load {graph}; delete it, and run `rop model fetch`") from error

    def run(self, name: NetworkName, pixels: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Return the network's outputs for the `View.pixels` of one view."""
        assert name is NetworkName.GRADING
        outputs = self._session.run(None, {"pixels": pixels[None]})
        return [output[0] for output in outputs]
