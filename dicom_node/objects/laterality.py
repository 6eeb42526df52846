"""Which eye a frame shows. Every place that names a side has a say, and any disagreement means unknown."""

import re
from collections.abc import Iterator
from typing import Literal

from pydicom import Dataset

from dicom_node.objects.dataset import attribute, items, text

Side = Literal["R", "L"]

_RIGHT, _LEFT, _BOTH = frozenset("R"), frozenset("L"), frozenset("RL")
_NAMES = {
    **dict.fromkeys(("R", "RIGHT", "OD", "RE"), _RIGHT),
    **dict.fromkeys(("L", "LEFT", "OS", "LE"), _LEFT),
    **dict.fromkeys(("B", "BOTH", "OU", "BILATERAL"), _BOTH),
}
# SNOMED CT and legacy SRT: the side modifiers, and the structures that imply a side.
_CODES = {
    **dict.fromkeys(("24028007", "G-A100", "18944008"), _RIGHT),
    **dict.fromkeys(("7771000", "G-A101", "8966001"), _LEFT),
    **dict.fromkeys(("51440002", "G-A102", "40638003"), _BOTH),
}
_ANATOMY = {
    "AnatomicRegionSequence": "AnatomicRegionModifierSequence",
    "PrimaryAnatomicStructureSequence": "PrimaryAnatomicStructureModifierSequence",
}
_NOT_A_SIDE = re.compile(
    r"""
      \bOD[ -]?(?:cent(?:er|re)\w*|margin|pallor|diameter|size)\b       # the optic disc
    | \b(?:cent(?:er|re)e?d\ (?:on|at)|(?:nasal|temporal|superior|inferior)\ (?:to|of))\ (?:the\ )?OD\b
    | \bRE(?::|[ -](?:screen|exam|take|check|scan|test|do|imag|visit|assess|view)\w*)
    | \b(?:gaze|look(?:s|ing)?|upper|lower|top|bottom|(?:to|on|at)\ the|all)[ -](?:right|left)\b(?!\ eye)
    | \b(?:right|left)[ -](?:gaze|of|edge|corner|after|before|out)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
# In lower case the abbreviations are words in other languages (os, od, le, ou), so they must end the phrase or
# stand before the name of a view.
_VIEW = r"eye|fundus|retina|temporal|nasal|superior|inferior|posterior|anterior|central|disc|macula|iris"
_SIDE_WORD = re.compile(
    rf"\b(?:(?i:right|left|both|bilateral)|O[DSU]|[RL]E|(?i:(?:O[DSU]|[RL]E)(?=\W*$|\W+(?:{_VIEW})\b)))\b"
)
_PRIVATE_VALUES = {"OD": _RIGHT, "RIGHT EYE": _RIGHT, "OS": _LEFT, "LEFT EYE": _LEFT}


def frame_lateralities(dataset: Dataset, frames: int) -> tuple[Side | None, ...]:
    """The side of each frame: None if nothing names one, the places disagree, or the frame shows both eyes."""
    named = _coded(dataset) | _private(dataset) | _written(text(dataset, "ImageComments"))
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        named |= _of_group(group)
    # A series that holds both eyes says nothing against one image's side; it only cannot supply one.
    series = [_written(text(dataset, keyword)) for keyword in ("SeriesDescription", "ProtocolName")]
    series.append(_named(dataset, "Laterality"))
    one_sided = frozenset[str]().union(*(sides for sides in series if sides != _BOTH))
    groups = items(dataset, "PerFrameFunctionalGroupsSequence")

    def side(frame: int) -> Side | None:
        of_frame = _of_group(groups[frame]) if frame < len(groups) else frozenset()
        own = of_frame if of_frame and named == _BOTH and frames > 1 else of_frame | named
        sides = own | one_sided if own else frozenset[str]().union(*series)
        return "R" if sides == _RIGHT else "L" if sides == _LEFT else None

    return tuple(side(frame) for frame in range(frames))


def _named(dataset: Dataset, keyword: str) -> frozenset[str]:
    values = text(dataset, keyword).upper().split("\\")
    return frozenset(side for value in values for side in _NAMES.get(value.strip(), ()))


def _coded(dataset: Dataset) -> frozenset[str]:
    codes = frozenset(side for code in _anatomy_codes(dataset) for side in _CODES.get(code, ()))
    return codes | _named(dataset, "ImageLaterality") | _named(dataset, "FrameLaterality")


def _anatomy_codes(dataset: Dataset) -> Iterator[str]:
    for sequence, modifiers in _ANATOMY.items():
        for item in items(dataset, sequence):
            for code in (item, *items(item, modifiers)):
                yield text(code, "CodeValue").upper()


def _of_group(group: Dataset) -> frozenset[str]:
    return frozenset(side for anatomy in items(group, "FrameAnatomySequence") for side in _coded(anatomy))


def _written(phrase: str) -> frozenset[str]:
    words = re.sub(r"\bO\.([DSU])\b\.?", r"O\1", re.sub(r"[_\d\s]+", " ", phrase), flags=re.IGNORECASE)
    return frozenset(side for word in _SIDE_WORD.findall(_NOT_A_SIDE.sub(" ", words)) for side in _NAMES[word.upper()])


def _private(dataset: Dataset) -> frozenset[str]:
    """A private attribute's meaning is unknown, so it counts only if its whole value can mean nothing but an eye."""
    elements = [attribute(dataset, tag) for tag in sorted(tag for tag in dataset.keys() if tag.is_private)]  # noqa: SIM118
    values = (element.value for element in elements if element is not None and not element.tag.is_private_creator)
    texts = (value[:32].decode("latin-1") if isinstance(value, bytes) else value for value in values)
    names = (value.strip(" \0").upper() for value in texts if isinstance(value, str))
    return frozenset(side for name in names for side in _PRIVATE_VALUES.get(name, ()))
