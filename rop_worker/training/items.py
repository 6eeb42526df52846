"""One member of a training batch: a prepared view and its targets, now and then with something painted on it."""

from collections.abc import Mapping, Sequence

import numpy as np

from rop_worker.grading.preprocess.view import Array
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, OUTPUTS
from rop_worker.training import synthesis
from rop_worker.training.losses import Item

_SHARES = {"scars": 0.05, "lesion": 0.05, "spoiled": 0.04, "misread": 0.03, "foreign": 0.04, "red ridge": 0.12}


def make_item(
    layers: Array,
    targets: Mapping[str, tuple[float, float]],
    maps: Mapping[str, float],
    scars: Sequence[tuple[Array, Array]],
    rng: np.random.Generator | None,
) -> Item:
    """`layers` is changed in place. `scars` has real lasered views with their outlines."""
    rgb, ridge = np.ascontiguousarray(layers[..., :3]), np.ascontiguousarray(layers[..., 4])
    present = {name for name, (target, _) in targets.items() if target}
    absent = {name: target for name, target in targets.items() if name not in present and name != "poor"}
    kind = rng.choice([*_SHARES, ""], p=[*_SHARES.values(), 1 - sum(_SHARES.values())]) if rng else ""
    if rng is None or "scars" in present or ("foreign" in present and kind != "lesion"):
        pass
    elif kind == "scars":  # They are no ROP, and must hide none.
        rgb, layers[..., -1] = synthesis.with_scars(rgb, ridge, scars, rng)
        targets = {**(targets if ridge.any() else absent), "scars": (1, 1)}
        maps = {"ridge": maps.get("ridge", 0)}
    elif kind == "lesion":  # It may well be taken for ROP.
        rgb, layers[..., -1] = synthesis.with_lesion(rgb, rng)
        targets, maps = {name: targets[name] for name in GUARD_OUTPUTS if name in targets} | {"lesion": (1, 1)}, {}
    elif kind == "spoiled":  # Its ROP may still show, or not.
        rgb, targets = synthesis.spoiled(rgb, rng), absent | ({"rop": (1, 0.3)} if "rop" in present else {})
        maps = {"ridge": 1} if "rop" in absent else {}
    elif kind == "misread" and rgb[..., 0].mean() > 1.15 * rgb[..., 2].mean():  # A grey retina would look the same.
        rgb, targets, maps = synthesis.misread(rgb, rng), {"misread": (1, 1)}, {}
    elif kind == "foreign":
        rgb, targets, maps = synthesis.no_retina(rgb, rng), {"foreign": (1, 1)}, {}
    elif kind == "red ridge" and "stage-3" in present:
        rgb = synthesis.with_red_ridge(rgb, ridge, rng)
    layers[..., -1] *= layers[..., 3]
    layers[..., :3] = rgb * layers[..., 3:4]
    values, weights = np.array([targets.get(name, (0, 0)) for name in OUTPUTS], np.float32).T
    return Item(layers, values, weights, np.array([maps.get(name, 0) for name in MAPS], np.float32))
