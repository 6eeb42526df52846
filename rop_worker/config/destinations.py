"""An item of `send_to`: where objects go, which of them, and how. It names secrets but never holds one."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

from dicom_node import Destination as Node
from rop_worker.errors import UserError

OBJECTS = ("pdf", "sr", "key", "montage", "rejection", "image")
_USUAL_OBJECTS = ("pdf", "sr")
_FORMS = "dicom://AE@HOST:PORT, dicom+tls://AE@HOST:PORT, https://HOST/dicom-web or file:///FOLDER"


class Way(StrEnum):
    DIMSE = "dimse"
    WEB = "web"
    FOLDER = "folder"


_TLS = ("ca", "certificate", "key", "verify")
_SECRETS = ("password_file", "password_env", "token_file", "token_env")
_SCHEMES = {
    "dicom": (Way.DIMSE, ("commit",)),
    "dicom+tls": (Way.DIMSE, ("commit", *_TLS)),
    "http": (Way.WEB, ("user", *_SECRETS)),
    "https": (Way.WEB, ("user", *_SECRETS, *_TLS)),
    "file": (Way.FOLDER, ()),
}
_CHOICES = {"sr": ("comprehensive", "enhanced"), "commit": ("same", "new", "no"), "verify": ("yes", "no")}
_FILES = ("ca", "certificate", "key", "password_file", "token_file")


@dataclass(frozen=True)
class Destination:
    address: str  # Without the options. It names the destination in the ledger, the logs and the metrics.
    objects: tuple[str, ...]
    options: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError. The message quotes nothing that could be a secret typed in the wrong place."""
        place, _, query = text.strip().partition("?")
        scheme, _, rest = place.partition("://")
        scheme = scheme.lower()
        if scheme not in _SCHEMES or not rest:
            raise ValueError(f"write a destination as {_FORMS}")
        way, known = _SCHEMES[scheme]
        if way is Way.DIMSE:
            address = scheme + str(Node.parse(f"dicom://{rest}")).removeprefix("dicom")
        else:
            address = _web_root(f"{scheme}://{rest}") if way is Way.WEB else _folder(rest)
        try:
            options = _options(query, ("objects", "sr", *known))
            return cls(address, _objects(options.get("objects")), options)
        except ValueError as error:
            raise ValueError(f"{address}: {error}") from None

    def __str__(self) -> str:
        query = "&".join(f"{name}={quote(value, safe='/+')}" for name, value in self.options.items())
        return f"{self.address}?{query}" if query else self.address

    @property
    def way(self) -> Way:
        return _SCHEMES[self.address.partition(":")[0]][0]

    @property
    def uses_tls(self) -> bool:
        return self.address.startswith(("dicom+tls:", "https:"))

    @property
    def verifies(self) -> bool:
        return self.options.get("verify") != "no"

    @property
    def commits(self) -> bool:
        return self.options.get("commit", "no") != "no"

    @property
    def node(self) -> Node:
        return Node.parse(f"dicom://{self.address.partition('://')[2]}")

    @property
    def folder(self) -> Path:
        return Path(unquote(self.address.removeprefix("file://")))

    def file(self, option: str) -> Path | None:
        return Path(self.options[option]) if option in self.options else None

    def secret(self, name: str) -> str | None:
        """The `password` or `token`, read afresh so that it can be changed while the service runs."""
        if path := self.file(f"{name}_file"):
            try:
                value = path.read_text(encoding="utf-8-sig").strip("\r\n")
            except (OSError, UnicodeDecodeError):
                raise UserError(f"the file that {name}_file names cannot be read as text") from None
        elif f"{name}_env" in self.options:
            value = os.environ.get(self.options[f"{name}_env"], "").strip("\r\n")
        else:
            return None
        if not value or not value.isprintable() or (name == "token" and not value.isascii()):
            raise UserError(f"what {name}_{'file' if path else 'env'} names is unset, empty or not one line of text")
        return value


def _web_root(url: str) -> str:
    if "@" in url:
        raise ValueError("a DICOMweb address takes no password: add ?user=NAME&password_file=FILE")
    try:
        parts: SplitResult | None = urlsplit(url)
        if not (parts and parts.hostname and parts.hostname.encode("idna") and parts.port != 0):
            parts = None
    except ValueError:
        parts = None
    if parts is None or not url.isprintable() or re.search(r"[\s#]", url):
        raise ValueError("a DICOMweb address has a malformed host, port or path: write https://HOST:PORT/dicom-web")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/').removesuffix('/studies')}"


def _folder(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("a folder needs its whole path, after three slashes: file:///FOLDER")
    return Path(unquote(path)).as_uri()


def _options(query: str, known: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for item in filter(None, query.split("&")):
        name, _, value = (unquote(part).strip() for part in item.partition("="))
        name = name.lower()
        if name not in known:
            raise ValueError(f"an option is unknown; this kind of destination takes {', '.join(known)}")
        if name in options or not value:
            raise ValueError(f"give {name} once, with a value")
        if name in _CHOICES and (value := value.lower()) not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}")
        if name in _FILES and not Path(value).is_absolute():
            raise ValueError(f"{name} needs the file's whole path")
        options[name] = value
    secrets = [name for name in options if name in _SECRETS]
    if len(secrets) > 1 or ("user" in options) != any(name.startswith("password") for name in secrets):
        raise ValueError("give user with one of password_file and password_env, or one of token_file and token_env")
    if "key" in options and "certificate" not in options:
        raise ValueError("key needs certificate")
    return options


def _objects(text: str | None) -> tuple[str, ...]:
    if text is None:
        return _USUAL_OBJECTS
    named = {word.removesuffix("s") for word in re.split(r"[+,\s]+", text.lower()) if word}
    if not named or not named.issubset(OBJECTS):
        raise ValueError("objects takes pdf, sr, key, montage, rejection and images, joined by +")
    return tuple(kind for kind in OBJECTS if kind in named)
