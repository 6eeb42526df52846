"""TLS contexts for both ends of a connection, from PEM files. Both speak TLS 1.2 or later."""

import ssl
from pathlib import Path
from typing import NoReturn

import certifi


class TlsError(ValueError):
    """A certificate, key or CA file cannot be used. The message is one line that names the file."""


def server_context(
    certificate: Path, key: Path | None = None, ca: Path | None = None, *, require_client_certificate: bool = False
) -> ssl.SSLContext:
    """Return the context for a listener. `key` may be left out when `certificate` holds it too.

    Callers' certificates are checked against `ca` alone. It may hold no public root, which would vouch for anyone.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _load_identity(context, certificate, key)
    if require_client_certificate:
        if ca is None:
            raise TlsError("requiring client certificates needs the CA file that they are checked against")
        _refuse_public_roots(ca)
        _load_authority(context, ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(
    certificate: Path | None = None, key: Path | None = None, ca: Path | None = None, *, trust_system: bool = False
) -> ssl.SSLContext:
    """Return the context for a sender, which checks the peer's name and certificate.

    It trusts `ca`, or else the system's authorities. With `trust_system` it trusts both. `certificate` is shown to a
    peer that asks for one.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if ca is None or trust_system:
        context.load_default_certs()
    if ca is not None:
        _load_authority(context, ca)
    if certificate is not None:
        _load_identity(context, certificate, key)
    return context


def describe_failure(error: ssl.SSLError) -> str:
    """Return OpenSSL's reason for a failed handshake or read, in plain words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return error.verify_message
    return (error.reason or "no reason given").replace("_", " ").lower()


def _load_identity(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    def refuse_to_prompt() -> NoReturn:
        raise TlsError(f"the TLS key {key or certificate} is encrypted: give one without a passphrase")

    _check_readable(certificate)
    _check_readable(key or certificate)
    try:
        context.load_cert_chain(certificate, key, password=refuse_to_prompt)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH"):
            raise TlsError(f"the TLS key {key or certificate} does not belong to {certificate}") from None
        cause = error.reason or "they are not a PEM certificate and key"
        raise TlsError(f"cannot use {certificate} and {key or certificate} for TLS: {cause}") from None


def _load_authority(context: ssl.SSLContext, ca: Path) -> None:
    _check_readable(ca)
    try:
        context.load_verify_locations(ca)
    except ssl.SSLError:
        raise TlsError(f"the CA file {ca} holds no PEM certificate") from None


def _refuse_public_roots(ca: Path) -> None:
    """Raise TlsError if a CA file holds a public root.

    Leaving those out would not do: a copy of a system's bundle also holds roots that Mozilla no longer lists.
    """
    if _authorities_in(ca) & _authorities_in(Path(certifi.where())):
        raise TlsError(
            f"the CA file {ca} holds public authorities, which would vouch for any caller: "
            "check callers against a file with only your own"
        )


def _authorities_in(ca: Path) -> set[bytes]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _load_authority(context, ca)
    return set(context.get_ca_certs(binary_form=True))


def _check_readable(path: Path) -> None:
    """Raise TlsError if a file cannot be read. The ssl module's own error does not say which file it missed."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise TlsError(f"cannot read {path}: {error.strerror}") from None
