"""A loaded model bundle that grades frames."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from rop_clinical import ImageFindings, Laterality, Refusal, Severity
from rop_worker.errors import UserError
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card, weights_under
from rop_worker.grading.decide import published
from rop_worker.grading.decide.findings import decide
from rop_worker.grading.frame_pool import FramePool, in_order, usable_cores
from rop_worker.grading.measure.measurements import measure
from rop_worker.grading.measure.structures import Prediction
from rop_worker.grading.networks.batching import Batcher
from rop_worker.grading.networks.classifier import Classifier, classifier_picture
from rop_worker.grading.networks.detector import Detector, detector_picture
from rop_worker.grading.networks.device import choose_device
from rop_worker.grading.networks.inputs import pixels_of, to_array
from rop_worker.grading.networks.loading import load_network, with_weights
from rop_worker.grading.networks.unet import fold_normalisation
from rop_worker.grading.pictures import masks_png, preview_jpeg
from rop_worker.grading.preprocess.admission import admit, is_external
from rop_worker.grading.preprocess.view import SIZE, Array, View, thumbnail
from rop_worker.grading.results import GradedImage, OperatingPoint

GPU_BATCH = 32
# These bound a CPU worker's memory on any number of cores.
_MOST_THREADS, _MOST_THREADS_WITH_DETECTOR, _MOST_BATCHED_THREADS = 4, 2, 32
_FRAME_BYTES_PER_THREAD = 16 * 2**20
_NO_RETINA = (Refusal.WRONG_COLOUR, Refusal.NOT_INFANT_FUNDUS)

Request = tuple[Array, str, Laterality | None]  # A frame's pixels, its source and its side.


class Grader:
    """`threads` is the cores to use, by default all. `batch_size` limits a GPU's batches; a CPU is faster without."""

    def __init__(
        self,
        model_dir: Path | None = None,
        *,
        operating_point: OperatingPoint = OperatingPoint.BALANCED,
        device: str = "auto",
        threads: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.card = read_card(model_dir).at_site_point()
        self.version = self.card.version
        self._point, self._device = operating_point, choose_device(device)
        on_gpu = self._device.type == "cuda"
        networks = self._load(model_dir)
        self.batcher = Batcher(self._run, batch_size or GPU_BATCH, self._device) if on_gpu or batch_size else None
        cores = threads or usable_cores()
        if self.batcher:  # Half of the threads prepare frames while the rest wait for their batch.
            count = min(2 * cores, _MOST_BATCHED_THREADS)
        else:
            count = min(cores, _MOST_THREADS_WITH_DETECTOR if self.card.detector else _MOST_THREADS)
        self._pool = FramePool(count, cores)
        self._frame_bytes = count * _FRAME_BYTES_PER_THREAD
        self.in_flight = 2 * count  # So that no thread idles behind an earlier, slower frame.
        # The published networks take one view at a time, and a GPU's memory would not hold a pass for every thread.
        self._published_turn = Lock() if on_gpu else nullcontext()

        grey = View(np.full((SIZE, SIZE, 3), 128, np.uint8), np.ones((SIZE, SIZE), bool), (0, 0), 1)
        try:
            for network in networks:
                network.to(self._device)
            if on_gpu:
                torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles anew for each size of batch and field.
                torch.cuda.synchronize(self._device)  # Batches run on other streams, which would not wait.
            self._pool.submit(self._examine, grey).result()
        except (RuntimeError, FloatingPointError) as error:
            raise UserError(f"the model cannot compute on {self._device}: {str(error).splitlines()[0]}") from error

    @property
    def gpu_bytes(self) -> int:
        """The GPU memory that it holds."""
        return torch.cuda.memory_reserved(self._device) if self._device.type == "cuda" else 0

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        """The findings and pictures of one frame."""
        return self._start((rgb, source, laterality)).result()

    def grade_many(self, frames: Iterable[Request]) -> Iterator[GradedImage]:
        """One result for each frame, in order, with at most `in_flight` taken and unanswered; fewer if they are huge.

        `frames` is read on the caller's thread while earlier frames are graded, so it may decode as it goes, but it
        must not wait for a result. An exception, in grading a frame or from `frames`, is raised in that frame's turn
        and ends the stream.
        """
        return in_order(self._start, frames, self.in_flight, lambda frame: frame[0].nbytes / self._frame_bytes)

    def _load(self, folder: Path | None) -> list[torch.nn.Module]:
        card = self.card
        try:
            weights = load_file((folder or SHIPPED) / WEIGHTS)
            self._network = load_network(card, folder, weights, self._point)
            networks: list[torch.nn.Module] = [self._network]
            if card.classifier:
                classifier = Classifier(card.classifier.architecture, card.classifier.size)
                self._classifier = with_weights(classifier, weights_under("classifier", weights))
                networks.append(self._classifier)
            if card.detector:
                detector = Detector(card.detector.architecture, card.detector.size, light=card.detector.light)
                self._detector = with_weights(detector, weights_under("detector", weights))
                networks.append(self._detector)
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not fit the network") from error
        fold_normalisation(self._network.unet)
        self._network.unet.to(memory_format=torch.channels_last)
        if self._device.type == "cpu":
            self._network.transformer.tune_for_cpu()
        return networks

    def _start(self, request: Request) -> Future[GradedImage]:
        return self._pool.submit(self._grade, *request)

    def _grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        size, small = (rgb.shape[1], rgb.shape[0]), thumbnail(rgb)
        view, refusal = admit(rgb, small)
        quality = None
        if view and not refusal:
            findings, masks, heat = self._examine(view)
            if findings.gradable:
                png = masks_png(view, masks, heat, (small.shape[1], small.shape[0]), max(small.shape[:2]) / max(size))
                findings = replace(findings, source=source, laterality=laterality)
                return GradedImage(findings, size, preview_jpeg(small), png)
            refusal, quality = findings.refusal, findings.quality
        if view and refusal in _NO_RETINA and is_external(view):
            refusal = Refusal.NO_VESSELS
        return GradedImage(ImageFindings(source, laterality, refusal, quality=quality), size, preview_jpeg(small), None)

    def _examine(self, view: View) -> tuple[ImageFindings, list[Array], Array | None]:
        """The view's findings, its masks, and any heat map."""
        self._pool.take_cores()
        card, pixels = self.card, pixels_of(view)
        results = self.batcher.submit(pixels).result() if self.batcher else self._run([pixels])[0]
        prediction = self._network.interpret(view, [to_array(result) for result in results])
        structures, boxes, heat = prediction.structures, [], None
        if card.detector:
            with self._published_turn:
                candidates = self._detector.read(detector_picture(view, card.detector.size))
            boxes = published.reported_boxes(card.detector, candidates)
            prediction = Prediction(prediction.logits, published.with_landmarks(structures, boxes))
        findings = decide(measure(view, prediction), card.thresholds, self._point)
        if findings.refusal in _NO_RETINA:
            return findings, [], None
        if card.detector:
            findings = published.with_boxes(findings, card.detector, [published.in_source(box, view) for box in boxes])
        if card.classifier:
            with self._published_turn:
                logits, places = self._classifier.read(classifier_picture(view, card.classifier.size))
            below = card.classifier.normal_below[self._point]
            findings = published.with_severity(findings, card.classifier, logits, below)
            heat = None if findings.predicted_severity.estimate is Severity.NORMAL else places
        return findings, [structures.ridge & bool(findings.ridge), structures.vessels, structures.disc], heat

    @torch.inference_mode()
    def _run(self, batch: Sequence[torch.Tensor]) -> list[tuple[torch.Tensor, ...]]:
        """A GPU computes in half precision."""
        pixels = torch.stack([view.to(self._device, non_blocking=True) for view in batch])
        with torch.autocast("cuda", enabled=self._device.type == "cuda"):
            results = self._network(pixels)
        return list(zip(*(result.cpu() for result in results), strict=True))
