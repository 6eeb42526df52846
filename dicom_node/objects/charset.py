"""Specific Character Set, as devices really spell it."""

import re

from pydicom import charset


def add_missing_character_sets() -> None:
    """pydicom lacks Latin-9, and leaves the escape sequence of GB 2312 in the text."""
    for term, codec, escape in (("IR 203", "iso8859_15", b"\x1b-b"), ("IR 58", "gb2312", b"\x1b$)A")):
        charset.python_encoding[f"ISO 2022 {term}"] = codec
        charset.CODES_TO_ENCODINGS[escape] = codec
        charset.ENCODINGS_TO_CODES[codec] = escape
    charset.python_encoding["ISO_IR 203"] = "iso8859_15"


def codecs_for(label: str) -> list[str] | None:
    """Python's codecs for a label, whatever its case, spaces and punctuation. None if it names no defined term."""
    codecs = [_codec(re.sub(r"[\W_]", "", term.upper())) for term in label.split("\\")]
    known = [codec for codec in codecs if codec]
    return charset.convert_encodings(known) if label and known == codecs else None


def _codec(term: str) -> str | None:
    """A set has one codec, whether or not its term says ISO 2022."""
    if number := re.fullmatch(r"(?:ISO)?(?:2022)?IR(\d+)", term):
        extended = f"ISO 2022 IR {number[1]}"
        term = extended if extended in charset.python_encoding else f"ISO_IR {number[1]}"
    return charset.python_encoding.get(term)
