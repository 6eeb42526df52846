"""Checks that a fine-tuned network still notices what its base did, though a site's labels never mention it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from rop_worker.grading.bundle.card import Output
from rop_worker.grading.decide.grades import CalibratedOutputs
from rop_worker.grading.networks.network import Network
from rop_worker.text.errors import UserError
from rop_worker.training.grading_network.items import Item, Painter
from rop_worker.training.grading_network.losses import logits_of

_SURE = 0.8  # A picture that the base only just notices can go either way after any training.
_MOST_LOST = 0.25
_FEWEST_LOST = 3  # One or two borderline pictures prove nothing.


@dataclass(frozen=True)
class Guard:
    """An output that notices something other than ROP, and the way to test it."""

    output: str
    painting: str  # The kind of painting that it must notice.
    against: str  # What it notices, in words for a message.


GUARDS = (
    Guard("foreign", "magnified", "adults' photographs"),
    Guard("lesion", "lesion", "lesions"),
    Guard("scars", "scars", "laser scars"),
)


def check_guards(
    network: Network, base: Network, outputs: Mapping[str, Output], painter: Painter, items: Iterable[Item]
) -> None:
    """Paint each item for each guard. Raise UserError if the network misses too many that the base is sure of."""
    rng = np.random.default_rng(0)
    noticed = dict.fromkeys(GUARDS, 0)
    lost = dict.fromkeys(GUARDS, 0)
    for item in items:
        for guard in GUARDS:
            painted = painter.paint(guard.painting, item, rng)
            if CalibratedOutputs(logits_of(base, painted), outputs).probabilities.get(guard.output, 0) < _SURE:
                continue
            noticed[guard] += 1
            if not CalibratedOutputs(logits_of(network, painted), outputs).is_positive(guard.output):
                lost[guard] += 1
    for guard in GUARDS:
        if lost[guard] >= _FEWEST_LOST and lost[guard] > _MOST_LOST * noticed[guard]:
            raise UserError(
                f"training has weakened the guard against {guard.against}, so no bundle was written: the network "
                f"misses {lost[guard]} of {noticed[guard]} test pictures that its base is sure of; lower the recipe's "
                f"learning_rate, or raise {guard.painting} under [painting]"
            )
