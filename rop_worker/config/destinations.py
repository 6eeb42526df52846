"""An item of `send_to`: where objects go, which of them, and how. It names secrets but never holds one."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, unquote, urlsplit

from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from dicom_node import DicomNode as Node

PLAIN_FILES = {"plain-pdf": "pdf", "json": "json"}  # Objects that only a folder takes, with their extensions.
_DICOM_OBJECTS = ("pdf", "sr", "key", "montage", "rejection", "image")
_USUAL_OBJECTS = ("pdf", "sr")
_FORMS = (
    "dicom://AE@HOST:PORT, dicom+tls://AE@HOST:PORT, https://HOST/dicom-web, file:///FOLDER, "
    "hl7://HOST:PORT, hl7+tls://HOST:PORT or fhir+https://HOST/BASE"
)


class Way(StrEnum):
    """The protocol by which objects reach a destination."""

    DIMSE = "dimse"
    WEB = "web"
    FOLDER = "folder"
    HL7 = "hl7"
    FHIR = "fhir"


MESSAGES = (Way.HL7.value, Way.FHIR.value)  # Each is the one object of its way, and is made from the report document.
_TLS = ("ca", "certificate", "key", "verify")
_SECRETS = ("password_file", "password_env", "token_file", "token_env")
_SMART = ("client_id", "client_key", "key_id", "scope")
_PLAIN_SCHEMES = {"dicom": Way.DIMSE, "http": Way.WEB, "file": Way.FOLDER, "hl7": Way.HL7, "fhir+http": Way.FHIR}
_TLS_SCHEMES = {"dicom+tls": Way.DIMSE, "https": Way.WEB, "hl7+tls": Way.HL7, "fhir+https": Way.FHIR}
_SCHEMES = _PLAIN_SCHEMES | _TLS_SCHEMES
_OPTIONS = {
    Way.DIMSE: ("objects", "sr", "commit"),
    Way.WEB: ("objects", "sr", "user", *_SECRETS),
    Way.FOLDER: ("objects", "sr"),
    Way.HL7: ("pdf", "unsigned", "application", "facility", "sending_facility", "issuer"),
    Way.FHIR: ("system", "user", *_SECRETS, *_SMART),
}
_CHOICES = {
    "reports": ("all", "signed"),
    "sr": ("comprehensive", "enhanced"),
    "commit": ("same", "new", "no"),
    "verify": ("yes", "no"),
    "pdf": ("no", "yes", "mime"),
    "unsigned": ("p", "r"),
}
_FILES = ("ca", "certificate", "key", "password_file", "token_file", "client_key")


@dataclass(frozen=True)
class Destination:
    """A PACS, health record or folder that reports are sent to, with the objects that it wants."""

    address: str  # Without the options. It names the destination in the ledger, the logs and the metrics.
    objects: tuple[str, ...]
    options: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a URL. Raises ValueError, whose message quotes nothing that could be a secret in the wrong place."""
        place, _, query = text.strip().partition("?")
        scheme, _, rest = place.partition("://")
        scheme = scheme.lower()
        if scheme not in _SCHEMES or not rest:
            raise ValueError(f"write a destination as {_FORMS}")
        way = _SCHEMES[scheme]
        if way is Way.DIMSE:
            address = scheme + str(_node(rest)).removeprefix("dicom")
        elif way is Way.FOLDER:
            address = _folder(rest)
        else:
            address = _host_address(f"{scheme}://{rest}", way)
        known_options = [*_OPTIONS[way], "reports"]
        if scheme in _TLS_SCHEMES:
            known_options += _TLS
        try:
            options = _options(query, known_options)
            return cls(address, _objects(options.get("objects"), way), options)
        except ValueError as error:
            raise ValueError(f"{address}: {error}") from None

    def __str__(self) -> str:
        query = "&".join(f"{name}={quote(value, safe='/+')}" for name, value in self.options.items())
        return f"{self.address}?{query}" if query else self.address

    @property
    def way(self) -> Way:
        """How objects reach it, by the address's scheme."""
        return _SCHEMES[self.address.partition(":")[0]]

    @property
    def uses_tls(self) -> bool:
        """Whether the scheme is one with TLS."""
        return self.address.partition(":")[0] in _TLS_SCHEMES

    @property
    def signed_only(self) -> bool:
        """Whether it takes only signed reports."""
        return self.options.get("reports") == "signed"

    @property
    def verifies(self) -> bool:
        """Whether its TLS certificate is checked."""
        return self.options.get("verify") != "no"

    @property
    def commits(self) -> bool:
        """Whether it is asked for Storage Commitment."""
        return self.options.get("commit", "no") != "no"

    @property
    def node(self) -> "Node":
        """The DICOM node of a DIMSE address."""
        return _node(self.address.partition("://")[2])

    @property
    def folder(self) -> Path:
        """The folder of a `file://` address."""
        return Path(unquote(self.address.removeprefix("file://")))

    def file(self, option: str) -> Path | None:
        """The path that an option names, if it is given."""
        return Path(self.options[option]) if option in self.options else None

    def authorization(self) -> str | None:
        """The HTTP header's value, if there is a token or a password. Raises UserError if that cannot be read."""
        token = self.secret("token")
        if token:
            return f"Bearer {token.strip()}"
        password = self.secret("password")
        if password:
            return "Basic " + b64encode(f"{self.options['user']}:{password}".encode()).decode()
        return None

    def secret(self, name: str) -> str | None:
        """The `password` or `token`, read afresh so that it can be changed while the service runs."""
        path = self.file(f"{name}_file")
        if path:
            try:
                value = path.read_text(encoding="utf-8-sig").strip("\r\n")
            except (OSError, UnicodeDecodeError):
                raise UserError(f"the file that {name}_file names cannot be read as text") from None
        elif f"{name}_env" in self.options:
            value = os.environ.get(self.options[f"{name}_env"], "").strip("\r\n")
        else:
            return None
        if not value or not value.isprintable() or (name == "token" and not value.isascii()):
            option = f"{name}_file" if path else f"{name}_env"
            raise UserError(f"what {option} names is unset, empty or not one line of text")
        return value


def _node(place: str) -> "Node":
    from dicom_node import DicomNode as Node  # Slow to load, and `rop retry` may need none of it.

    return Node.parse(f"dicom://{place}")


def _host_address(url: str, way: Way) -> str:
    name, form = {
        Way.WEB: ("a DICOMweb", "https://HOST:PORT/dicom-web"),
        Way.HL7: ("an HL7", "hl7://HOST:PORT"),
        Way.FHIR: ("a FHIR", "fhir+https://HOST:PORT/BASE"),
    }[way]
    if "@" in url:
        remedy = f"write {form}" if way is Way.HL7 else "add ?user=NAME&password_file=FILE"
        raise ValueError(f"{name} address takes no password: {remedy}")
    if not _is_well_formed(url, way):
        raise ValueError(f"{name} address has a malformed host, port or path: write {form}")
    parts = urlsplit(url)
    often_pasted = "/studies" if way is Way.WEB else "/metadata"
    path = parts.path.rstrip("/").removesuffix(often_pasted)
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def _is_well_formed(url: str, way: Way) -> bool:
    if not url.isprintable() or re.search(r"[\s#]", url):
        return False
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        port = parts.port
    except ValueError:
        return False
    if not host or port == 0:
        return False
    if way is Way.HL7:  # MLLP has no usual port, and no paths.
        return port is not None and not parts.path.strip("/")
    return True


def _folder(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("a folder needs its whole path, after three slashes: file:///FOLDER")
    return Path(unquote(path)).as_uri()


def _options(query: str, known: list[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for item in filter(None, query.split("&")):
        name, _, value = (unquote(part).strip() for part in item.partition("="))
        name = name.lower()
        if name not in known:
            raise ValueError(f"an option is unknown; this kind of destination takes {', '.join(known)}")
        if name in options or not value:
            raise ValueError(f"give {name} once, with a value")
        if name in _CHOICES:
            value = value.lower()
            if value not in _CHOICES[name]:
                raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}")
        if name in _FILES and not Path(value).is_absolute():
            raise ValueError(f"{name} needs the file's whole path")
        options[name] = value
    _check_together(options)
    return options


def _check_together(options: Mapping[str, str]) -> None:
    """Raise ValueError if an option lacks another that it needs, or has one that it excludes."""
    secrets = [name for name in options if name in _SECRETS]
    if len(secrets) > 1 or ("user" in options) != any(name.startswith("password") for name in secrets):
        raise ValueError("give user with one of password_file and password_env, or one of token_file and token_env")
    smart = options.keys() & _SMART
    if smart and (secrets or not smart.issuperset(("client_id", "client_key"))):
        raise ValueError("SMART authorisation needs client_id and client_key, and takes no password or token")
    if not re.fullmatch(r"[a-z]+:[^\s|]+", options.get("system", "urn:none")):
        raise ValueError("system needs the URI of the patients' identifiers, such as urn:oid:1.2.3")
    if "key" in options and "certificate" not in options:
        raise ValueError("key needs certificate")


def _objects(text: str | None, way: Way) -> tuple[str, ...]:
    if way in MESSAGES:
        return (way.value,)
    if text is None:
        return _USUAL_OBJECTS
    named = {word.removesuffix("s") for word in re.split(r"[+,\s]+", text.lower()) if word}
    known = list(_DICOM_OBJECTS)
    if way is Way.FOLDER:
        known += PLAIN_FILES
    if not named or not named.issubset(known):
        raise ValueError(
            "objects takes pdf, sr, key, montage, rejection, images and, for a folder, plain-pdf and json, joined by +"
        )
    return tuple(kind for kind in known if kind in named)
