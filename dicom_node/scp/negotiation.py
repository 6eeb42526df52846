"""The association request and its acceptance (PS3.8 9.3.2 and 9.3.3).

Only what decides the answer is read. So an item that is unknown, or that a device fills in wrongly, such as its
version name, is passed over.
"""

import re
import struct
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME, STORAGE_COMMITMENT
from dicom_node.errors import ProtocolError
from dicom_node.transport import MAX_PDU_BYTES

_START = struct.Struct(">H2x16s16s32x")  # Protocol version, called title and calling title.
_ITEM = struct.Struct(">BxH")  # Type and length.
_APPLICATION_CONTEXT, _PROPOSED, _RESULT, _CLASS, _SYNTAX, _USER = 0x10, 0x20, 0x21, 0x30, 0x40, 0x50
_MAXIMUM_LENGTH, _IMPLEMENTATION_CLASS, _ROLES, _IMPLEMENTATION_VERSION = 0x51, 0x52, 0x54, 0x55
_ACCEPTED, _CLASS_UNKNOWN, _SYNTAXES_UNKNOWN = 0, 3, 4


@dataclass(frozen=True)
class Context:
    """A presentation context that has been accepted."""

    sop_class: str
    syntax: str


class Proposal:
    """An A-ASSOCIATE-RQ, from its content after the PDU's type and length. Raises ProtocolError."""

    def __init__(self, content: bytes) -> None:
        if len(content) < _START.size:
            raise ProtocolError("its association request is malformed")
        version, called, calling = _START.unpack_from(content)
        self.is_known_version = bool(version & 1)
        self.called_ae_title, self.calling_ae_title = _text(called), _text(calling)
        self.max_pdu_bytes = MAX_PDU_BYTES
        self.contexts: dict[int, tuple[str, list[str]]] = {}
        """The class and the syntaxes, by id."""
        self._start = _START.pack(1, called, calling)
        self._commitment_roles = b""
        for kind, value in _items(content[_START.size :]):
            if kind == _PROPOSED:
                self._read_context(value)
            elif kind == _USER:
                self._read_user_information(value)

    def answer(self, supported: Mapping[str, Collection[str]]) -> tuple[dict[int, Context], bytes]:
        """The contexts taken, by id, and the content of the A-ASSOCIATE-AC. `supported` has each class's syntaxes."""
        accepted, items = {}, [_item(_APPLICATION_CONTEXT, b"1.2.840.10008.3.1.1.1")]
        for number, (sop_class, syntaxes) in self.contexts.items():
            # The caller's first choice, so that it need not transcode.
            if syntax := next((one for one in syntaxes if one in supported.get(sop_class, ())), None):
                accepted[number] = Context(sop_class, syntax)
            result = _ACCEPTED if syntax else _SYNTAXES_UNKNOWN if sop_class in supported else _CLASS_UNKNOWN
            named = _item(_SYNTAX, (syntax or "1.2.840.10008.1.2").encode())  # Required, even when declining.
            items.append(_item(_RESULT, bytes([number, 0, result, 0]) + named))
        user = _item(_MAXIMUM_LENGTH, MAX_PDU_BYTES.to_bytes(4))
        user += _item(_IMPLEMENTATION_CLASS, IMPLEMENTATION_CLASS_UID.encode())
        if self._commitment_roles and any(context.sop_class == STORAGE_COMMITMENT for context in accepted.values()):
            user += _item(
                _ROLES, len(STORAGE_COMMITMENT).to_bytes(2) + STORAGE_COMMITMENT.encode() + self._commitment_roles
            )
        user += _item(_IMPLEMENTATION_VERSION, IMPLEMENTATION_VERSION_NAME.encode())
        return accepted, b"".join([self._start, *items, _item(_USER, user)])

    def _read_context(self, content: bytes) -> None:
        items = [(kind, _text(value)) for kind, value in _items(content[4:])]
        if not content or content[0] in self.contexts:
            raise ProtocolError("a presentation context has no id of its own")
        self.contexts[content[0]] = dict(items).get(_CLASS, ""), [name for kind, name in items if kind == _SYNTAX]

    def _read_user_information(self, content: bytes) -> None:
        """Roles go unanswered for other classes, which leaves the caller as their SCU."""
        for kind, value in _items(content):
            if kind == _MAXIMUM_LENGTH:
                self.max_pdu_bytes = int.from_bytes(value[:4]) or MAX_PDU_BYTES  # 0 means no limit.
            elif kind == _ROLES and _text(value[2:-2]) == STORAGE_COMMITMENT:
                self._commitment_roles = bytes(map(bool, value[-2:]))


def _items(content: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + _ITEM.size <= len(content):
        kind, length = _ITEM.unpack_from(content, at)
        at += _ITEM.size + length
        if at > len(content):
            raise ProtocolError("its association request is malformed")
        yield kind, content[at - length : at]


def _item(kind: int, value: bytes) -> bytes:
    return _ITEM.pack(kind, len(value)) + value


def _text(value: bytes) -> str:
    """A title or a UID, in printable ASCII. Some devices end one as C ends a string, with anything after."""
    return re.sub(rb"[^ -~]", b"?", value.partition(b"\0")[0]).decode().strip()
