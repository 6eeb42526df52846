"""One cell of a label file, as people type it. An empty cell gives None; nonsense raises ValueError."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rop_clinical import Basis, Laterality, Plus, Severity, Stage, Zone
from rop_worker.datasets.rows import Edges

T = TypeVar("T")

_BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "n/a", "na", "#n/a", "nan", "null", "unknown", "not graded"}
_NUMBER = r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?"


def _words(meanings: Mapping[T, str]) -> dict[str, T]:
    """Turn a table of meanings, each with its spellings, into a table of spellings."""
    words: dict[str, T] = {}
    for meaning, spellings in meanings.items():
        words |= dict.fromkeys(spellings.split(), meaning)
    return words


_ANSWERS = _words({True: "yes y true t 1 present positive", False: "no n false f 0 absent negative none"})
_STAGES = _words(
    {
        Stage.NONE: "0 no none normal",
        Stage.ONE: "1 i one",
        Stage.TWO: "2 ii two",
        Stage.THREE: "3 iii three",
        Stage.FOUR: "4 4a 4b iv iva ivb four",
        Stage.FIVE: "5 5a 5b 5c v va vb vc five",
    }
)
_PLUS = _words(
    {
        Plus.NORMAL: "normal no n none false absent noplus notplus",
        Plus.PRE_PLUS: "preplus pre",
        Plus.PLUS: "plus yes y true present +",
    }
)
_ZONES = _words(
    {
        Zone.ONE: "1 i one posteriori posterior1",
        Zone.POSTERIOR_TWO: "posteriorii posterior2 iiposterior 2posterior postii post2 iip 2p pii p2",
        Zone.TWO: "2 ii two anteriorii anterior2 iianterior 2anterior",
        Zone.THREE: "3 iii three",
    }
)
_SEVERITIES = {str(severity).replace("-", ""): severity for severity in Severity}
_SIDES = _words({Laterality.RIGHT: "r od re right", Laterality.LEFT: "l os le left"})
_BASES = _words(
    {
        Basis.EXPERT_LABELLED: "expert experts expertlabelled expertlabeled",
        Basis.MODEL_LABELLED: "model modellabelled modellabeled",
    }
)


def is_blank(text: str) -> bool:
    """Whether a cell is empty, or says that its value is unknown."""
    return _plain(text) in _BLANKS


def read_answer(text: str) -> bool | None:
    """Read yes or no."""
    return _look_up(text, _ANSWERS, "yes or no")


def read_stage(text: str) -> Stage | None:
    """Read a stage, in digits or Roman numerals."""
    return _look_up(text, _STAGES, "a stage from 0 to 5", ignore=r"stage|rop|^st?(?=\d)")


def read_plus(text: str) -> Plus | None:
    """Read plus. Numbers are refused: 1 is normal in one published set, pre-plus in another, and plus as a yes."""
    return _look_up(text, _PLUS, "normal, pre-plus or plus", ignore="disease")


def read_zone(text: str) -> Zone | None:
    """Read a zone."""
    return _look_up(text, _ZONES, "zone I, posterior II, II or III", ignore="zone|^z")


def read_severity(text: str) -> Severity | None:
    """Read a level of severity."""
    return _look_up(text, _SEVERITIES, "normal, mild, semi-urgent or urgent")


def read_side(text: str) -> Laterality | None:
    """Read which eye."""
    return _look_up(text, _SIDES, "an eye: R or OD, L or OS", ignore="eye")


def read_basis(text: str) -> Basis | None:
    """Read whether experts or a model gave the labels."""
    return _look_up(text, _BASES, "expert or model")


def read_number(text: str) -> float | None:
    """Read a number with a decimal point or comma. No such value reaches a thousand, so a comma never groups digits."""
    if is_blank(text):
        return None
    plain = _plain(text)
    if re.fullmatch(_NUMBER, plain):
        number = float(plain.replace(",", "."))
        if math.isfinite(number):
            return number
    raise ValueError(f"{_quoted(text)} is not a number")


def read_whole_number(text: str) -> int | None:
    """Read a count, which a spreadsheet may have written as `3.0`."""
    if is_blank(text):
        return None
    match = re.fullmatch(r"\+?(?P<digits>\d{1,9})([.,]0{1,2})?", _plain(text))
    if not match:
        raise ValueError(f"{_quoted(text)} is not a whole number")
    return int(match["digits"])


def read_age_in_days(text: str) -> int | None:
    """Read a gestational or postmenstrual age. A number that can only be weeks is refused."""
    days = read_whole_number(text)
    if days is not None and days < 100:
        raise ValueError(f"{_quoted(text)} is too few days; give 27+3 weeks as 192")
    return days


def read_grams(text: str) -> int | None:
    """Read a birth weight. A number that can only be kilograms or pounds is refused."""
    grams = read_whole_number(text)
    if grams is not None and grams < 100:
        raise ValueError(f"{_quoted(text)} is too few grams")
    return grams


def read_plus_score(text: str) -> float | None:
    """Read a vascular severity score, from 1 to 9."""
    score = read_number(text)
    if score is not None and not 1 <= score <= 9:
        raise ValueError(f"{_quoted(text)} is not between 1 and 9")
    return score


def read_boxes(text: str) -> tuple[Edges, ...] | None:
    """Read `left top right bottom; ...`. The word `none` means that the class was looked for, and is absent."""
    if is_blank(text):
        return None
    if _plain(text) == "none":
        return ()
    return tuple(read_box(part) for part in text.split(";") if part.strip())


def read_box(text: str) -> Edges:
    """Read `left top right bottom`, in pixels."""
    parts = re.split(r",?\s+", text.strip(" ()[]"))
    if len(parts) == 1:  # Without spaces, commas part the numbers and are no decimal marks.
        parts = parts[0].split(",")
    numbers = [read_number(part) for part in parts]
    if len(numbers) == 4 and None not in numbers:
        left, top, right, bottom = (number or 0.0 for number in numbers)
        if 0 <= left < right and 0 <= top < bottom:
            return left, top, right, bottom
    raise ValueError(f"{_quoted(text.strip())} is not a box: left top right bottom, in pixels")


# By the fields of `Labels`.
LABEL_READERS: Mapping[str, Callable[[str], Any]] = {
    "rop": read_answer,
    "stage": read_stage,
    "plus": read_plus,
    "plus_score": read_plus_score,
    "zone": read_zone,
    "severity": read_severity,
    "aggressive": read_answer,
    "laser": read_answer,
    "gradable": read_answer,
}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _quoted(text: str) -> str:
    if len(text) > 40:
        text = f"{text[:40]}..."
    return repr(text)


def _look_up(text: str, meanings: Mapping[str, T], expected: str, ignore: str = "") -> T | None:
    """Return the meaning of a word, without its case, spaces, dashes, and whatever the pattern `ignore` matches."""
    if is_blank(text):
        return None
    word = re.sub(r"(?<=\d)[.,]0+$", "", _plain(text))  # A spreadsheet may write 2 as 2.0.
    word = re.sub(r"[\s_.\u2010-\u2014]|-(?!\d)|(?<=[a-z])-", "", word)  # A minus sign stays.
    word = re.sub(ignore, "", word)
    if word not in meanings:
        raise ValueError(f"{_quoted(text)} is not {expected}")
    return meanings[word]
