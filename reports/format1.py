"""Opens a report document of format 1, whose flags are bare sentences."""

from typing import Any

from reports.flags import FlagKind

# Only these kinds decide whether such a report is revised.
_KINDS_BY_WORDS = {
    "The retinal vessels here match those in another infant's exam": FlagKind.SAME_VESSELS,
    "were also sent as another infant's (exam": FlagKind.SHARED_PHOTOGRAPHS,
    "has this birth date and a like name or ID": FlagKind.LIKENESS,
    "This study also holds images of another patient": FlagKind.SHARED_STUDY,
}


def as_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """The same document, with a kind for each flag."""
    flags = [{"kind": _kind_of(text), "text": text} for text in stored["flags"]]
    return stored | {"format": 2, "flags": flags}


def _kind_of(text: str) -> FlagKind:
    for words, kind in _KINDS_BY_WORDS.items():
        if words in text:
            return kind
    return FlagKind.OTHER
