"""Finding a roster's headings, which may take two rows, and choosing a column for each thing that we use.

A column's place is its number, counted from 0. `column_names` says what one heading means.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rop_worker.files.spreadsheets import cell_at, letters
from rop_worker.records.birth.column_names import (
    OF_BIRTH,
    Heading,
    Meaning,
    is_hint,
    is_id_heading,
    meaning_of,
    meaning_of_name,
    meaning_of_text,
)


@dataclass(frozen=True)
class RosterColumns:
    """A table's headings, and what they were taken for."""

    headings: tuple[Heading, ...]
    places: Mapping[str, int]  # The column that is used for each key, such as "weight".
    rivals: Mapping[int, str]  # The further columns with as good a claim to a key.

    def words(self, place: int) -> str:
        """Return a column's heading on the row that names the ID.

        Messages quote only that row, since one above or below it may hold a person's name.
        """
        if place >= len(self.headings):
            return ""
        heading = self.headings[place]
        is_on_upper_row = is_id_heading(self.headings[self.places["id"]].upper)
        words = heading.upper if is_on_upper_row else heading.lower
        return " ".join(words.split())

    @property
    def may_be_log(self) -> bool:
        """Whether the table has dates and no word of birth, as one of weekly weights does."""
        text = " ".join(heading.text for heading in self.headings)
        return "born" not in self.places and bool(re.search(r"\bdate\b", text)) and not re.search(r"birth|\bbw", text)

    def name(self, place: int) -> str:
        """Name a column for a message, as in `column AB "Notes"`."""
        label = ""
        number = place + 1
        while number:
            number, remainder = divmod(number - 1, 26)
            label = chr(ord("A") + remainder) + label
        words = self.words(place)[:40]
        if words:
            return f'column {label} "{words}"'
        return f"column {label}"


def find_columns(line: Sequence[str], below: Sequence[str]) -> tuple[RosterColumns, int] | None:
    """If headings begin at `line`, return their columns and the number of rows that they take, which is 1 or 2."""
    on_one_row = _columns([], line)
    if _has_heading_words(line, below):
        on_two_rows = _columns(line, below)
        if on_two_rows and not (on_one_row and _names_an_infant(on_one_row, below)):
            return on_two_rows, 2
    if on_one_row:
        return on_one_row, 1
    return None


def _has_heading_words(line: Sequence[str], below: Sequence[str]) -> bool:
    """Whether the row below has a hint or a column's name, and no number other than the "0-6" of a column of days."""
    words = [cell for above, cell in zip_longest(line, below, fillvalue="") if cell and cell != above]
    if any(re.match(r"\d", cell) and not re.fullmatch(r"0\W+6", cell) for cell in words):
        return False
    for heading in _headings(line, below):
        if heading.lower not in words:
            continue
        if is_hint(heading.lower) or meaning_of_name(letters(heading.text)) or meaning_of(Heading("", heading.lower)):
            return True
    return False


def _names_an_infant(columns: RosterColumns, row: Sequence[str]) -> bool:
    """Whether a row has a patient ID or a name. It is then an infant's, whatever else it says."""
    cells = {key: cell_at(row, place) for key, place in columns.places.items()}
    for key in ("name", "family", "given"):
        name = cells.get(key, "")
        if name and not is_hint(name) and not meaning_of_text(name.casefold()):
            return True
    return not is_hint(cells["id"]) and bool(re.search(r"\d", cells["id"]))


def _headings(above: Sequence[str], line: Sequence[str]) -> tuple[Heading, ...]:
    """An upper heading also covers the empty cells to its right, which is how a merged cell is saved."""
    headings = []
    covering = ""
    for upper, lower in zip_longest(above, line, fillvalue=""):
        covering = upper or covering
        if upper == lower:
            headings.append(Heading("", lower))
            covering = ""
        elif lower:
            headings.append(Heading(covering, lower, is_shared=not upper))
        else:
            headings.append(Heading(upper, ""))
    return tuple(headings)


def _columns(above: Sequence[str], line: Sequence[str]) -> RosterColumns | None:
    """Return the columns that these rows head, or None unless they name a patient ID and some birth data."""
    headings = _headings(above, line)
    meanings: dict[int, Meaning] = {}
    for place, heading in enumerate(headings):
        meaning = meaning_of(heading)
        if meaning:
            meanings[place] = meaning
    places: dict[str, int] = {}
    for place, meaning in meanings.items():  # Each key goes to the first of the columns with its best rank.
        if meaning.key not in places or meaning.rank < meanings[places[meaning.key]].rank:
            places[meaning.key] = place
    days = places.get("days")
    if days is not None and meanings[days].is_bare_days and days - 1 != places.get("gestation"):
        del places["days"]  # Away from the weeks, it may be days of life.
    if "id" not in places or not places.keys() & OF_BIRTH:
        return None
    rivals = {}
    for place, meaning in meanings.items():
        chosen = places.get(meaning.key)
        if chosen is not None and chosen != place and meanings[chosen] == meaning:
            rivals[place] = meaning.key
    return RosterColumns(headings, places, rivals)
