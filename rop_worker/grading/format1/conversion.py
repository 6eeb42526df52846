"""Converts the card of a format 1 bundle to today's format, as it is read. Its weights are used as they are.

Such a bundle always has a screen, which is a U-Net with a few linear rules. It may also have label heads, which
`rop train` fitted to a site's labels, and which its card lists under `experts`.
"""

from typing import Any

from rop_clinical import Basis
from rop_worker.grading.bundle.card import BACKBONE, FORMAT_VERSION
from rop_worker.grading.results import PLUS_OUTPUTS, PLUS_SCORE, STAGE_OUTPUTS

# Unlike today's network, a stage head also asks whether there is stage 1 or worse.
STAGE_HEAD_OUTPUTS = ("stage-1", *STAGE_OUTPUTS)

Fields = dict[str, Any]

_OUTPUTS_OF_HEAD = {
    "rop": ("rop",),
    "stage": STAGE_HEAD_OUTPUTS,
    "plus": PLUS_OUTPUTS,
    "aggressive-rop": ("aggressive",),
    "laser-scars": ("laser",),
    "quality": ("poor",),
    PLUS_SCORE: (PLUS_SCORE,),
}
# The screen gives these grades too. A head takes its place if experts made the head's labels, and else adds to it.
_GRADED_BY_THE_SCREEN = ("rop", "stage", "plus", PLUS_SCORE)
_NO_LABEL_HEADS: Fields = {"heads": {}, "outputs": {}}


def convert(fields: Fields) -> Fields:
    """Return a format 1 card in today's format."""
    screen = fields["thresholds"]
    label_heads = fields.get("experts") or _NO_LABEL_HEADS
    learnt = _replacing_outputs(label_heads)
    added = _added_outputs(label_heads)
    normal_below = screen["normal_below"]
    whole_above = screen["whole_above"]
    if "rop" in learnt:  # Only strong evidence from the screen can then overrule the head's "normal".
        normal_below = label_heads["normal_below"]
        whole_above = dict.fromkeys(normal_below, screen["alarming_above"])

    converted = {name: value for name, value in fields.items() if name != "experts"}
    converted["format_version"] = FORMAT_VERSION
    converted["backbone"] = {"revision": BACKBONE.revision, **fields["backbone"]}
    converted["network"] = {
        "rop_rule": _linear_rule(screen["rop_logit"]),
        "stage_rule": _linear_rule(screen["staging"]["score"]),
        "stage_cuts": [screen["staging"]["stage_2"], screen["staging"]["stage_3"]],
        "whole_above": whole_above,
        "clear_ridge_above": screen["clear_ridge_above"],
        "unfamiliar_above": screen["unfamiliar_above"],
        "foreign_above": screen["foreign_above"],
        "learnt": list(learnt),
        "added": added,
    }
    if "rop" in added:
        converted["network"]["added_normal_below"] = label_heads["normal_below"]
    converted["thresholds"] = {
        "outputs": _screen_outputs(normal_below["balanced"]) | learnt,
        "normal_below": normal_below,
        "vascular": screen["vascular"],
    }
    return converted


def _screen_outputs(rop_threshold: float) -> Fields:
    """Return the calibration of each output that `Format1Heads` derives from the screen."""
    return {
        "rop": {"basis": Basis.EXPERT_LABELLED, "cut": rop_threshold},
        "stage-2": {"basis": Basis.MODEL_LABELLED, "scale": 4},
        "stage-3": {"basis": Basis.MODEL_LABELLED, "scale": 4},
        "unfamiliar": {"basis": Basis.MEASURED},
        "foreign": {"basis": Basis.MEASURED},
    }


def _replacing_outputs(label_heads: Fields) -> Fields:
    """Return the calibration of the label heads' outputs that decide a finding alone."""
    outputs: Fields = {}
    for head, basis in label_heads["heads"].items():
        if basis == Basis.EXPERT_LABELLED or head not in _GRADED_BY_THE_SCREEN:
            outputs |= _calibrated(_OUTPUTS_OF_HEAD[head], basis, label_heads)
    outputs.pop("stage-1", None)  # `decide` has no use for it.
    return outputs


def _added_outputs(label_heads: Fields) -> Fields:
    """Return the calibration of the label heads' outputs that can raise the grades which `decide` gives.

    A stage head is always among them, since it can name a stage where the screen sees no ROP. So is a plus score,
    which goes with the plus head whatever the labels of either.
    """
    outputs: Fields = {}
    for head, basis in label_heads["heads"].items():
        adds_to_the_screen = head in _GRADED_BY_THE_SCREEN and basis != Basis.EXPERT_LABELLED
        if adds_to_the_screen or head in ("stage", PLUS_SCORE):
            outputs |= _calibrated(_OUTPUTS_OF_HEAD[head], basis, label_heads)
    return outputs


def _calibrated(names: tuple[str, ...], basis: str, label_heads: Fields) -> Fields:
    """Return the calibration of those of the named outputs that had enough labels."""
    calibrations = {PLUS_SCORE: {}, **label_heads["outputs"]}
    return {name: {**calibrations[name], "basis": basis} for name in names if name in calibrations}


def _linear_rule(rule: Fields) -> list[float]:
    return [*rule["weights"], rule["bias"]]
