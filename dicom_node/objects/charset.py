"""Specific Character Set, as devices really spell it."""

import re

from pydicom import charset


def add_missing_character_sets() -> None:
    """Teach pydicom Latin-9, and the escape sequence of GB 2312, which it would leave in the text."""
    for term, codec, escape in (("IR 203", "iso8859_15", b"\x1b-b"), ("IR 58", "gb2312", b"\x1b$)A")):
        charset.python_encoding[f"ISO 2022 {term}"] = codec
        charset.CODES_TO_ENCODINGS[escape] = codec
        charset.ENCODINGS_TO_CODES[codec] = escape
    charset.python_encoding["ISO_IR 203"] = "iso8859_15"


def codecs_for(label: str) -> list[str] | None:
    """Return Python's codecs for a label, whatever its case and punctuation, or None if a term of it is unknown."""
    if not label:
        return None
    codecs = []
    for term in label.split("\\"):
        codec = _codec(re.sub(r"[\W_]", "", term.upper()))
        if not codec:
            return None
        codecs.append(codec)
    return charset.convert_encodings(codecs)


def _codec(term: str) -> str | None:
    """Return the codec of a term without punctuation. It is the same whether or not the term says ISO 2022."""
    registration = re.fullmatch(r"(?:ISO)?(?:2022)?IR(\d+)", term)
    if registration is None:
        return charset.python_encoding.get(term)
    number = registration[1]
    return charset.python_encoding.get(f"ISO 2022 IR {number}") or charset.python_encoding.get(f"ISO_IR {number}")
