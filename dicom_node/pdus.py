"""The protocol data units (PDUs) of PS3.8, section 9.3, as far as this node reads and writes them itself.

Devices fill in the items of an A-ASSOCIATE-RQ or -AC wrongly, and pynetdicom then refuses the whole PDU. So each is
rewritten here, with only the items that decide the negotiation, before pynetdicom sees it.
"""

import re
import struct
from collections.abc import Iterator

import pynetdicom.pdu

from dicom_node.conformance import STORAGE_COMMITMENT, is_storage_class
from dicom_node.errors import ProtocolError

# The types of PDU.
A_ASSOCIATE_RQ = 1
A_ASSOCIATE_AC = 2
A_ASSOCIATE_RJ = 3
P_DATA_TF = 4
A_RELEASE_RQ = 5
A_ABORT = 7

# The bits of a presentation data value's (PDV's) message control header.
COMMAND = 1
LAST_FRAGMENT = 2

PDU_HEADER = struct.Struct(">BxL")  # Type and length.
PDV_HEADER = struct.Struct(">LBB")  # Length, which counts the other two; presentation context ID; control header.
AE_TITLES = slice(10, 42)  # The called and then the calling AE title, in a whole A-ASSOCIATE-RQ or -AC.
UNNAMED = "?"  # In place of an empty AE title or UID, which pynetdicom does not take.
LARGEST_PDU = 2**20  # No larger one is sent, or held whole in memory.

_USUAL_PDU = 2**14  # For a peer that names no maximum length.
_SMALLEST_PDU = 8
_FIXED_FIELDS = struct.Struct(">H2x16s16s32x")  # Protocol version, called AE title and calling AE title.
_ITEM_HEADER = struct.Struct(">BxH")  # Type and length.

# The types of item.
_APPLICATION_CONTEXT = 0x10
_PRESENTATION_CONTEXT_RQ = 0x20
_PRESENTATION_CONTEXT_AC = 0x21
_ABSTRACT_SYNTAX = 0x30
_TRANSFER_SYNTAX = 0x40
_USER_INFORMATION = 0x50
_MAXIMUM_LENGTH = 0x51
_ROLE_SELECTION = 0x54

_DICOM_APPLICATION_CONTEXT = b"1.2.840.10008.3.1.1.1"
_HIGHEST_RESULT = 4  # Of a presentation context. From 1 on, each is a refusal.
_MOST_TRANSFER_SYNTAXES = 256
_MALFORMED = "its association PDU is malformed"


def encode_pdu(pdu_type: int, content: bytes) -> bytes:
    """Return a PDU with its header."""
    return PDU_HEADER.pack(pdu_type, len(content)) + content


def ends_command_or_data_set(pdu: bytes) -> bool:
    """Whether a PDU that pynetdicom wrote, and so has one PDV, carries a last fragment."""
    if pdu[0] != P_DATA_TF:
        return False
    _, _, control_header = PDV_HEADER.unpack_from(pdu, PDU_HEADER.size)
    return bool(control_header & LAST_FRAGMENT)


def legal_text(value: bytes) -> bytes:
    """Return an AE title or UID as pynetdicom takes it. Some devices end one with a NUL, and anything after it."""
    before_nul = value.partition(b"\0")[0]
    printable = re.sub(rb"[^ -~]|\\", b"?", before_nul)
    return printable.strip()[:64] or UNNAMED.encode()


def rejection_reason(content: bytes) -> str:
    """Return the reason that an A-ASSOCIATE-RJ gives, in the standard's words."""
    rejection = pynetdicom.pdu.A_ASSOCIATE_RJ()
    try:
        rejection.decode(encode_pdu(A_ASSOCIATE_RJ, content))
        return rejection.reason_str
    except (ValueError, struct.error):
        return "No reason given"


def tidy_association_pdu(content: bytes, *, is_acceptance: bool) -> bytes:
    """Return the content of an A-ASSOCIATE-RQ or -AC in legal form. Raises ProtocolError."""
    if len(content) < _FIXED_FIELDS.size:
        raise ProtocolError(_MALFORMED)
    _, called, calling = _FIXED_FIELDS.unpack_from(content)
    contexts: dict[int, bytes] = {}
    user_information = _tidy_user_information(b"", is_acceptance)
    for item_type, value in _items(content[_FIXED_FIELDS.size :]):
        if item_type in (_PRESENTATION_CONTEXT_RQ, _PRESENTATION_CONTEXT_AC):
            context_id = _context_id(value)
            if context_id is None or context_id in contexts:
                raise ProtocolError("a presentation context has no odd id of its own")
            contexts[context_id] = _tidy_presentation_context(item_type, value)
        elif item_type == _USER_INFORMATION:
            user_information = _tidy_user_information(value, is_acceptance)
    fixed_fields = _FIXED_FIELDS.pack(1, legal_text(called).ljust(16), legal_text(calling).ljust(16))
    application_context = _item(_APPLICATION_CONTEXT, _DICOM_APPLICATION_CONTEXT)
    return b"".join([fixed_fields, application_context, *contexts.values(), user_information])


def _context_id(content: bytes) -> int | None:
    """Return a presentation context's ID, or None if it has none that is odd."""
    if len(content) < 4 or content[0] % 2 == 0:
        return None
    return content[0]


def _tidy_presentation_context(item_type: int, content: bytes) -> bytes:
    context_id, _, result, _ = content[:4]
    sub_items = list(_items(content[4:]))
    tidied = bytes([context_id, 0, min(result, _HIGHEST_RESULT), 0])
    if item_type == _PRESENTATION_CONTEXT_RQ:
        abstract_syntax = dict(sub_items).get(_ABSTRACT_SYNTAX, b"")
        tidied += _item(_ABSTRACT_SYNTAX, legal_text(abstract_syntax))
    syntaxes = [value for sub_item_type, value in sub_items if sub_item_type == _TRANSFER_SYNTAX]
    for syntax in syntaxes[:_MOST_TRANSFER_SYNTAXES] or [b""]:
        tidied += _item(_TRANSFER_SYNTAX, legal_text(syntax))
    return _item(item_type, tidied)


def _tidy_user_information(content: bytes, is_acceptance: bool) -> bytes:
    """Return the item with only the maximum length, and the role selections for a C-GET or a commitment's result."""
    maximum = _USUAL_PDU
    role_selections: dict[bytes, bytes] = {}
    for item_type, value in _items(content):
        if item_type == _MAXIMUM_LENGTH:
            maximum = int.from_bytes(value[:4]) or LARGEST_PDU  # 0 means no limit.
        elif item_type == _ROLE_SELECTION:
            sop_class = legal_text(value[2:-2])
            roles = bytes(map(bool, value[-2:]))  # SCU, then SCP.
            if any(roles) and _has_roles(sop_class.decode(), is_acceptance):
                role_selections[sop_class] = _item(_ROLE_SELECTION, len(sop_class).to_bytes(2) + sop_class + roles)
    maximum = max(_SMALLEST_PDU, min(maximum, LARGEST_PDU))
    maximum -= maximum % 2  # A fragment's length must be even.
    return _item(_USER_INFORMATION, _item(_MAXIMUM_LENGTH, maximum.to_bytes(4)) + b"".join(role_selections.values()))


def _has_roles(sop_class: str, is_acceptance: bool) -> bool:
    """Whether roles matter for a SOP class: for storage if we asked by C-GET, and for commitment if a PACS calls us."""
    if is_acceptance:
        return is_storage_class(sop_class)
    return sop_class == STORAGE_COMMITMENT


def _items(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the value of each item."""
    end = 0
    while end + _ITEM_HEADER.size <= len(content):
        item_type, length = _ITEM_HEADER.unpack_from(content, end)
        start = end + _ITEM_HEADER.size
        end = start + length
        if end > len(content):
            raise ProtocolError(_MALFORMED)
        yield item_type, content[start:end]


def _item(item_type: int, value: bytes) -> bytes:
    return _ITEM_HEADER.pack(item_type, len(value)) + value
