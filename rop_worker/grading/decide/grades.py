"""A grade on each scale, from the network's calibrated outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from rop_clinical import Grade
from rop_clinical.grades import T
from rop_worker.grading.bundle.card import Output
from rop_worker.grading.preprocess.view import Array


class CalibratedOutputs:
    """The calibrated probability of each output that a bundle has."""

    def __init__(self, logits: Mapping[str, float], outputs: Mapping[str, Output]) -> None:
        self.outputs = outputs
        self.probabilities = {name: float(expit(logits[name] * one.scale + one.bias)) for name, one in outputs.items()}

    def is_positive(self, name: str) -> bool:
        """Whether the bundle has this output, and it reaches its cut."""
        return name in self.outputs and self.probabilities[name] >= self.outputs[name].cut

    def probability(self, name: str) -> float | None:
        """As it is reported."""
        return round(self.probabilities[name], 4) if name in self.probabilities else None

    def grade(self, values: Sequence[T], names: Sequence[str]) -> Grade[T] | None:
        """Each of `names` asks whether the next of `values`, or a worse one, is reached. None without the first."""
        outputs = [self.outputs[name] for name in names if name in self.outputs]
        if names[0] not in self.outputs:
            return None
        chances = in_order_of_scale([self.probabilities[name] for name in names if name in self.outputs])
        doubts = np.array([output.doubt for output in outputs])
        estimate = int(np.flatnonzero([True, *(chances >= [output.cut for output in outputs])])[-1])
        least, most = min(estimate, int((chances > 1 - doubts).sum())), max(estimate, int((chances >= doubts).sum()))
        unassessed = frozenset(values[len(outputs) + 1 :])
        return Grade(values[estimate], frozenset(values[least : most + 1]), outputs[0].basis, unassessed)


def in_order_of_scale(chances: Sequence[float]) -> Array:
    """A value is at least as likely to be reached as any worse one. Where outputs disagree, the worse stands."""
    return np.maximum.accumulate(chances[::-1])[::-1]
