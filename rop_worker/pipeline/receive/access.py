"""Who may call the DICOM and HL7 ports, and their TLS, from the settings."""

import ssl

from dicom_node import AllowedCaller
from dicom_node.tls import TlsError, server_context
from rop_worker.config.destinations import Destination, Way
from rop_worker.config.settings import Settings
from rop_worker.text.errors import UserError


def allowed_callers(settings: Settings) -> list[AllowedCaller]:
    """Return the general allowed callers, and every unit's."""
    callers = list(settings.allowed_callers)
    for unit in settings.units.values():
        callers += unit.callers
    return [AllowedCaller.parse(caller) for caller in callers]


def archive_titles(settings: Settings) -> set[str]:
    """Return the AE titles of the nodes that reports go to, or that earlier exams come from."""
    urls: list[str | None] = []
    for name in settings.unit_names:
        unit = settings.of_unit(name)
        urls += [*unit.send_to, unit.earlier_exams_from]
    destinations = [Destination.parse(url) for url in urls if url]
    return {destination.node.ae_title for destination in destinations if destination.way is Way.DIMSE}


def listener_tls(settings: Settings) -> ssl.SSLContext | None:
    """Return the ports' TLS context, or None if they are plain. Raises UserError."""
    if not settings.listen_tls:
        if settings.require_client_certificate:  # Carrying on would admit those whom it is meant to keep out.
            raise UserError("require_client_certificate needs listen_tls")
        return None
    if settings.tls_certificate is None:
        raise UserError("listen_tls needs tls_certificate")
    try:
        return server_context(
            settings.tls_certificate,
            settings.tls_key,
            settings.tls_caller_ca or settings.tls_ca,
            require_client_certificate=settings.require_client_certificate,
        )
    except TlsError as error:
        raise UserError(str(error)) from None
