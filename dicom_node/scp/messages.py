"""The requests that the listener answers (PS3.7), and the start of the file that a received data set becomes.

Each is a handful of fixed attributes. Building them as data sets would cost more than receiving a small image.
"""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import Self

from dicom_node.conformance import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from dicom_node.errors import ProtocolError
from dicom_node.scp.upper_layer import Link

C_STORE, C_ECHO, C_CANCEL, N_EVENT_REPORT = 0x0001, 0x0030, 0x0FFF, 0x0100

_RESPONSE, _NO_DATA_SET = 0x8000, 0x0101
_LARGEST_COMMAND = 2**15  # A real one has some 200 bytes.
_ELEMENT = struct.Struct("<HHL")  # Group, element and length, in Implicit VR Little Endian.
# The elements of group 0000.
_SOP_CLASS, _OPERATION, _MESSAGE_ID, _RESPONDING_TO, _DATA_SET_TYPE = 0x0002, 0x0100, 0x0110, 0x0120, 0x0800
_STATUS, _ERROR_COMMENT, _SOP_INSTANCE, _EVENT_TYPE = 0x0900, 0x0902, 0x1000, 0x1002


class Request:
    def __init__(self, context_id: int, command: bytes) -> None:
        self.context_id = context_id
        self._values: dict[int, bytes] = {}
        at = 0
        while at + _ELEMENT.size <= len(command):
            group, element, length = _ELEMENT.unpack_from(command, at)
            at += _ELEMENT.size + length
            if group == 0:
                self._values[element] = command[at - length : at]
        self.operation = self._number(_OPERATION)
        self.has_data_set = self._number(_DATA_SET_TYPE) != _NO_DATA_SET
        self.sop_class_uid, self.sop_instance_uid = self._uid(_SOP_CLASS), self._uid(_SOP_INSTANCE)

    @classmethod
    def read(cls, link: Link) -> Self:
        command = BytesIO()
        context_id = link.read_command(_limited(command, _LARGEST_COMMAND))
        return cls(context_id, command.getvalue())

    def read_data_set(self, link: Link, limit: int) -> BytesIO:
        content = BytesIO()
        if self.has_data_set:
            link.read_data_set(self.context_id, _limited(content, limit))
        return content

    def answer(self, link: Link, status: int, comment: str = "") -> None:
        values = {
            _SOP_CLASS: _even(self.sop_class_uid),
            _OPERATION: _short(self.operation | _RESPONSE),
            _RESPONDING_TO: _short(self._number(_MESSAGE_ID)),
            _DATA_SET_TYPE: _short(_NO_DATA_SET),
            _STATUS: _short(status),
            _ERROR_COMMENT: _even(comment.encode("ascii", "replace").decode().replace("\\", "/")[:64], b" "),
            _SOP_INSTANCE: _even(self.sop_instance_uid),
            _EVENT_TYPE: self._values.get(_EVENT_TYPE),
        }
        body = b"".join(_ELEMENT.pack(0, element, len(value)) + value for element, value in values.items() if value)
        link.send_command(self.context_id, _ELEMENT.pack(0, 0, 4) + len(body).to_bytes(4, "little") + body)

    def file_start(self, syntax: str) -> bytes:
        """The preamble and file meta (PS3.10) for this C-STORE's data set."""
        body = b"\2\0\1\0OB\0\0\2\0\0\0\0\1" + b"".join(
            _meta(element, vr, value)
            for element, vr, value in (
                (0x0002, b"UI", _even(self.sop_class_uid)),
                (0x0003, b"UI", _even(self.sop_instance_uid)),
                (0x0010, b"UI", _even(syntax)),
                (0x0012, b"UI", _even(IMPLEMENTATION_CLASS_UID)),
                (0x0013, b"SH", _even(IMPLEMENTATION_VERSION_NAME, b" ")),
            )
        )
        return bytes(128) + b"DICM" + _meta(0, b"UL", len(body).to_bytes(4, "little")) + body

    def _number(self, element: int) -> int:
        if len(value := self._values.get(element, b"")) < 2:
            raise ProtocolError("a command is malformed")
        return int.from_bytes(value[:2], "little")

    def _uid(self, element: int) -> str:
        return self._values.get(element, b"").decode("latin-1").strip("\0 ")


def _limited(content: BytesIO, limit: int) -> Callable[[memoryview], None]:
    def write(piece: memoryview) -> None:
        if content.tell() + len(piece) > limit:
            raise ProtocolError("a message is too long")
        content.write(piece)

    return write


def _meta(element: int, vr: bytes, value: bytes) -> bytes:
    return struct.pack("<HH2sH", 2, element, vr, len(value)) + value


def _short(number: int) -> bytes:
    return number.to_bytes(2, "little")


def _even(text: str, padding: bytes = b"\0") -> bytes:
    return text.encode("latin-1") + padding * (len(text) % 2)
