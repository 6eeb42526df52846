"""One member of a training batch: a prepared view and its targets, now and then with something painted on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from rop_worker.grading.preprocess.view import SIZE, Array
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, STAGE_OUTPUTS
from rop_worker.training.grading_network import ridges, synthesis
from rop_worker.training.grading_network.targets import CANNOT_TELL, Target, maps_shown
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Painting


@dataclass(frozen=True)
class Item:
    """A view, and what the network is to say of it. An output or a map that it does not name is not taught."""

    rgb: Array  # SIZE x SIZE x 3 bytes.
    field: Array  # SIZE x SIZE booleans.
    maps: Mapping[str, Array]  # SIZE x SIZE bytes for each of MAPS.
    map_weights: Mapping[str, float]
    targets: Mapping[str, Target]
    painted: Array | None = None  # SIZE x SIZE bytes: where scars or a lesion were painted.
    asks_teacher: bool = False  # Whether the teacher, which is the base network, gives the targets of the guards.

    def shows(self, output: str) -> bool:
        """Whether this output is labelled yes."""
        return output in self.targets and self.targets[output].answer == 1

    @property
    def is_healthy(self) -> bool:
        """Whether it is labelled as free of ROP, and with no other finding."""
        return "rop" in self.targets and not any(target.answer for target in self.targets.values())

    def guard_targets(self) -> dict[str, Target]:
        """Return its targets for the guards alone."""
        return {name: target for name, target in self.targets.items() if name in GUARD_OUTPUTS}

    def targets_without(self, *outputs: str) -> dict[str, Target]:
        """Return its targets for all other outputs."""
        return {name: target for name, target in self.targets.items() if name not in outputs}


class Painter:
    """Paints items with what no labelled set has enough of. Real scars and ridges come from the training `photos`."""

    def __init__(self, shares: Painting, photos: Sequence[Photo], load: Callable[[Photo], Item]) -> None:
        self._shares = shares.model_dump()
        self._load = load
        self._lasered = [photo for photo in photos if photo.model_labels.scars]
        self._ridged = [photo for photo in photos if photo.labels.rop and "ridge" in maps_shown(photo)]
        self._healthy = [photo for photo in photos if photo.labels.rop is False]

    def paint_at_random(self, item: Item, rng: Generator) -> Item:
        """Return the item with at most one kind of painting, chosen by the recipe's shares."""
        kinds = list(self._shares)
        chosen = np.searchsorted(np.cumsum(list(self._shares.values())), rng.random(), side="right")
        if chosen == len(kinds):
            return item
        return self.paint(kinds[chosen], item, rng)

    def paint(self, kind: str, item: Item, rng: Generator) -> Item:
        """Return the item with one of the kinds in `Painting`, or unchanged if that kind does not suit it."""
        painters = {
            "scars": self._scars,
            "lesion": _lesion,
            "spoiled": _spoiled,
            "misread": _misread,
            "foreign": _foreign,
            "magnified": _magnified,
            "red_ridge": _red_ridge,
            "faded_ridge": _faded_ridge,
            "moved_ridge": self._moved_ridge,
            "sham_ridge": self._sham_ridge,
        }
        if item.shows("scars") or (item.shows("foreign") and kind != "lesion"):
            return item
        return painters[kind](item, rng)

    def _scars(self, item: Item, rng: Generator) -> Item:
        """Paint laser scars, clear of any drawn ridge. Scars are not ROP, so the other labels all stay."""
        real = None
        if self._lasered and rng.random() < 0.6:
            photo = _one_of(self._lasered, rng)
            outline = cv2.fillPoly(np.zeros((SIZE, SIZE), np.float32), photo.model_labels.scars or (), 1)
            real = self._load(photo).rgb, outline
        rgb, where = synthesis.with_scars(item.rgb, item.maps["ridge"], real, rng)
        targets = item.targets_without("laser")
        map_weights = {"ridge": item.map_weights.get("ridge", 0)}
        return replace(item, rgb=rgb, painted=where, targets=targets | {"scars": Target(1)}, map_weights=map_weights)

    def _moved_ridge(self, item: Item, rng: Generator) -> Item:
        """Paint another eye's ridge on a healthy eye. It then counts as ROP, but teaches no stage."""
        if not item.is_healthy or not self._ridged:
            return item
        source = self._load(_one_of(self._ridged, rng))
        transplant = _transplanted(item, source, source.maps["ridge"], rng)
        if transplant is None:
            return item
        rgb, ridge = transplant
        targets = item.targets_without(*STAGE_OUTPUTS) | {"rop": Target(1)}
        return replace(item, rgb=rgb, maps={**item.maps, "ridge": ridge}, targets=targets)

    def _sham_ridge(self, item: Item, rng: Generator) -> Item:
        """Paint healthy retina in the shape of a ridge. It stays healthy, so that a seam is not learnt as disease."""
        if not item.is_healthy or not self._ridged or not self._healthy:
            return item
        shape = self._load(_one_of(self._ridged, rng)).maps["ridge"]
        transplant = _transplanted(item, self._load(_one_of(self._healthy, rng)), shape, rng)
        if transplant is None:
            return item
        rgb, _ = transplant
        return replace(item, rgb=rgb)


def _one_of(photos: Sequence[Photo], rng: Generator) -> Photo:
    return photos[int(rng.integers(len(photos)))]


def _transplanted(item: Item, source: Item, mask: Array, rng: Generator) -> tuple[Array, Array] | None:
    """Return the item's picture with what `source` shows under `mask`, and where that now lies."""
    placed = ridges.moved(ridges.relief_of(source.rgb, source.field, mask), mask, item.field, rng)
    if placed is None or not mask.any():
        return None
    relief, where = placed
    return ridges.with_relief(item.rgb, rng.uniform(0.65, 1.4) * relief), where


def _faded_ridge(item: Item, rng: Generator) -> Item:
    """Make the ridge fainter. It is still ROP, but may look like a lower stage, so it teaches none."""
    if not item.maps["ridge"].any():
        return item
    relief = ridges.relief_of(item.rgb, item.field, item.maps["ridge"])
    rgb = ridges.with_relief(item.rgb, -rng.uniform(0.2, 0.65) * relief)
    return replace(item, rgb=rgb, targets=item.targets_without(*STAGE_OUTPUTS))


def _red_ridge(item: Item, rng: Generator) -> Item:
    """Paint the ridge red. Ridges of every stage are painted and keep their stage, so the paint itself says nothing."""
    return replace(item, rgb=synthesis.with_red_ridge(item.rgb, item.maps["ridge"], rng))


def _lesion(item: Item, rng: Generator) -> Item:
    """Paint a lesion. It may well be taken for ROP, so only the guards are taught."""
    rgb, where = synthesis.with_lesion(item.rgb, rng)
    guards = item.guard_targets()
    return replace(item, rgb=rgb, painted=where, targets=guards | {"lesion": Target(1)}, map_weights={})


def _spoiled(item: Item, rng: Generator) -> Item:
    """Spoil the view, so that nothing can be told of the eye. It is still a retina, with no ridge to draw."""
    guards = item.guard_targets()
    map_weights = {"ridge": 1.0} if item.is_healthy else {}
    rgb = synthesis.spoiled(item.rgb, rng)
    return replace(item, rgb=rgb, targets=guards | {"rop": CANNOT_TELL}, map_weights=map_weights)


def _misread(item: Item, rng: Generator) -> Item:
    """Give the view the colours of a wrongly decoded file."""
    red, _, blue = item.rgb.mean(axis=(0, 1))
    if red <= 1.15 * blue:  # A grey retina would look the same.
        return item
    return replace(item, rgb=synthesis.misread(item.rgb, rng), targets={"misread": Target(1)}, map_weights={})


def _foreign(item: Item, rng: Generator) -> Item:
    """Replace the view by a picture that is no retina."""
    return replace(item, rgb=synthesis.no_retina(item.rgb, rng), targets={"foreign": Target(1)}, map_weights={})


def _magnified(item: Item, rng: Generator) -> Item:
    """Magnify the view as a stand-in for adults' photographs, which most sites lack. The teacher gives its targets."""
    blank = dict.fromkeys(MAPS, np.zeros((SIZE, SIZE), np.uint8))
    return Item(synthesis.magnified(item.rgb, rng), item.field, blank, map_weights={}, targets={}, asks_teacher=True)
