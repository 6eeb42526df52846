import torch

from rop_worker.datasets.manifest import read_manifest
from rop_worker.training.screen.samples import prepare
from rop_worker.training.screen.segmentation import masked_loss, train_segmenter


def test_a_mask_that_was_not_drawn_teaches_nothing():
    logits = torch.zeros(2, 3, 8, 8, requires_grad=True)
    known = torch.ones(2, 3, 8, 8)
    known[0, 1] = 0
    masked_loss(logits, torch.ones(2, 3, 8, 8), known).backward()
    assert (logits.grad[known == 0] == 0).all()
    assert (logits.grad[known == 1] < 0).all()


def test_a_few_steps_on_real_crops_lower_the_loss(data_dir, tmp_path):
    rows = [row for row in read_manifest(data_dir / "hvdropdb") if row.camera == "retcam"][::12]
    losses = []
    samples = [prepare(row, tmp_path) for row in rows]
    train_segmenter(samples, steps=20, seed=0, device=torch.device("cpu"), on_step=losses.append)
    assert sum(losses[-5:]) < 0.95 * sum(losses[:5])
