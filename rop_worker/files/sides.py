"""Telling which eye a photograph shows from the name of its file or folder."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePath

from rop_clinical import Laterality

_SIDES = {Laterality.RIGHT: {"r", "od", "re", "right"}, Laterality.LEFT: {"l", "os", "le", "left"}}
_SIDE_IN_NAME = re.compile(
    r"""
      (?<![a-z])(od|os|right|left)(?:eye)?(?![a-z])
    | (?:^|[_\d])([rl])(?=[_\d]|-\d|\ \(\d|$)  # Among words, a lone letter is an initial.
      (?!\d{5})  # Before a long number it is part of an ID, or of a camera's own numbering.
    | \d-([rl])(?![a-z])
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Le is also a surname, and re a prefix: they count in capitals or among numbers, and where nothing else gives a side.
_RE_OR_LE = re.compile(
    r"(?i:(?:^|\d[_-]?)([rl]e)(?=[_-]?\d|$))|[_-]([RL]E)(?=[_\d]|-\d|$)|^([RL]E)_(?i:temp|nas|sup|inf|post|cent|disc)"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_MARK_OF_COPY = re.compile(r"(?: \(\d+\)| (?:- )?copy(?: \d+)?| \(copy(?: \d+)?\))+$", re.IGNORECASE)
_AFTER_SIDE_OF_FOLDER = re.compile(r"(?:[\W_]*eye)?(?:[\W_]*(?:images|photos|photographs|pictures))?$")


@dataclass(frozen=True, repr=False)
class OwnNames:
    """What an infant is called. Files are often named after it, and the L of the ID `L1042` is not the left eye."""

    patient_ids: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def hidden_in(self, text: str) -> str:
        """Return a file's name with something neutral in place of each ID, and of each name that reads as a side."""
        for patient_id in sorted(self.patient_ids, key=len, reverse=True):
            text = _without_id(patient_id, text)
        words = set(_LETTERS.findall(unicodedata.normalize("NFKC", " ".join(self.names)).casefold()))
        present = words & set(_LETTERS.findall(text.casefold()))
        if all(len(word) == 1 for word in present):  # An initial is one only beside the rest of the name.
            return text
        for word in present & set().union(*_SIDES.values()):
            text = re.sub(rf"(?<![a-z]){word}(?![a-z])", "x", text, flags=re.IGNORECASE)
        return text


def side_from_name(path: PurePath, own: OwnNames | None = None) -> Laterality | None:
    """Return the side that a word of the file's name gives, or its folder's whole name: `OD_1.jpg`, `left/2.png`.

    The infant's `own` IDs and names give no side. Neither does a path that names both sides.
    """
    stem = _as_first_typed(path.stem)
    folder = _as_first_typed(path.parent.name)
    if own:
        stem = own.hidden_in(stem)
        folder = own.hidden_in(folder)
    found = _SIDE_IN_NAME.findall(stem) or _RE_OR_LE.findall(stem)
    words: set[str] = set()
    for groups in found:
        words.update(word.lower() for word in groups)
    sides = {side for side, names in _SIDES.items() if words & names}
    folder_side = side_of_folder(PurePath(folder))
    if folder_side:
        sides.add(folder_side)
    return sides.pop() if len(sides) == 1 else None


def side_of_folder(folder: PurePath) -> Laterality | None:
    """Return the side that a folder is named for, if any."""
    name = _as_first_typed(folder.name)
    if name == "Le":  # A surname.
        return None
    word = _AFTER_SIDE_OF_FOLDER.sub("", name.lower())
    return next((side for side, names in _SIDES.items() if word in names), None)


def _without_id(patient_id: str, text: str) -> str:
    """Replace a patient ID in a text. Its punctuation may be changed or left out, as in `R17` or `R_17` for `R-17`."""
    parts = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", patient_id))
    if not _LETTERS.search(patient_id) or not parts:
        return text
    characters = "".join(parts)
    before = r"(?<!\d)" if characters[0].isdigit() else r"(?<![a-z])"
    if characters[-1].isdigit():
        after = r"(?!\d)"
        neutral = "0"
    else:
        after = r"(?![a-z])"
        neutral = "x"
    return re.sub(before + r"[\W_]*".join(parts) + after, neutral, text, flags=re.IGNORECASE)


def _as_first_typed(name: str) -> str:
    """Return a name in ordinary letters, without stray spaces or what a file manager adds to a copy's name."""
    plain = unicodedata.normalize("NFKC", name).strip()
    return _MARK_OF_COPY.sub("", plain)
