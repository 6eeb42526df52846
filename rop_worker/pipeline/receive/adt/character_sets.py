"""A message's text, from its bytes and MSH-18."""

import codecs
import re

from rop_worker.pipeline.receive.adt.fields import Fault, Rejected

# The names of table 0211, and a few others, that Python's registry lacks.
_CODECS = {
    "": "ascii",
    "ISO IR6": "ascii",
    "UNICODE": "utf-8",
    "ISO_IR 192": "utf-8",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc-kr",
    "BIG-5": "big5",
    "ANSI": "cp1252",
}
_NOT_CHARACTER_SETS = ("unicode-escape", "raw-unicode-escape", "idna", "punycode", "utf-7")


def decoded(content: bytes, declared: str) -> str:
    """Decode a message. Senders that declare nothing or ASCII often send UTF-8 or Windows-1252. Raises Rejected."""
    codec = _codec(declared.upper())
    if codec == "ascii":
        try:
            return content.decode("utf-8")
        except UnicodeError:
            return content.decode("cp1252", "replace")
    try:
        return content.decode(codec)
    except UnicodeError:
        raise Rejected(Fault.DATA, "the text is not in the character set that MSH-18 names") from None


def _codec(declared: str) -> str:
    """Return Python's codec for MSH-18. The header has been read as ASCII, so the set must extend ASCII."""
    name = _CODECS.get(declared, declared.removeprefix("UNICODE "))
    name = re.sub(r"^(ISO.?)?8859.?(?=\d)", "iso8859-", name)
    name = re.sub(r"^(WINDOWS|WIN|CP).?(?=\d)", "cp", name)
    unsupported = Rejected(Fault.DATA, "MSH-18 names a character set that is not supported; use UNICODE UTF-8")
    try:
        codec = codecs.lookup(name).name
        if codec in _NOT_CHARACTER_SETS or b"MSH|".decode(codec) != "MSH|":
            raise unsupported
    except (LookupError, ValueError):
        raise unsupported from None
    return codec
