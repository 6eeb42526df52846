"""The infants whom the names in a watched folder stand for."""

import re
import unicodedata
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_worker.ledger import Infant
from rop_worker.records.infants import infants_near_id, match_id
from rop_worker.text.escaping import printable

_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS_IN_AN_ID = 6
_SHORTEST_ID_AMONG_WORDS = 5  # Without leading zeros. A shorter one could be the camera's count of its photographs.


def infants_named_by(session: Session, unit: str, folder_name: str) -> Sequence[Infant]:
    """Find a unit's infants whose ID a folder has as its name, allowing only for what typing it must or may change.

    Those are spaces at its ends, letter case, and an underscore for the slash that no folder's name can hold. An ID
    exactly as typed hides the others. Leading zeros count, since no birth date is there to confirm a match.
    """
    for typed in _spellings(folder_name):
        near = [infant for infant in infants_near_id(session, typed) if infant.unit == unit]
        exact = [infant for infant in near if infant.patient_id == typed]
        in_any_case = [infant for infant in near if infant.patient_id.casefold() == typed.casefold()]
        if in_any_case:
            return exact or in_any_case
    return []


def infants_mentioned_in(session: Session, unit: str, file_name: str) -> list[Infant]:
    """Find a unit's infants whose ID is anywhere in a name such as "N1042/N1057_OD_1.jpg".

    An ID that is only a part of a longer one does not count, so "N1042-B" does not also mention the twin N1042.
    """
    mentioned: list[Infant] = []
    for folder in file_name.split("/")[:-1]:
        mentioned += infants_named_by(session, unit, folder)
    file_name = unicodedata.normalize("NFC", file_name)
    taken: list[range] = []
    for place in _places_like_ids(session, unit, file_name):
        if any(place.start in longer and place.stop <= longer.stop for longer in taken):
            continue
        named = infants_named_by(session, unit, file_name[place.start : place.stop])
        if named:
            taken.append(place)
            mentioned += named
    return mentioned


def _places_like_ids(session: Session, unit: str, name: str) -> list[range]:
    """Return the place of each run of whole words that resembles one of the unit's IDs, the longest first."""
    words = list(_WORD.finditer(name))
    places: dict[str, list[range]] = {}
    for number, first in enumerate(words):
        for last in words[number : number + _MOST_WORDS_IN_AN_ID]:
            for typed in _spellings(name[first.start() : last.end()]):
                if len(match_id(typed)) >= _SHORTEST_ID_AMONG_WORDS:
                    places.setdefault(match_id(typed), []).append(range(first.start(), last.end()))
    found: list[range] = []
    for known in session.scalars(select(Infant.match_id).where(Infant.unit == unit, Infant.match_id.in_(places))):
        found += places[known]
    return sorted(found, key=len, reverse=True)


def _spellings(name: str) -> list[str]:
    """Return the IDs that a person may have meant by a name, the likeliest first."""
    as_typed = printable(unicodedata.normalize("NFC", name).strip())
    if "_" in as_typed:
        return [as_typed, as_typed.replace("_", "/")]
    return [as_typed]
