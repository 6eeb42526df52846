"""The segmenter's training loop."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.segmenter import Segmenter
from rop_worker.training.screen.crops import Crops
from rop_worker.training.screen.samples import Sample

BATCH = 8
_ENCODER_RATE = 1.5e-3
_DECODER_RATE = 4e-3


def train_segmenter(
    samples: Sequence[Sample], *, steps: int, seed: int, device: torch.device, on_step: Callable[[float], None]
) -> Segmenter:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = Segmenter(pretrained=True).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    encoder = list(network.encoder.parameters())
    decoder = [weight for name, weight in network.named_parameters() if not name.startswith("encoder.")]
    optimiser = torch.optim.AdamW([{"params": encoder}, {"params": decoder}], weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [_ENCODER_RATE, _DECODER_RATE], total_steps=steps, pct_start=0.08, anneal_strategy="linear"
    )
    crops = Crops(samples)
    for _ in range(steps):
        inputs, targets, known = (
            torch.from_numpy(part).permute(0, 3, 1, 2).to(device) for part in crops.batch(BATCH, rng)
        )
        loss = masked_loss(network(inputs), targets, known)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        schedule.step()
        on_step(loss.item())
    return network.eval()


def masked_loss(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy plus Dice over the batch, per mask, on the pixels where that mask is known."""
    logits, targets, known = (part.transpose(0, 1).flatten(1) for part in (logits, targets, known))
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="none")
    predicted = logits.sigmoid() * known
    dice = (2 * (predicted * targets).sum(1) + 20) / (predicted.sum(1) + (targets * known).sum(1) + 20)
    return (2 * entropy.sum(1) / (known.sum(1) + 1) + 1 - dice).sum()
