"""A labelled set of phantoms, for the heads that have no real labels here. Bundles trained on it are fixtures only."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from harness.alterations import blurred, darkened, dazzled
from rop_clinical import Laterality, Plus, Severity, Stage, rank, severity_of
from rop_worker.datasets.rows import Edges, Labels, ManifestRow
from rop_worker.demo.phantom import Aim, Eye, photograph
from rop_worker.grading.results import BOX_CLASSES

PUBLISHED_CLASSES = tuple(name for name in BOX_CLASSES if name != "ridge")
SPOILERS = (blurred, darkened, dazzled)

# The ends of the three bands of the plus score, and how each is drawn.
_SCORES = (1, 3, 4, 6, 7, 9)
_TORTUOSITIES = (0.6, 1.4, 2.7, 3.5, 5.0, 6.2)
_CALIBRES = (0.88, 1.08, 1.35, 1.5, 1.8, 2.05)
# Millimetres.
_POSTERIOR_POLE = 4.5
_FOVEA_RADIUS = 0.75
_TRUTH = TypeAdapter(tuple[Labels, dict[str, tuple[Edges, ...]]])


@dataclass(frozen=True)
class _Kind:
    stage: Stage = Stage.NONE
    laser: bool = False
    aggressive: bool = False


_KINDS = (*map(_Kind, Stage), _Kind(aggressive=True), _Kind(laser=True), _Kind())


def labelled_phantom(seed, *, stage=None, plus=None, laser=False, aggressive=False, side=None):
    """(rgb, Labels, boxes). Any 216 consecutive seeds hold each kind, plus band and spoiling in the same shares.

    Asking for a `stage`, `plus`, `laser` or `aggressive` gives a gradable view of the disc's region with just that.
    """
    asked = stage is not None or plus is not None or laser or aggressive
    kind = _Kind(Stage(stage or 0), laser, aggressive) if asked else _KINDS[seed % len(_KINDS)]
    if kind.aggressive:
        if plus not in (None, Plus.PLUS):
            raise ValueError("aggressive ROP always has plus")
        plus = Plus.PLUS
    plus = Plus(plus or (Plus.NORMAL if asked else list(Plus)[(seed + seed // len(_KINDS)) % 3]))

    random = np.random.default_rng([seed, *b"phantom set"])
    score = round(random.uniform(8, 9) if kind.aggressive else 3 * rank(plus) + random.uniform(1, 3), 1)
    peripheral = random.random() < 0.15 and not (asked or kind.aggressive or kind.stage is Stage.FIVE)
    nearest = 7.5
    furthest = 10.5
    if peripheral:
        nearest = 10
        furthest = 13.5
    elif kind.aggressive:
        nearest = 6.2
        furthest = 9
    # A burn lies beyond the vessels' end, and takes more room than a line.
    distance = random.uniform(nearest, furthest) - (1 if kind.laser else 0)
    eye = Eye(
        side=side or _side(seed),
        seed=seed,
        stage=kind.stage,
        ridge_distance=distance,
        tortuosity=float(np.interp(score, _SCORES, _TORTUOSITIES)),
        calibre=float(np.interp(score, _SCORES, _CALIBRES)),
        laser_scars=kind.laser,
        aggressive=kind.aggressive,
    )
    take = int(random.integers(1000))
    upwards = 1j * random.uniform(-1, 1)
    if peripheral:
        phantom = photograph(eye, Aim.TEMPORAL, take, random.uniform(0.7, 1.7) + upwards)
    else:  # Turned temporally until both the disc and the vessels' end are well inside the field.
        phantom = photograph(eye, Aim.DISC, take, random.uniform(max(0.5, distance - 7.7), 3) + upwards)

    if not asked and seed % 8 == 7:
        return SPOILERS[(seed // 8 + seed // 72) % 3](phantom.rgb), Labels(gradable=False), {}
    if phantom.disc is None or kind.stage is Stage.FIVE:
        plus = score = None
    return phantom.rgb, _labels(eye, phantom, plus, score), _boxes(eye, phantom, plus)


def phantom_rows(folder, seeds):
    """One patient a seed, without folds. A photograph already in the folder is not drawn again."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        image = folder / f"phantom-{seed}.jpg"
        truth = folder / f"phantom-{seed}.json"
        if not (image.exists() and truth.exists()):
            rgb, labels, boxes = labelled_phantom(seed)
            Image.fromarray(rgb).save(image, quality=92)
            truth.with_suffix(".part").write_bytes(_TRUTH.dump_json((labels, boxes)))
            truth.with_suffix(".part").replace(truth)  # Last, so that a run cut short leaves no half photograph.
        labels, boxes = _TRUTH.validate_json(truth.read_bytes())
        rows.append(ManifestRow(image, f"phantom-{seed}", eye=_side(seed), labels=labels, boxes=boxes))
    return rows


def _side(seed):
    return list(Laterality)[np.random.default_rng([seed, *b"side"]).integers(2)]


def _labels(eye, phantom, plus, score):
    known = {"plus": plus, "plus_score": score, "laser": eye.laser_scars, "aggressive": eye.aggressive}
    if eye.laser_scars:
        return Labels(gradable=True, **known)
    severity = plus and severity_of(eye.stage, plus)
    if eye.aggressive or eye.stage >= Stage.THREE:
        severity = Severity.URGENT
    return Labels(
        rop=eye.aggressive or eye.stage > Stage.NONE,
        stage=None if eye.aggressive else eye.stage,
        zone=eye.zone if phantom.disc else None,
        severity=severity,
        gradable=True,
        **known,
    )


def _boxes(eye, phantom, plus):
    rows, columns = np.ogrid[: phantom.rgb.shape[0], : phantom.rgb.shape[1]]

    def around(point, millimetres):
        return np.hypot(columns - point[0], rows - point[1]) < millimetres * phantom.pixels_per_mm

    masks = {"laser": phantom.scar_mask}
    if eye.stage > Stage.NONE and not eye.laser_scars:
        masks[f"stage-{eye.stage.value}"] = phantom.ridge_mask | phantom.detachment_mask
    if phantom.disc:
        masks["disc"] = phantom.disc_mask
    if phantom.fovea:
        masks["fovea"] = around(phantom.fovea, _FOVEA_RADIUS) & phantom.field_mask
    if plus is Plus.PLUS:
        masks["plus"] = around(phantom.disc, _POSTERIOR_POLE) & phantom.vessel_mask
    return {name: (_edges(masks[name]),) if name in masks and masks[name].any() else () for name in PUBLISHED_CLASSES}


def _edges(mask):
    rows, columns = np.nonzero(mask)
    return float(columns.min()), float(rows.min()), float(columns.max() + 1), float(rows.max() + 1)
