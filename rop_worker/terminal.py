"""Text that is safe to print."""


def printable(text: str) -> str:
    """Replace the control characters in someone else's text, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)
