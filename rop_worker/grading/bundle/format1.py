"""The card of a format 1 bundle, in today's terms. Its weights are read as they are."""

from typing import Any

from rop_clinical import Basis
from rop_worker.grading.bundle.card import BACKBONE, FORMAT_VERSION
from rop_worker.grading.results import PLUS_OUTPUTS, PLUS_SCORE, STAGE_OUTPUTS

_HEADS = {
    "rop": ("rop",),
    "stage": STAGE_OUTPUTS,
    "plus": PLUS_OUTPUTS,
    "aggressive-rop": ("aggressive",),
    "laser-scars": ("laser",),
    "quality": ("poor",),
    PLUS_SCORE: (PLUS_SCORE,),
}
# Without experts' labels, a head could only add to the grade that the bundle had. It must not now replace it.
_NEED_EXPERTS = ("rop", "stage", "plus", PLUS_SCORE)


def convert(fields: dict[str, Any]) -> dict[str, Any]:
    """Each finding comes from its label head if the bundle has one, and else from its screen."""
    old, heads = fields["thresholds"], fields.get("experts") or {"heads": {}, "outputs": {}}
    calibrated = {PLUS_SCORE: {}, **heads["outputs"]}
    learnt = {
        name: {**calibrated[name], "basis": basis}
        for head, basis in heads["heads"].items()
        for name in _HEADS[head]
        if name in calibrated and (basis == Basis.EXPERT_LABELLED or head not in _NEED_EXPERTS)
    }
    normal_below = (heads if "rop" in learnt else old)["normal_below"]
    outputs = {
        "rop": {"basis": Basis.EXPERT_LABELLED, "cut": normal_below["balanced"]},
        **{name: {"basis": Basis.MODEL_LABELLED, "scale": 4} for name in STAGE_OUTPUTS[:2]},
        **{name: {"basis": Basis.MEASURED} for name in ("unfamiliar", "foreign")},
    }
    rop_rule, staging = old["rop_logit"], old["staging"]
    network = {
        "rop_rule": [*rop_rule["weights"], rop_rule["bias"]],
        "stage_rule": [*staging["score"]["weights"], staging["score"]["bias"]],
        "stage_cuts": [staging["stage_2"], staging["stage_3"]],
        "whole_above": dict.fromkeys(normal_below, old["alarming_above"]) if "rop" in learnt else old["whole_above"],
        **{name: old[name] for name in ("clear_ridge_above", "unfamiliar_above", "foreign_above")},
        "learnt": list(learnt),
    }
    return {name: value for name, value in fields.items() if name != "experts"} | {
        "format_version": FORMAT_VERSION,
        "backbone": {"revision": BACKBONE.revision, **fields["backbone"]},
        "network": network,
        "thresholds": {"outputs": outputs | learnt, "normal_below": normal_below, "vascular": old["vascular"]},
    }
