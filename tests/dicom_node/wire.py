"""PDUs, byte by byte."""

import struct

ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = 2, 3, 4, 5, 6, 7


def pdu(kind, content):
    return struct.pack(">BxL", kind, len(content)) + content


def fragment(flags, content, context=1):
    return struct.pack(">LBB", len(content) + 2, context, flags) + content


def item(kind, *parts):
    return struct.pack(">BxH", kind, len(b"".join(parts))) + b"".join(parts)
