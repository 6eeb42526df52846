"""Other people's text, made safe for a terminal or a spreadsheet."""

import sys
from pathlib import Path


def printable(text: str) -> str:
    """Replace the control characters in someone else's text, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def as_text_cell(value: object) -> str:
    """A value for a CSV file, which no spreadsheet takes for a formula."""
    text = "" if value is None else printable(str(value))
    return f"'{text}" if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text


def mention_passed_over(path: Path) -> None:
    """Tell the user of a file in their folder that is left out."""
    print(printable(f"Passed over, as it shows no eye: {path}"), file=sys.stderr)
