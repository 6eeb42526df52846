"""The identifier that returns one worklist entry: the keys that were asked for, in a character set that holds them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from pydicom import DataElement, Dataset, charset, config
from pydicom.datadict import dictionary_VR
from pydicom.tag import BaseTag, Tag

from dicom_node.scp.matching import Entry, Query

_LATIN_1 = "ISO_IR 100"
_UTF_8 = "ISO_IR 192"


def response_to(query: Query, entry: Entry, asked_in: str) -> Dataset:
    """Build the response for a matching entry. `asked_in` is the query's Specific Character Set, if it has one.

    No letter is ever replaced, since a changed name or ID could be another patient's. The response is in the query's
    character set if that holds it, without those scripts of the patient's name that it cannot hold. Otherwise it is in
    UTF-8. A query that names no set is taken to understand Latin-1, as nearly all such devices do.
    """
    is_named = bool(asked_in) and all(term in charset.python_encoding for term in asked_in.split("\\"))
    label = asked_in if is_named and asked_in != "ISO_IR 6" else _LATIN_1
    response = _identifier(query, _with_name_in(label, entry))
    beyond_ascii = [value for value in _texts(response) if not value.isascii()]
    if not all(_holds(label, value) for value in beyond_ascii):
        response = _identifier(query, entry)
        label = _UTF_8
    if beyond_ascii or label == asked_in:
        response.SpecificCharacterSet = label.split("\\")
    return response


def whole_identifier(entry: Entry) -> Dataset:
    """Build the data set of all that an entry has, as for a sequence that is asked for whole."""
    identifier = Dataset()
    for keyword, held in entry.items():
        identifier.add(_element(Tag(keyword), held, None))
    return identifier


def _with_name_in(label: str, entry: Entry) -> Entry:
    """Leave out the scripts of the patient's name that a character set cannot hold, unless none would be left."""
    name = entry.get("PatientName")
    if not isinstance(name, str) or "=" not in name:
        return entry
    groups = name.split("=")
    for index, group in enumerate(groups):
        if not _holds(label, group):
            groups[index] = ""
    if not any(group.strip("^ ") for group in groups):
        return entry
    return {**entry, "PatientName": "=".join(groups).rstrip("=")}


def _identifier(query: Query | None, entry: Entry) -> Dataset:
    """Return an entry's values for the query's keys. A key that the entry lacks is returned empty."""
    if query is None:
        return whole_identifier(entry)
    identifier = Dataset()
    for key in query.keys.values():
        held = entry.get(key.keyword)
        if held is None:
            identifier.add(DataElement(key.tag, key.vr.partition(" ")[0], None))  # A VR may be "US or SS".
        else:
            identifier.add(_element(key.tag, held, key.item))
    return identifier


def _element(tag: BaseTag, held: str | Sequence[Entry] | None, inner: Query | None) -> DataElement:
    if held is None or isinstance(held, str):
        return DataElement(tag, dictionary_VR(tag), held or None, validation_mode=config.IGNORE)
    matching = [item for item in held if inner is None or inner.matches(item)]
    return DataElement(tag, "SQ", [_identifier(inner, item) for item in matching])


def _texts(dataset: Dataset) -> Iterator[str]:
    for element in dataset.iterall():
        if element.VR != "SQ" and element.value:
            yield str(element.value)


@lru_cache(maxsize=32)
def _codecs(label: str) -> list[str]:
    return charset.convert_encodings(label.split("\\"))


def _holds(label: str, value: str) -> bool:
    """Whether a character set can write a text so that it reads back the same."""
    codecs = _codecs(label)
    beyond_ascii = [codec for codec in codecs if codec != charset.default_encoding]  # pydicom takes that for Latin-1.
    for character in value:
        if not character.isascii() and not any(character.encode(codec, "ignore") for codec in beyond_ascii):
            return False
    try:
        return charset.decode_bytes(charset.encode_string(value, codecs), codecs, set()) == value
    except ValueError:
        return False
