"""Other people's text, made safe for a terminal or a spreadsheet."""

import sys
from pathlib import Path


def printable(text: str) -> str:
    """Replace the control characters in someone else's text, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def as_text_cell(value: object) -> str:
    """Return a value as the text of a CSV cell, in such a way that no spreadsheet takes it for a formula."""
    if value is None:
        return ""
    text = printable(str(value))
    if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{text}"
    return text


def mention_passed_over(path: Path) -> None:
    """Tell the user of a file in their folder that is left out."""
    print(printable(f"Passed over, as it shows no eye: {path}"), file=sys.stderr)
