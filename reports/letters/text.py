"""A letter's text in one language, as a site edits it: a TOML file with the keys and placeholders of the English."""

import difflib
import hashlib
import json
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

SHIPPED = Path(__file__).with_name("texts")
LONGEST_SENTENCE = 600
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


class BadText(ValueError):
    """A text cannot be printed. The message says why."""


@dataclass(frozen=True, kw_only=True)
class LetterText:
    """Every word that a letter can print in one language."""

    language: str  # Its name, in that language.
    model_translated: bool
    date_format: str
    weekdays: tuple[str, ...]  # From Monday.
    months: tuple[str, ...]
    sentences: Mapping[str, str]

    @property
    def fingerprint(self) -> str:
        """A digest of the words, by which a site approves them. Comments and the file's layout do not change it."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:10]

    @property
    def all_words(self) -> dict[str, str]:
        """Everything that a letter may print of it, by key."""
        calendar = {"date": self.date_format, "weekdays": " ".join(self.weekdays), "months": " ".join(self.months)}
        return {**calendar, **self.sentences}

    def date_in_words(self, day: date) -> str:
        """Return a date with its weekday and month by name, so that nobody takes the day for the month."""
        names = {"weekday": self.weekdays[day.weekday()], "month": self.months[day.month - 1]}
        return self.date_format.format(day=day.day, year=day.year, **names)

    def say(self, key: str, day: date | None = None, time: str = "") -> str:
        """Return the sentence of this key, with its placeholders filled."""
        in_words = self.date_in_words(day) if day else ""
        return self.sentences[key].format(date=in_words, time=time)


def parse_text(source: str) -> LetterText:
    """Read a letter's text from the contents of its TOML file. Raises BadText."""
    try:
        file = tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        raise BadText(f"it is not valid TOML: {error}") from None
    english = _english()
    _check_keys(file, english, "", optional=["model_translated"])
    _check_keys(file["calendar"], english["calendar"], "[calendar] ")
    _check_keys(file["sentences"], english["sentences"], "[sentences] ")
    model_translated = file.get("model_translated", False)
    if not isinstance(model_translated, bool):
        raise BadText("model_translated must be true or false")
    calendar = file["calendar"]
    return LetterText(
        language=_words("language", file["language"], ""),
        model_translated=model_translated,
        date_format=_words("date", calendar["date"], english["calendar"]["date"]),
        weekdays=_names("weekdays", calendar["weekdays"], 7),
        months=_names("months", calendar["months"], 12),
        sentences={key: _words(key, file["sentences"][key], model) for key, model in english["sentences"].items()},
    )


@cache
def _english() -> dict[str, Any]:
    return tomllib.loads((SHIPPED / "en.toml").read_text(encoding="utf-8"))


def _check_keys(table: object, wanted: Collection[str], where: str, optional: Collection[str] = ()) -> None:
    if not isinstance(table, dict):
        raise BadText(f"{where}must be a table")
    for key in table:
        if key not in wanted and key not in optional:
            closest = difflib.get_close_matches(key, [*wanted, *optional], n=1)
            hint = f"; did you mean {closest[0]}?" if closest else ""
            raise BadText(f"{where}{key} is not a key of a letter{hint}")
    missing = [key for key in wanted if key not in table]
    if missing:
        raise BadText(f"{where}{', '.join(missing)} must be given")


def _words(key: str, value: object, in_english: str) -> str:
    """Check one value of the file, and return it on one line.

    It needs the same placeholders as the English, since a sentence without its date would mislead.
    """
    if not isinstance(value, str) or not value.strip():
        raise BadText(f"{key} must be some words in quotes")
    if len(value) > LONGEST_SENTENCE:
        raise BadText(f"{key} has more than {LONGEST_SENTENCE} characters")
    wanted = _PLACEHOLDER.findall(in_english)
    found = _PLACEHOLDER.findall(value)
    for name in found:
        if name not in wanted:
            allowed = ", ".join(f"{{{each}}}" for each in wanted) or "none"
            raise BadText(f"{key} has the unknown placeholder {{{name}}}; it takes {allowed}")
    if re.search("[{}]", _PLACEHOLDER.sub("", value)):
        raise BadText(f"{key} has a brace without its partner")
    for name in wanted:
        if name not in found:
            raise BadText(f"{key} needs the placeholder {{{name}}}")
    return re.sub(r"[ \t\r\n]+", " ", unicodedata.normalize("NFC", value)).strip()


def _names(key: str, value: object, count: int) -> tuple[str, ...]:
    if not isinstance(value, list) or len(value) != count:
        raise BadText(f"{key} must be a list of {count} names")
    names = tuple(_words(key, name, "") for name in value)
    if len(set(names)) < count:
        raise BadText(f"{key} has a name twice")
    return names
