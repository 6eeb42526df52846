"""A grade on each scale, from the network's calibrated outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from rop_clinical import Grade
from rop_clinical.grades import T
from rop_worker.grading.bundle.card import Output
from rop_worker.grading.preprocess.view import Array


class CalibratedOutputs:
    """The calibrated probability of each output that a bundle has, for one view."""

    def __init__(self, logits: Mapping[str, float], outputs: Mapping[str, Output]) -> None:
        self.outputs = outputs
        self.probabilities: dict[str, float] = {}
        for name, output in outputs.items():
            self.probabilities[name] = float(expit(logits[name] * output.scale + output.bias))

    def is_positive(self, name: str) -> bool:
        """Whether the bundle has this output, and its probability reaches its threshold."""
        return name in self.outputs and self.probabilities[name] >= self.outputs[name].cut

    def probability(self, name: str) -> float | None:
        """Return an output's probability, rounded as it is reported, or None if the bundle lacks the output."""
        if name not in self.probabilities:
            return None
        return round(self.probabilities[name], 4)

    def grade(self, values: Sequence[T], names: Sequence[str]) -> Grade[T] | None:
        """Return a grade on the scale of `values`, which run from best to worst.

        The first of the named outputs asks whether the second value, or a worse one, is reached; the second output
        asks that of the third value, and so on. The result is None if the bundle lacks even the first output.
        """
        if names[0] not in self.outputs:
            return None
        available = [name for name in names if name in self.outputs]
        probabilities = in_order_of_scale([self.probabilities[name] for name in available])
        estimate = 0
        surely_reached = 0
        possibly_reached = 0
        for position, (name, probability) in enumerate(zip(available, probabilities, strict=True), start=1):
            output = self.outputs[name]
            if probability >= output.cut:
                estimate = position
            if probability > 1 - output.doubt:
                surely_reached += 1
            if probability >= output.doubt:
                possibly_reached += 1
        possible = values[min(estimate, surely_reached) : max(estimate, possibly_reached) + 1]
        unassessed = values[len(available) + 1 :]
        return Grade(values[estimate], frozenset(possible), self.outputs[names[0]].basis, frozenset(unassessed))


def in_order_of_scale(probabilities: Sequence[float]) -> Array:
    """Raise the probability of reaching each value to at least that of reaching any worse one.

    So where the outputs disagree, the worse finding stands.
    """
    return np.maximum.accumulate(probabilities[::-1])[::-1]
