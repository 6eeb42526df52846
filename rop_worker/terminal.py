"""Other people's text, made safe for a terminal or a spreadsheet."""


def printable(text: str) -> str:
    """Replace the control characters in someone else's text, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)


def as_text_cell(value: object) -> str:
    """A value for a CSV file, which no spreadsheet takes for a formula."""
    text = "" if value is None else printable(str(value))
    return f"'{text}" if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text
