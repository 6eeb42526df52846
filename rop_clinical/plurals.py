"""Numbers with their nouns."""


def count(number: int, noun: str) -> str:
    """Such as "2 images"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
