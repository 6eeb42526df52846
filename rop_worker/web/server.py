"""The reading room's server, beside the rest of the service or alone."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import uvicorn

from dicom_node.tls import TlsError, server_context
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.intake.importing import Importer
from rop_worker.ledger import open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.health import Health
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.probes import Check, serve_probes
from rop_worker.text.errors import UserError
from rop_worker.web.access import Room
from rop_worker.web.app import HEADERS, create_app
from rop_worker.web.reading.decoder import PictureDecoder

log = logging.getLogger(__name__)

_DEFAULT_PORT = 8080
_DRAIN_SECONDS = 5


@contextmanager
def serving_pages(settings: Settings, *, with_probes: bool = False) -> Iterator[Check]:
    """Serve for the length of the block. Yields a health check. Raises UserError for settings that are unsafe."""
    _check_exposure(settings)
    _check_provider(settings)
    advice = {name: Site.from_settings(settings.of_unit(name)).advice for name in settings.unit_names}
    spool = Spool(settings.data_dir)
    spool.prepare()
    with ExitStack() as stack:
        listening = stack.enter_context(_listen(settings))
        ledger = stack.enter_context(open_ledger(settings, upgrade=True))
        decoder = stack.enter_context(closing(PictureDecoder(settings.frame_timeout_seconds)))
        importer = stack.enter_context(closing(Importer(settings, ledger, spool)))
        server = _server(Room(settings, ledger, spool, decoder, advice, importer))
        thread = threading.Thread(target=server.run, args=([listening],), name="reading room", daemon=True)
        health = Health(ledger, phase=None)
        if with_probes:
            checks = {"health": health.health, "readiness": health.readiness}
            registry = Metrics(settings, ledger, spool).registry
            stack.enter_context(serve_probes(settings.http_host, settings.http_port, registry, **checks))
        scheme = "https" if settings.web_tls else "http"
        port = listening.getsockname()[1]
        thread.start()
        health.watch(thread)
        log.info("the reading room is at %s", settings.web_url or f"{scheme}://{settings.web_host}:{port}")
        try:
            yield health.health
        finally:
            health.phase = "stopping"
            server.should_exit = True
            thread.join(2 * _DRAIN_SECONDS)


def _server(room: Room) -> uvicorn.Server:
    settings = room.settings
    config = uvicorn.Config(
        create_app(room),
        headers=list(HEADERS.items()),
        server_header=False,
        proxy_headers=False,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    config.load()
    if settings.web_tls and settings.tls_certificate:
        try:
            config.ssl = server_context(settings.tls_certificate, settings.tls_key)
        except TlsError as error:
            raise UserError(str(error)) from None
    return uvicorn.Server(config)


def _listen(settings: Settings) -> socket.socket:
    address = (settings.web_host, settings.web_port or _DEFAULT_PORT)
    family = socket.AF_INET6 if ":" in settings.web_host else socket.AF_INET
    try:
        listening = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(f"cannot serve the reading room: {error.strerror}; see web_host and web_port") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each answer's body waits 40 ms.
    return listening


def _check_exposure(settings: Settings) -> None:
    if settings.web_tls and not settings.tls_certificate:
        raise UserError("web_tls needs tls_certificate")
    if not (settings.web_tls or settings.web_proxy or _is_loopback(settings.web_host)):
        raise UserError("off loopback the reading room needs TLS: set web_tls, or web_proxy if a proxy serves HTTPS")
    if settings.web_proxy and not _is_private_way(settings.web_url):
        raise UserError("web_proxy needs web_url, the https:// address at which the proxy serves the reading room")


def _check_provider(settings: Settings) -> None:
    needed = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "oidc_groups")
    if not any(getattr(settings, name) for name in needed):
        return
    missing = [name for name in (*needed, "web_url") if not getattr(settings, name)]
    if missing:
        raise UserError(f"sign-in through OIDC needs {', '.join(missing)}")
    if not _is_private_way(settings.oidc_issuer):
        raise UserError("oidc_issuer must begin with https://")
    for grant in settings.oidc_groups.values():
        if ":" in grant and grant.partition(":")[2] not in settings.units:
            raise UserError(f"oidc_groups: {grant} names a unit that is not in the settings")


def _is_private_way(url: str) -> bool:
    return url.startswith("https://") or _is_loopback(urlsplit(url).hostname or "")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
