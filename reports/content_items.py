"""The items of an SR's content tree, encoded as they are made, in explicit VR little endian and UTF-8.

Each image adds some sixty items. As pydicom datasets they take longer to build and write than the whole PDF, and many
times their encoded size in memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from struct import pack

from pydicom.datadict import dictionary_VR
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from reports.report import ImageReference
from reports.subject import one_line
from rop_clinical import Point

CONTAINS, MODIFIES, CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"


@dataclass(frozen=True)
class Item:
    value_type: str
    encoded: bytes


def coded(name: Code, value: Code, relationship: str = CONTAINS, children: Sequence[Item] = ()) -> Item:
    return _item("CODE", relationship, name, _code("ConceptCodeSequence", value), children)


def text(name: Code, words: str, relationship: str = CONTAINS) -> Item:
    return _item("TEXT", relationship, name, _element("TextValue", one_line(words)))


def uid(name: Code, value: str) -> Item:
    return _item("UIDREF", CONTEXT, name, _element("UID", value))


def number(name: Code, value: float, unit: Code) -> Item:
    value = round(float(value), 4)
    decimal = repr(value) if len(repr(value)) <= 16 else f"{value:.8e}"
    measured = _code("MeasurementUnitsCodeSequence", unit)
    measured += _element("FloatingPointValue", pack("<d", value)) + _element("NumericValue", decimal)
    return _item("NUM", CONTAINS, name, _sequence("MeasuredValueSequence", [measured]))


def image(name: Code, reference: ImageReference, relationship: str = CONTAINS) -> Item:
    pointer = _element("ReferencedSOPClassUID", reference.sop_class_uid)
    pointer += _element("ReferencedSOPInstanceUID", reference.sop_instance_uid)
    if reference.frame:
        pointer += _element("ReferencedFrameNumber", str(reference.frame))
    return Item("IMAGE", _sequence("ReferencedSOPSequence", [pointer]) + _item("IMAGE", relationship, name).encoded)


def region(name: Code, shape: str, points: Sequence[Point], source: Item) -> Item:
    coordinates = pack(f"<{2 * len(points)}f", *(value for point in points for value in point))
    graphic = _element("GraphicData", coordinates) + _element("GraphicType", shape)
    return Item("SCOORD", _item("SCOORD", CONTAINS, name, b"", [source]).encoded + graphic)


def container(name: Code, children: Iterable[Item], template: str = "") -> Item:
    value = _element("ContinuityOfContent", "CONTINUOUS")
    if template:
        identity = _element("MappingResource", "DCMR") + _element("TemplateIdentifier", template)
        value += _sequence("ContentTemplateSequence", [identity])
    return Item("CONTAINER", _item("CONTAINER", CONTAINS, name, value).encoded + content_sequence(children))


def content_sequence(items: Iterable[Item]) -> bytes:
    return _sequence("ContentSequence", (item.encoded for item in items))


def _item(value_type: str, relationship: str, name: Code, value: bytes = b"", children: Sequence[Item] = ()) -> Item:
    """Elements stand in the order of their tags, here and in every caller."""
    head = _element("RelationshipType", relationship) + _element("ValueType", value_type)
    tail = content_sequence(children) if children else b""
    return Item(value_type, head + _code("ConceptNameCodeSequence", name) + value + tail)


@cache
def _code(keyword: str, code: Code) -> bytes:
    parts = {"CodeValue": code.value, "CodingSchemeDesignator": code.scheme_designator, "CodeMeaning": code.meaning}
    return _sequence(keyword, [b"".join(_element(*part) for part in parts.items())])


def _sequence(keyword: str, datasets: Iterable[bytes]) -> bytes:
    return _element(keyword, b"".join(pack("<HHL", 0xFFFE, 0xE000, len(dataset)) + dataset for dataset in datasets))


def _element(keyword: str, value: str | bytes) -> bytes:
    start, vr = _start(keyword)
    if isinstance(value, str):
        value = value.encode()
        value += (b"\0" if vr == "UI" else b" ") * (len(value) % 2)
    return start + pack("<xxL" if vr in ("SQ", "UT") else "<H", len(value)) + value


@cache
def _start(keyword: str) -> tuple[bytes, str]:
    tag, vr = Tag(keyword), dictionary_VR(keyword)
    return pack("<HH2s", tag.group, tag.element, vr.encode()), vr
