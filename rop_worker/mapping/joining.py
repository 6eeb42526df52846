"""Which views to compare. Each meets a bounded number of others, so the time grows in step with the images."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from rop_clinical import EyeMap, ImageFindings, JoinedViews, Laterality
from rop_worker.mapping.registration import Overlap, may_overlap, register
from rop_worker.mapping.vessel_pattern import MappedView, VesselPattern

Key = TypeVar("Key")

MOST_OTHER_VIEWS = 72  # Of other infants, that one exam is compared with.
_MOST_OWN_VIEWS = 24
_MOST_KEY_VIEWS = 12  # Of one eye, that its other views are compared with.
_SAME_AIM = 0.2  # Fields whose middles are so few radii apart share seven eighths of their retina.
# Contradicting a label takes more evidence than a join, since far more pairs of views are tried for it.
_EVIDENCE_AGAINST_A_LABEL = 6.0


@dataclass
class _Eye:
    """The views of one eye, and their overlaps. Each view is compared only with a few key views."""

    views: list[MappedView] = field(default_factory=list)  # The best view of the disc first.
    key_views: list[MappedView] = field(default_factory=list)
    overlaps: dict[tuple[int, int], Overlap] = field(default_factory=dict)  # By positions in `views`.
    repeats: set[str] = field(default_factory=set)

    def add(self, view: MappedView) -> None:
        """Add a view, and find its overlaps with the key views. It becomes one itself unless it repeats one."""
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

    def draw_map(self) -> EyeMap | None:
        """Return the eye's map, or None if no two of its views join."""
        if not self.overlaps:
            return None
        from rop_worker.mapping.placing import draw_map  # It brings SciPy, which many processes never need.

        return draw_map(self.views, self.overlaps)

    @property
    def other_views(self) -> list[MappedView]:
        """The views that are not key views."""
        return [view for view in self.views if view not in self.key_views]


def join_views(images: Iterable[ImageFindings], views: Callable[[str], bytes]) -> JoinedViews:
    """Map each eye of an exam. `views` gives what `describe_view` made of a source, or nothing."""
    eyes = {side: _Eye() for side in (*Laterality, None)}
    for view in sorted(_mapped_views(images, views), key=_disc_first):
        eyes[view.image.laterality].add(view)

    maps = []
    repeats: set[str] = set()
    for eye in eyes.values():
        repeats |= eye.repeats
        eye_map = eye.draw_map()
        if eye_map:
            maps.append(eye_map)

    right = eyes[Laterality.RIGHT]
    left = eyes[Laterality.LEFT]
    in_both_eyes = _shared_sources(right.views, left.key_views) | _shared_sources(left.other_views, right.key_views)
    return JoinedViews(tuple(maps), frozenset(repeats), frozenset(in_both_eyes))


def matching_exams(views: Sequence[bytes], others: Mapping[Key, Iterable[bytes]]) -> list[Key]:
    """Return the other exams that show a retina which this one shows too. That none does proves nothing.

    Give the likeliest first: only the first `MOST_OTHER_VIEWS` of their views are read.
    """
    step = len(views) // (_MOST_OWN_VIEWS + 1) + 1
    patterns = [VesselPattern.read(stored) for stored in views[::step]]
    ours = [pattern for pattern in patterns if pattern]
    if not ours:
        return []
    matches: list[Key] = []
    for key, stored in islice(_stored_views(others), MOST_OTHER_VIEWS):
        if key in matches:
            continue
        other = VesselPattern.read(stored)
        if other and any(_is_same_retina(pattern, other) for pattern in ours):
            matches.append(key)
    return matches


def _mapped_views(images: Iterable[ImageFindings], views: Callable[[str], bytes]) -> Iterator[MappedView]:
    """Yield each gradable image that has a pattern of vessels."""
    for image in images:
        if not image.gradable:
            continue
        pattern = VesselPattern.read(views(image.source))
        if pattern:
            yield MappedView(image, pattern)


def _stored_views(exams: Mapping[Key, Iterable[bytes]]) -> Iterator[tuple[Key, bytes]]:
    for key, views in exams.items():
        for stored in views:
            if stored:
                yield key, stored


def _shared_sources(ours: Sequence[MappedView], theirs: Sequence[MappedView]) -> set[str]:
    """Return the source of each of our views that shows the retina of one of theirs, and the source of that one."""
    sources = set()
    for view in ours:
        for other in theirs:
            if _is_same_retina(view.pattern, other.pattern):
                sources |= {view.image.source, other.image.source}
                break
    return sources


def _disc_first(view: MappedView) -> tuple[float, int, str]:
    """Return a key that sorts views by how near the middle their disc is.

    What the pictures hold breaks a tie, so that neither their names nor their order changes the map.
    """
    off_centre = np.inf
    if view.image.disc:
        off_centre = abs(view.pattern.place(view.image.disc.centre))
    return off_centre, view.image.fingerprint, view.image.source


def _is_repeat(overlap: Overlap) -> bool:
    """Whether two views were aimed at all but the same place, at all but the same magnification."""
    turn, shift = np.polyfit(overlap.here, overlap.there, 1)
    return bool(abs(shift) + abs(abs(turn) - 1) < _SAME_AIM)


def _is_same_retina(pattern: VesselPattern, other: VesselPattern) -> bool:
    if not may_overlap(pattern, other):
        return False
    overlap = register(pattern, other)
    return overlap is not None and overlap.evidence >= _EVIDENCE_AGAINST_A_LABEL
