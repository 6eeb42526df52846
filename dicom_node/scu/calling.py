"""Open an association with another node, or say why there is none."""

import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

from dicom_node.addresses import Destination
from dicom_node.scu.outcomes import Outcome, Result, Timeouts, outcome_of
from dicom_node.transport import application_entity, hang_up, tune

LOST = Outcome(Result.RETRY, "the destination stopped answering")


class NoAssociationError(Exception):
    pass


@contextmanager
def associate(
    destination: Destination,
    contexts: list[PresentationContext],
    ae_title: str,
    timeouts: Timeouts,
    tls: ssl.SSLContext | None,
    handlers: Sequence[tuple[Any, Callable[[Event], Any]]] = (),
) -> Iterator[Association]:
    entity = application_entity(ae_title)
    entity.connection_timeout = timeouts.connect
    entity.acse_timeout = timeouts.association
    entity.dimse_timeout = timeouts.response
    entity.network_timeout = timeouts.network
    connected = False
    handshake: Any = tls and _Handshake(tls)

    def on_connect(event: Event) -> None:
        nonlocal connected
        connected = True
        tune(event.assoc, timeouts.network)

    try:
        association = entity.associate(
            destination.host,
            destination.port,
            contexts=contexts,
            ae_title=destination.ae_title,
            tls_args=(handshake, destination.host) if handshake else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connect), *handlers],
        )
    except OSError as error:
        raise NoAssociationError(f"cannot reach {destination.host}: {error.strerror}") from None
    try:
        answer = association.acceptor.primitive
        if not connected:
            fault = handshake and handshake.fault
            raise NoAssociationError(fault or f"cannot connect to {destination.host}:{destination.port}")
        if association.is_rejected and answer:
            raise NoAssociationError(f"the association was rejected: {_rejection(answer)}")
        if not (association.accepted_contexts or association.rejected_contexts):
            # Under TLS 1.3, a client learns only after the handshake that its certificate was not good enough.
            hint = "; it may need a client certificate that it trusts" if tls else ""
            raise NoAssociationError(f"the destination did not answer the association request{hint}")
        yield association
        association.release()
    finally:
        hang_up(association)


def answered(response: Dataset) -> Outcome:
    """The response's ErrorComment is left out: a destination may quote the patient's details in it."""
    status = response.get("Status")
    return LOST if status is None else outcome_of(status)


def tls_fault(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the destination's certificate is not trusted: {error.verify_message}"
    return f"TLS failed: {(error.reason or 'no reason given').replace('_', ' ').lower()}"


class _Handshake:
    """Stands in for a TLS context, to keep the cause of a failed handshake. pynetdicom only logs it."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self.fault: str | None = None

    def wrap_socket(self, plain: socket.socket, **options: Any) -> ssl.SSLSocket:
        secure = self._context.wrap_socket(plain, do_handshake_on_connect=False, **options)

        def connect(address: Any) -> None:
            del secure.connect
            secure.connect(address)
            try:
                secure.do_handshake()
            except OSError as error:
                mute = "the destination did not answer the TLS handshake"
                self.fault = tls_fault(error) if isinstance(error, ssl.SSLError) else mute
                raise

        secure.connect = connect  # type: ignore[method-assign, assignment]
        return secure


def _rejection(answer: A_ASSOCIATE) -> str:
    try:
        return answer.reason_str
    except (KeyError, ValueError):
        return "No reason given"
