"""The networks as they are run (folded, batched, in half precision) against timm's and their plain selves."""

from copy import deepcopy

import cv2
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.layers.pos_embed import resample_abs_pos_embed

from rop_worker.errors import UserError
from rop_worker.grading import mobilenet, transfers
from rop_worker.grading.backbone import GRID, Backbone, enhance, standardise
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, weights_under
from rop_worker.grading.folding import fold
from rop_worker.grading.preprocess.view import View, find_view
from rop_worker.grading.segmenter import Segmenter

CPU = torch.device("cpu")
ARCHITECTURE = "vit_small_patch14_dinov2"


@pytest.fixture(scope="module")
def views(infant):
    """Strips of a real view, since they are quick: two of one height, and no two with as many patches."""
    whole = find_view(infant("retcam_021"))
    strips = []
    for part in (np.s_[192:240, :], np.s_[256:288, :400], np.s_[304:352, 200:]):
        field = np.zeros_like(whole.field)
        field[part] = whole.field[part]
        strips.append(View(whole.rgb * field[..., None], field, whole.origin, whole.scale))
    return strips


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """timm's transformer, narrow and shallow, with no weight left at a value that would hide a mistake."""
    torch.manual_seed(0)
    network = timm.create_model(ARCHITECTURE, embed_dim=128, num_heads=2, depth=2).eval().requires_grad_(False)
    for weight in network.parameters():
        weight += 0.1 * torch.randn_like(weight)
    path = tmp_path_factory.mktemp("tiny") / WEIGHTS
    save_file(network.state_dict(), path)
    return network, path


@pytest.fixture(scope="module")
def segmenter():
    network = Segmenter().eval()
    network.load_state_dict(weights_under("segmenter", load_file(SHIPPED / WEIGHTS)))
    return network


@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-4), (torch.float16, 0.02)])
def test_a_padded_batch_gives_what_timm_gives_for_each_view(tiny, views, dtype, within):
    network, path = tiny
    backbone = Backbone(ARCHITECTURE, path, CPU, dtype)
    staged = [backbone.stage(view) for view in views]
    assert len({len(patches.pixels) for patches in staged}) == len(views)
    for view, patches, result in zip(views, staged, backbone.run(staged), strict=True):
        picture = standardise(cv2.resize(enhance(view), (392, 392), interpolation=cv2.INTER_AREA))
        embedded = network.patch_embed.proj(torch.from_numpy(picture).permute(2, 0, 1)[None]).flatten(2).mT
        tokens = torch.cat([network.cls_token, embedded], 1) + resample_abs_pos_embed(network.pos_embed, [GRID, GRID])
        expected = network.norm(network.blocks(tokens[:, np.append(True, patches.inside)]))[0].numpy()
        for found in (backbone.unstage(patches, result), backbone.describe(view)):
            np.testing.assert_allclose(np.vstack([found.whole, found.patches]), expected, atol=within)


def test_another_architecture_is_refused(tiny):
    with pytest.raises(UserError, match="cannot run"):
        Backbone("vit_small_patch14_reg4_dinov2", tiny[1], CPU)


@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-4), (torch.float16, 0.03)])
def test_a_folded_batch_of_mixed_heights_gives_what_each_view_gives_alone(segmenter, views, dtype, within):
    folded = deepcopy(segmenter)
    fold(folded)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    folded.to(CPU, dtype, memory_format=torch.channels_last)
    expected = [segmenter.segment(view) for view in views]
    assert max(probabilities.max() for probabilities in expected) > 0.9
    for view, alone, result in zip(views, expected, folded.run([folded.stage(view) for view in views]), strict=True):
        assert np.abs(folded.unstage(view, result) - alone).max() < within


def test_the_encoder_takes_timms_weights_and_trains_as_timms_does(monkeypatch):
    torch.manual_seed(0)
    source = timm.create_model(mobilenet.PRETRAINED)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: source)
    ours = torch.nn.Sequential(*mobilenet.make_encoder(192, pretrained=True))
    theirs = torch.nn.Sequential(source.conv_stem, source.bn1, *source.blocks[:5])
    crops = torch.randn(2, 3, 48, 48, requires_grad=True)
    results = [network(crops) for network in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result[0].sum(), crops)[0] for result in results))


def test_an_overflow_in_half_precision_is_never_graded():
    with pytest.raises(FloatingPointError):
        transfers.unstage(torch.tensor([1.0, 1e5]).half())
