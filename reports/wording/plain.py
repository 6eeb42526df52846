"""Text made fit to print: single lines, sentences and people's names."""

import unicodedata


def one_line(text: str) -> str:
    """Return the text without control characters, and without the lone surrogates of an undecodable file name."""
    return "".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).strip()


def sentence(text: str) -> str:
    """Return the text with a capital first letter, to start a sentence."""
    return text[:1].upper() + text[1:]


def in_sentence(text: str) -> str:
    """Return the text with a small first letter, to stand inside a sentence. "ROP" keeps its capital."""
    if text.startswith("ROP"):
        return text
    return text[:1].lower() + text[1:]


def joined(separator: str, *parts: str) -> str:
    """Join the parts that are not empty."""
    return separator.join(part for part in parts if part)


def person_names(name: str) -> list[str]:
    """Return `Family^Given^Middle` as "Family, Given Middle", once for each script that the name is given in."""
    names = []
    for script in name.split("="):
        family, *others = (part.strip() for part in script.split("^"))
        names.append(joined(", ", family, joined(" ", *others)))
    return [name for name in names if name]


def people(names: str) -> str:
    """Return the names in a DICOM attribute that may hold several, each in its first script."""
    in_first_script = []
    for name in names.split("\\"):
        in_first_script += person_names(name)[:1]
    return "; ".join(in_first_script)
