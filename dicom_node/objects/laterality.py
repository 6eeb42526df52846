"""Which eye a frame shows, and whether from outside.

Coded attributes decide. Without them, text counts if it is plainly a label. Any disagreement means unknown.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from pydicom import Dataset

from dicom_node.objects.dataset import attribute, items, text

Side = Literal["R", "L"]

_RIGHT = frozenset("R")
_LEFT = frozenset("L")
_BOTH = frozenset("RL")
_SINGLE_SIDES: dict[frozenset[str], Side] = {_RIGHT: "R", _LEFT: "L"}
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
_PRIVATE_VALUES = {"OD": _RIGHT, "RIGHT EYE": _RIGHT, "OS": _LEFT, "LEFT EYE": _LEFT}
# Iris, cornea, anterior chamber, conjunctiva and eyelid, in SNOMED CT and then SRT.
_EXTERNAL_CODES = {"41296002", "28726007", "31636006", "29445007", "80243003"}
_EXTERNAL_CODES |= {"T-AA500", "T-AA200", "T-AA050", "T-AA860", "T-AA810"}

# A label holds no words but these and the names of sides.
_EXTERNAL_WORDS = {"EXTERNAL", "ANTERIOR", "IRIS", "CORNEA", "PUPIL"}
_RETINAL_WORDS = {
    *("FUNDUS", "RETINA", "RETINAL", "DISC", "DISK", "OPTIC", "NERVE", "MACULA", "FOVEA", "POSTERIOR", "POLE"),
    *("TEMPORAL", "NASAL", "SUPERIOR", "INFERIOR", "CENTRAL", "CENTRE", "CENTER", "CENTRED", "CENTERED", "PERIPHERY"),
    *("PERIPHERAL", "SUPEROTEMPORAL", "INFEROTEMPORAL", "SUPERONASAL", "INFERONASAL", "TEMP", "SUP", "INF", "AND"),
}
_NEUTRAL_WORDS = {
    *("EYE", "EYES", "SIDE", "LATERALITY", "VIEW", "FIELD", "WIDE", "WIDEFIELD", "SEGMENT", "SEG", "CHAMBER", "ROP"),
    *("IMAGE", "IMAGES", "IMG", "PHOTO", "PHOTOS", "PHOTOGRAPH", "PHOTOGRAPHY", "IMAGING", "COLOUR", "COLOR"),
    *("SERIES", "EXAM", "SCREEN", "SCREENING", "RETCAM", "NEO", "ICON", "LENS"),
}
_LABEL_WORDS = {*_NAMES, *_EXTERNAL_WORDS, *_RETINAL_WORDS, *_NEUTRAL_WORDS}
# The optic disc, the prefix in "re-screen", and a name.
_NOT_A_SIDE = re.compile(r"(?i:\bOD[ -]?cent(?:er|re)|\bRE(?::|-[a-z]| (?:screen|exam|imag)))|\b[LR]e\b")
_KEYED = re.compile(r"\s*(?:eye|side|laterality|view)\s*[:=]", re.IGNORECASE)


def frame_lateralities(dataset: Dataset, frames: int) -> tuple[Side | None, ...]:
    """Return each frame's side. It is None if nothing names one, the attributes disagree, or both eyes are shown."""
    of_image = _coded(dataset)
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        of_image |= _of_group(group)
    groups = items(dataset, "PerFrameFunctionalGroupsSequence")
    of_series = _named(dataset, "Laterality")
    written = _written(dataset)

    def side(frame: int) -> Side | None:
        sides = _of_group(groups[frame]) if frame < len(groups) else frozenset()
        is_one_of_both_eyes = sides and of_image == _BOTH and frames > 1
        if not is_one_of_both_eyes:
            sides |= of_image
        if of_series != _BOTH:  # A series that holds both eyes says nothing against one image's side.
            sides |= of_series
        return _SINGLE_SIDES.get(sides or written)

    return tuple(side(frame) for frame in range(frames))


def is_external_view(dataset: Dataset) -> bool:
    """Whether a code, Image Type or a label calls it a view of the outside of the eye, and no label says retina."""
    words = _label(dataset, "ImageComments")
    if not words & (_EXTERNAL_WORDS | _RETINAL_WORDS):
        words = _label(dataset, "SeriesDescription")
    words |= set(re.findall(r"[A-Z]+", text(dataset, "ImageType").upper()))
    is_coded = not _EXTERNAL_CODES.isdisjoint(_anatomy_codes(dataset))
    return bool(is_coded or words & _EXTERNAL_WORDS) and not words & _RETINAL_WORDS


def _sides_for(names: Iterable[str], meanings: Mapping[str, frozenset[str]]) -> frozenset[str]:
    """Return every side that these words or codes stand for."""
    sides: frozenset[str] = frozenset()
    for name in names:
        sides |= meanings.get(name, frozenset())
    return sides


def _named(dataset: Dataset, keyword: str) -> frozenset[str]:
    values = text(dataset, keyword).upper().split("\\")
    return _sides_for(map(str.strip, values), _NAMES)


def _coded(dataset: Dataset) -> frozenset[str]:
    codes = _sides_for(_anatomy_codes(dataset), _CODES)
    return codes | _named(dataset, "ImageLaterality") | _named(dataset, "FrameLaterality")


def _anatomy_codes(dataset: Dataset) -> Iterator[str]:
    for sequence, modifiers in _ANATOMY.items():
        for item in items(dataset, sequence):
            for code in (item, *items(item, modifiers)):
                yield text(code, "CodeValue").upper()


def _of_group(group: Dataset) -> frozenset[str]:
    sides: frozenset[str] = frozenset()
    for anatomy in items(group, "FrameAnatomySequence"):
        sides |= _coded(anatomy)
    return sides


def _written(dataset: Dataset) -> frozenset[str]:
    """Return the sides that the image's and the series' labels give."""
    own = _sides(_label(dataset, "ImageComments")) | _private(dataset)
    series = [_sides(_label(dataset, keyword)) for keyword in ("SeriesDescription", "ProtocolName")]
    if not own and _named(dataset, "Laterality") == _BOTH:
        return _BOTH
    return own.union(*(sides for sides in series if not own or sides != _BOTH))


def _sides(words: set[str]) -> frozenset[str]:
    """Return the sides in a label. A lone letter may be an initial, so it needs "eye" or the name of a view."""
    has_context = bool(words & {"EYE", "SIDE", "LATERALITY", *_RETINAL_WORDS, *_EXTERNAL_WORDS})
    if not has_context:
        words = {word for word in words if len(word) > 1}
    return _sides_for(words, _NAMES)


def _label(dataset: Dataset, keyword: str) -> set[str]:
    """Return the words of those clauses of a free text that are labels, and not remarks.

    After a remark, only a clause such as `Eye: ...` counts.
    """
    phrase = re.sub(r"\bO\.([DSU])\b", r"O\1", text(dataset, keyword), flags=re.IGNORECASE)
    phrase = re.sub(r"(?<=photo) of(?: the)?|(?<=image) of(?: the)?|(?<=[a-z])(?=eye)", " ", phrase, flags=re.I)
    label: set[str] = set()
    follows_remark = False
    for clause in re.split(r"[,;|(\r\n]|\. | - ", phrase):
        words = set(re.findall(r"[^\W\d_]+", clause.upper()))
        if _NOT_A_SIDE.search(clause) or not words <= _LABEL_WORDS:
            follows_remark = True
        elif not follows_remark or _KEYED.match(clause):
            label |= words
    return label


def _private(dataset: Dataset) -> frozenset[str]:
    """Return the sides in private attributes. One counts only if its whole value can mean nothing but an eye."""
    names = []
    for tag in sorted(dataset.keys()):
        if not tag.is_private:
            continue
        element = attribute(dataset, tag)
        if element is None or tag.is_private_creator:
            continue
        value = element.value
        if isinstance(value, bytes):
            value = value[:32].decode("latin-1")
        if isinstance(value, str):
            names.append(value.strip(" \0").upper())
    return _sides_for(names, _PRIVATE_VALUES)
