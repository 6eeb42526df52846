"""The objects of a WADO-RS answer, read one at a time, since a study may not fit in memory."""

from collections.abc import Iterable, Iterator
from email.message import Message

from dicom_node.errors import ArchiveError
from dicom_node.limits import MAX_OBJECT_BYTES


def whole_body(chunks: Iterable[bytes]) -> bytes:
    """Return a response's body. Raises ArchiveError past the size limit."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        _check_size(body)
    return bytes(body)


def objects_in(content_type: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each whole object. Raises ArchiveError after the last of them if the answer is cut short."""
    described = Message()
    described["Content-Type"] = content_type
    if described.get_content_type() == "application/dicom":
        yield whole_body(chunks)
        return
    delimiter = f"\r\n--{described.get_boundary()}".encode()
    unread = bytearray(b"\r\n")
    is_in_part = False
    for chunk in chunks:
        searched = max(len(unread) - len(delimiter), 0)
        unread += chunk
        end = unread.find(delimiter, searched)
        while end >= 0:
            if is_in_part:
                yield bytes(unread[:end]).partition(b"\r\n\r\n")[2]
            del unread[: end + len(delimiter)]
            is_in_part = True
            end = unread.find(delimiter)
        _check_size(unread)
    if not (is_in_part and unread.startswith(b"--")):
        raise ArchiveError("its answer is cut short, or holds no object")


def _check_size(held: bytearray) -> None:
    if len(held) > MAX_OBJECT_BYTES:
        raise ArchiveError(f"an answer is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")
