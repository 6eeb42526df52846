"""Which views to compare. Each meets a bounded number of others, so the time grows in step with the images."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from rop_clinical import ImageFindings, JoinedViews, Laterality
from rop_worker.mapping.placing import draw_map
from rop_worker.mapping.registration import Overlap, may_overlap, register
from rop_worker.mapping.vessel_pattern import MappedView, VesselPattern

Key = TypeVar("Key")

MOST_OTHER_VIEWS = 72  # Of other infants, that one exam is compared with.
_MOST_OWN_VIEWS = 24
_MOST_KEY_VIEWS = 12  # Of one eye, that its other views are compared with.
_SAME_AIM = 0.2  # Fields whose middles are so few radii apart share seven eighths of their retina.
_PROOF = 6.0  # The evidence for contradicting a label, which has many more chances to be wrong than a join has.


@dataclass
class _Eye:
    views: list[MappedView] = field(default_factory=list)  # The best view of the disc first.
    key_views: list[MappedView] = field(default_factory=list)
    overlaps: dict[tuple[int, int], Overlap] = field(default_factory=dict)  # By positions in `views`.
    repeats: set[str] = field(default_factory=set)

    def add(self, view: MappedView) -> None:
        position = len(self.views)
        self.views.append(view)
        for key_view in self.key_views:
            overlap = register(view.pattern, key_view.pattern)
            if overlap is None:
                continue
            self.overlaps[position, self.views.index(key_view)] = overlap
            if _is_repeat(overlap):
                self.repeats.add(view.image.source)
                return
        if len(self.key_views) < _MOST_KEY_VIEWS:
            self.key_views.append(view)


def join_views(images: Iterable[ImageFindings], views: Callable[[str], bytes]) -> JoinedViews:
    """Map each eye of an exam. `views` gives what `describe_view` made of a source, or nothing."""
    patterns = ((image, VesselPattern.read(views(image.source))) for image in images if image.gradable)
    eyes = {side: _Eye() for side in (*Laterality, None)}
    for view in sorted((MappedView(image, pattern) for image, pattern in patterns if pattern), key=_disc_first):
        eyes[view.image.laterality].add(view)

    right, left = eyes[Laterality.RIGHT], eyes[Laterality.LEFT]
    in_both_eyes: set[str] = set()
    for ours, theirs in ((right.views, left.key_views), (_others(left), right.key_views)):
        for view in ours:
            same = next((other for other in theirs if _is_same_retina(view.pattern, other.pattern)), None)
            if same:
                in_both_eyes |= {view.image.source, same.image.source}
    maps = (draw_map(eye.views, eye.overlaps) for eye in eyes.values())
    repeats = frozenset(source for eye in eyes.values() for source in eye.repeats)
    return JoinedViews(tuple(filter(None, maps)), repeats, frozenset(in_both_eyes))


def matching_exams(views: Sequence[bytes], others: Mapping[Key, Iterable[bytes]]) -> list[Key]:
    """The other exams that show a retina which this one shows too. That none does proves nothing.

    Give the likeliest first: only the first `MOST_OTHER_VIEWS` of their views are read.
    """
    step = len(views) // (_MOST_OWN_VIEWS + 1) + 1
    ours = list(filter(None, map(VesselPattern.read, views[::step])))
    theirs = ((key, stored) for key, exam in others.items() for stored in exam if stored)
    matches: list[Key] = []
    for key, stored in islice(theirs, MOST_OTHER_VIEWS if ours else 0):
        other = None if key in matches else VesselPattern.read(stored)
        if other and any(_is_same_retina(pattern, other) for pattern in ours):
            matches.append(key)
    return matches


def _others(eye: _Eye) -> list[MappedView]:
    return [view for view in eye.views if view not in eye.key_views]


def _disc_first(view: MappedView) -> tuple[float, int, str]:
    """The disc nearest the middle comes first. What the pictures hold decides, and not their names or their order."""
    disc = view.image.disc
    return abs(view.pattern.place(disc.centre)) if disc else np.inf, view.image.fingerprint, view.image.source


def _is_repeat(overlap: Overlap) -> bool:
    turn, shift = np.polyfit(overlap.here, overlap.there, 1)
    return bool(abs(shift) + abs(abs(turn) - 1) < _SAME_AIM)


def _is_same_retina(pattern: VesselPattern, other: VesselPattern) -> bool:
    overlap = register(pattern, other) if may_overlap(pattern, other) else None
    return overlap is not None and overlap.evidence >= _PROOF
