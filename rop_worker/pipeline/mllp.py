"""MLLP, the framing of HL7 v2 messages on a TCP connection."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

_START = b"\x0b"
_END = b"\x1c"
_CHUNK = 2**16


@dataclass(frozen=True)
class Block:
    """What stood between a start and an end byte."""

    content: bytes
    is_whole: bool  # False if it was over the limit, and `content` is only its beginning.


def framed(message: bytes) -> bytes:
    """Return a message as it goes on the wire."""
    return _START + message + _END + b"\r"


def read_blocks(receive: Callable[[int], bytes], limit: int) -> Iterator[Block]:
    """Yield each message from a socket's `recv`, however it was split or joined, until the peer hangs up.

    Bytes between blocks are skipped. So is a block that another start byte or the end of the connection cuts off.
    """
    content: bytearray | None = None
    for chunk in iter(lambda: receive(_CHUNK), b""):
        pieces = chunk.split(_END)
        for number, piece in enumerate(pieces, start=1):
            _, start, rest = piece.rpartition(_START)
            if start:
                content = bytearray()
            if content is None:
                continue
            content += rest[: limit + 1 - len(content)]
            if number < len(pieces):  # An end byte follows this piece.
                yield Block(bytes(content[:limit]), is_whole=len(content) <= limit)
                content = None
