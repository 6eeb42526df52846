"""The networks as they are run (folded, batched, without the patches outside) against their plain selves."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.networks.classifier import Classifier
from rop_worker.grading.networks.inputs import flatten, pixels_of, resize, standardise, to_array
from rop_worker.grading.networks.loading import load_network
from rop_worker.grading.networks.unet import fold_normalisation
from rop_worker.grading.preprocess.view import find_view


@pytest.fixture(scope="module")
def views(infant):
    """Two whose fields differ in shape."""
    return [find_view(infant(name)) for name in ("retcam_021", "neo_001")]


@pytest.fixture(scope="module")
def network():
    return load_network(read_card(None), None, load_file(SHIPPED / WEIGHTS)).requires_grad_(False)


def test_a_tuned_and_padded_batch_gives_what_each_view_gives_alone(network, views):
    tuned = deepcopy(network)
    fold_normalisation(tuned.unet)
    tuned.transformer.tune_for_cpu()
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in tuned.modules())
    together = tuned(torch.stack([pixels_of(view) for view in views]))
    for at, view in enumerate(views):
        for batch, alone in zip(together, network(pixels_of(view)[None]), strict=True):
            torch.testing.assert_close(batch[at], alone[0], atol=2e-3, rtol=0)


def test_with_every_patch_inside_the_transformer_is_timms(network):
    transformer = network.transformer
    side = 14 * transformer.grid
    picture = torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    first, tokens, _ = transformer(picture, torch.ones(1, 1, side, side))
    expected = transformer.vit.forward_features(standardise(picture))
    torch.testing.assert_close(torch.cat([first[:, None], tokens], dim=1), expected, atol=1e-3, rtol=0)


def test_the_flattened_picture_is_the_views_relief_at_one_contrast(views):
    view = views[0]
    flat = flatten(pixels_of(view)[None])[0][0].permute(1, 2, 0).numpy()
    spread = np.abs(view.relief[..., 1][view.field]).mean() + 0.004
    assert np.abs(flat - np.arcsinh(view.relief / (1.5 * spread))).mean() < 0.01


def test_maps_are_resized_alike_in_training_and_in_grading():
    maps = torch.randn(2, 3, 7, 7, requires_grad=True)
    torch.testing.assert_close(resize(maps, 16), functional.interpolate(maps, 16, mode="bilinear"))


def test_an_overflow_is_never_graded():
    with pytest.raises(FloatingPointError):
        to_array(torch.tensor([1.0, 1e5]).half())
    with pytest.raises(FloatingPointError):
        Classifier("test_resnet", 64).eval().read(np.full((64, 64, 3), np.nan, np.float32))
