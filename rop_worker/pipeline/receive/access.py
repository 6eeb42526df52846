"""The listener's TLS, from the settings."""

import ssl

from dicom_node.tls import TlsError, server_context
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError


def listener_tls(settings: Settings) -> ssl.SSLContext | None:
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
            settings.tls_ca,
            require_client_certificate=settings.require_client_certificate,
        )
    except TlsError as error:
        raise UserError(str(error)) from None
