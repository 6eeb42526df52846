"""Other DICOM nodes, as a user types them."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self
from urllib.parse import quote, unquote, urlsplit


def checked_ae_title(text: str) -> str:
    """Return the AE title without its padding. Raises ValueError if DICOM does not allow it."""
    title = text.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError(f"{text!r} is not an AE title: use 1 to 16 ASCII characters, without a backslash")
    return title


@dataclass(frozen=True)
class DicomNode:
    """A node that objects are sent to."""

    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `dicom://AE@HOST:PORT`. Raises ValueError, naming what is wrong."""

        def refusal(cause: str) -> ValueError:
            return ValueError(f"{text!r} {cause}: write dicom://AE@HOST:PORT")

        try:
            url = urlsplit(text.strip())
            port = url.port
            host = (url.hostname or "").encode("idna").decode()
        except ValueError:
            raise refusal("has a malformed host or port") from None
        title = unquote(url.netloc.rpartition("@")[0])
        if url.scheme != "dicom":
            raise refusal("does not start with dicom://")
        if not title:
            raise refusal("has no AE title")
        if not host or " " in host:
            raise refusal("has no host")
        if not port:
            raise refusal("has no port")
        if url.path.strip("/") or url.query or url.fragment:
            raise refusal("goes on after the port")
        return cls(checked_ae_title(title), host, port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"dicom://{quote(self.ae_title, safe='')}@{host}:{self.port}"


@dataclass(frozen=True)
class AllowedCaller:
    """Who may call the listener. None matches any title, or any address."""

    ae_title: str | None
    network: IPv4Network | IPv6Network | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `AE@NETWORK`, `*@NETWORK`, `NETWORK` or `AE`, where a network is an address or a CIDR range."""
        title, at, where = text.strip().rpartition("@")
        try:
            network = ip_network(where.strip(), strict=False)
        except ValueError:
            if at or where == "*" or not where.strip("0123456789./:"):
                raise ValueError(
                    f"{text!r} is not an allowed caller: write AE, AE@192.0.2.7 or *@192.0.2.0/24"
                ) from None
            return cls(checked_ae_title(where), None)
        if title.strip() in ("", "*"):
            return cls(None, network)
        return cls(checked_ae_title(title), network)

    def admits(self, ae_title: str, host: str) -> bool:
        """Whether a caller with this title and address is the one allowed."""
        address = ip_address(host)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return self.ae_title in (None, ae_title) and (self.network is None or address in self.network)
