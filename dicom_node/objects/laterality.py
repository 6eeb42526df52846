"""Which eye a frame shows, and whether from outside.

Coded attributes decide. Without them, text counts if it is plainly a label. Any disagreement means unknown.
"""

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
    """The side of each frame: None if nothing names one, the places disagree, or the frame shows both eyes."""
    coded = _coded(dataset)
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        coded |= _of_group(group)
    groups = items(dataset, "PerFrameFunctionalGroupsSequence")
    series = _named(dataset, "Laterality")
    written = _written(dataset)

    def side(frame: int) -> Side | None:
        of_frame = _of_group(groups[frame]) if frame < len(groups) else frozenset()
        own = of_frame if of_frame and coded == _BOTH and frames > 1 else of_frame | coded
        # A series that holds both eyes says nothing against one image's side.
        sides = (own if series == _BOTH else own | series) or written
        return "R" if sides == _RIGHT else "L" if sides == _LEFT else None

    return tuple(side(frame) for frame in range(frames))


def is_external_view(dataset: Dataset) -> bool:
    """Whether a code, Image Type or a label calls it a view of the outside of the eye, and no label says retina."""
    words = _label(dataset, "ImageComments")
    if not words & (_EXTERNAL_WORDS | _RETINAL_WORDS):
        words = _label(dataset, "SeriesDescription")
    words |= set(re.findall(r"[A-Z]+", text(dataset, "ImageType").upper()))
    is_coded = not _EXTERNAL_CODES.isdisjoint(_anatomy_codes(dataset))
    return bool(is_coded or words & _EXTERNAL_WORDS) and not words & _RETINAL_WORDS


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


def _written(dataset: Dataset) -> frozenset[str]:
    """The sides that the image's and the series' labels give."""
    own = _sides(_label(dataset, "ImageComments")) | _private(dataset)
    series = [_sides(_label(dataset, keyword)) for keyword in ("SeriesDescription", "ProtocolName")]
    if not own and _named(dataset, "Laterality") == _BOTH:
        return _BOTH
    return own.union(*(sides for sides in series if not own or sides != _BOTH))


def _sides(words: set[str]) -> frozenset[str]:
    """A lone letter may be an initial, so it needs the word "eye" or the name of a view."""
    has_context = bool(words & {"EYE", "SIDE", "LATERALITY", *_RETINAL_WORDS, *_EXTERNAL_WORDS})
    return frozenset(side for word in words if len(word) > 1 or has_context for side in _NAMES.get(word, ()))


def _label(dataset: Dataset, keyword: str) -> set[str]:
    """The words of the clauses that are labels, and no remarks. After a remark, only `Eye: ...` and the like count."""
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
    """A private attribute's meaning is unknown, so it counts only if its whole value can mean nothing but an eye."""
    elements = [attribute(dataset, tag) for tag in sorted(tag for tag in dataset.keys() if tag.is_private)]  # noqa: SIM118
    values = (element.value for element in elements if element is not None and not element.tag.is_private_creator)
    texts = (value[:32].decode("latin-1") if isinstance(value, bytes) else value for value in values)
    names = (value.strip(" \0").upper() for value in texts if isinstance(value, str))
    return frozenset(side for name in names for side in _PRIVATE_VALUES.get(name, ()))
