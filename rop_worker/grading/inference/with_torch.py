"""A bundle's networks in torch: on a GPU, and on a CPU for a bundle that has no ONNX graph."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from rop_worker.grading.bundle.card import Card
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, weights_under
from rop_worker.grading.format1.network import HEAD_PREFIXES
from rop_worker.grading.inference.batching import Batcher
from rop_worker.grading.inference.interface import ComputedBatch, NetworkName
from rop_worker.grading.networks.classifier import Classifier, classifier_picture
from rop_worker.grading.networks.detector import detector_of, detector_picture
from rop_worker.grading.networks.loading import load_network, with_weights
from rop_worker.grading.networks.unet import fold_normalisation
from rop_worker.grading.preprocess.view import Array, View, grey_view
from rop_worker.text.errors import UserError


class TorchNetworks:
    """Runs any bundle's networks.

    On a GPU, the grading network takes the views that are waiting as one batch. A CPU is faster without batches.
    `as_on_gpu` makes a CPU take the GPU's way, so that it can be tested anywhere. Raises UserError.
    """

    def __init__(
        self,
        card: Card,
        folder: Path | None,
        device: torch.device,
        *,
        threads: int = 1,
        on_batch: Callable[[ComputedBatch], None] = lambda _: None,
        as_on_gpu: bool = False,
    ) -> None:
        self.card = card
        self.heads: Mapping[str, Array] = {}
        self.is_on_gpu = as_on_gpu or device.type == "cuda"
        self._device = device
        self._on_batch = on_batch
        self._batcher: Batcher[Array, Sequence[Array]] | None = None
        self._published_runner: ThreadPoolExecutor | None = None
        if self.is_on_gpu:
            self._batcher = Batcher(self.compute, self._report_batch)
            # One thread runs the published networks. A GPU's memory would not hold a pass for every thread, and
            # each thread would have to plan its own.
            self._published_runner = ThreadPoolExecutor(1, "published")
        torch.set_num_threads(threads)
        networks = self._load(folder)
        try:
            for network in networks:
                network.to(device)
            self._warm_up()
        except (RuntimeError, FloatingPointError) as error:
            raise UserError(f"the model cannot compute on {device}: {str(error).splitlines()[0]}") from error

    def run(self, name: NetworkName, pixels: Array) -> Sequence[Array]:
        """Return one network's outputs for the `View.pixels` of one view."""
        if name is NetworkName.GRADING and self._batcher:
            return self._batcher.submit(pixels).result()
        if name is NetworkName.GRADING:
            return self.compute([pixels])[0]
        if self._published_runner:
            return self._published_runner.submit(self._run_published, name, pixels).result()
        return self._run_published(name, pixels)

    @torch.inference_mode()
    def compute(self, batch: Sequence[Array]) -> list[Sequence[Array]]:
        """Return the grading network's outputs for each view of a batch. A GPU computes in half precision."""
        pixels = torch.from_numpy(np.stack(batch)).to(self._device)
        with torch.autocast("cuda", enabled=self._device.type == "cuda"):
            outputs = self._network(pixels)
        arrays = [output.cpu().numpy() for output in outputs]
        return list(zip(*arrays, strict=True))

    def _run_published(self, name: NetworkName, pixels: Array) -> Sequence[Array]:
        view = View.of_pixels(pixels)
        if name is NetworkName.DETECTOR:
            return self._detector.find(detector_picture(view, self._detector.size))
        return self._classifier.read(classifier_picture(view, self._classifier.size))

    def _load(self, folder: Path | None) -> list[torch.nn.Module]:
        card = self.card
        try:
            weights = load_file((folder or SHIPPED) / WEIGHTS)
            self._network = load_network(card, folder, weights)
            networks: list[torch.nn.Module] = [self._network]
            if card.classifier:
                classifier = Classifier(card.classifier.architecture, card.classifier.size)
                self._classifier = with_weights(classifier, weights_under("classifier", weights))
                networks.append(self._classifier)
            if card.detector:
                self._detector = with_weights(detector_of(card.detector), weights_under("detector", weights))
                networks.append(self._detector)
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not fit the network") from error
        self.heads = {name: head.numpy() for name, head in weights.items() if name.startswith(HEAD_PREFIXES)}
        self._optimise()
        return networks

    def _optimise(self) -> None:
        """Rearrange the grading network for speed on its device."""
        fold_normalisation(self._network.unet)
        self._network.unet.to(memory_format=torch.channels_last)
        if self.is_on_gpu:
            self._network.transformer.has_fixed_shape = True
        else:
            self._network.transformer.tune_for_cpu()

    def _warm_up(self) -> None:
        pixels = grey_view().pixels
        if self._device.type == "cuda":
            torch.backends.cuda.enable_cudnn_sdp(False)  # It takes seconds to compile for each size of batch.
        if self._batcher:
            self._batcher.warm_up(pixels)
        else:
            self.run(NetworkName.GRADING, pixels)
        if self.card.detector:
            self.run(NetworkName.DETECTOR, pixels)
        if self.card.classifier:
            self.run(NetworkName.CLASSIFIER, pixels)

    def _report_batch(self, views: int, seconds: float) -> None:
        gpu_bytes = 0
        if self._device.type == "cuda":
            gpu_bytes = torch.cuda.memory_reserved(self._device)
        self._on_batch(ComputedBatch(views, seconds, gpu_bytes))
