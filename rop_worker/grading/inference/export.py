"""Writes a bundle's grading network to the cache as an ONNX graph. `graphs` runs this module as a program.

If whatever started it ends first, it still finishes, so the next start finds the graph.
"""

import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file

from rop_worker.files.atomic import put_in_place, sync
from rop_worker.grading.bundle.fetch import cache_folder
from rop_worker.grading.bundle.folder import WEIGHTS, read_card
from rop_worker.grading.inference.graphs import EXPORT_SECONDS, file_name, origin_of
from rop_worker.grading.inference.interface import NetworkName
from rop_worker.grading.inference.with_onnx import OnnxNetworks
from rop_worker.grading.networks.inputs import pixels_of
from rop_worker.grading.networks.loading import load_network
from rop_worker.grading.networks.unet import fold_normalisation
from rop_worker.grading.preprocess.view import SIZE, View, grey_view, round_field

_TOLERANCE = 0.002  # In any logit. Rounding makes about 0.0001.


@torch.no_grad()
def export(folder: Path, origin: str, target: Path) -> None:
    """Write the graph, and exit with an error unless it computes what torch does."""
    card = read_card(folder)
    if origin_of(card) != origin:
        sys.exit("the bundle or the program was replaced meanwhile")
    network = load_network(card, folder, load_file(folder / WEIGHTS))
    fold_normalisation(network.unet)
    example = pixels_of(grey_view())[None]
    torch.onnx.export(network, (example,), target, input_names=["pixels"], dynamo=True, external_data=False)

    view = _unlike_the_example()
    expected = network(pixels_of(view)[None])
    found = OnnxNetworks(card, target).run(NetworkName.GRADING, view.pixels)
    for by_torch, by_graph in zip(expected, found, strict=True):
        if not np.allclose(by_graph, by_torch[0].numpy(), rtol=0, atol=_TOLERANCE):
            sys.exit("the graph does not compute what torch does")


def _unlike_the_example() -> View:
    """Return a view of noise, whose field has fewer patches than the example that the graph was traced with."""
    field = round_field(0.4 * SIZE)
    noise = np.random.default_rng(0).integers(64, 192, (SIZE, SIZE, 3), np.uint8)
    return View(noise * field[..., None], field, (0, 0), 1)


def main(folder: Path, origin: str) -> None:
    """Export to a draft, and put that in place. A signal, or the time limit, removes the draft."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    signal.alarm(EXPORT_SECONDS)
    with TemporaryDirectory(dir=cache_folder(), prefix=".partial-") as scratch:
        draft = Path(scratch, "network.onnx")
        export(folder, origin, draft)
        sync(draft)
        put_in_place(draft, cache_folder() / file_name(origin, draft))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
