"""What the listener does with each request: Storage, a worklist query, or a commitment's result."""

import logging
from collections.abc import Iterator
from typing import Any

import pynetdicom.association
from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.events import Event

from dicom_node.conformance import STORAGE_COMMITMENT
from dicom_node.errors import CannotUnderstandError, DicomError, OutOfResourcesError
from dicom_node.privacy import log_failure
from dicom_node.scp.arrival import Association
from dicom_node.scp.callbacks import notify
from dicom_node.scp.connection import Connection
from dicom_node.scp.worklist import Response, answer_query

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_OUT_OF_RESOURCES = 0xA700
_CANNOT_UNDERSTAND = 0xC000
_PROCESSING_FAILURE = 0x0110
_INVALID_ARGUMENT = 0x0115
_UNRECOGNISED_OPERATION = 0x0211


def bind_services(acceptor: pynetdicom.association.Association, caller: Connection) -> None:
    """Give an association its handlers. pynetdicom answers C-ECHO by itself."""
    acceptor.bind(evt.EVT_C_FIND, _on_query, [caller])
    acceptor.bind(evt.EVT_C_STORE, _on_store, [caller])
    acceptor.bind(evt.EVT_N_EVENT_REPORT, _on_commitment_result, [caller])
    acceptor.bind(evt.EVT_N_ACTION, lambda _: (_UNRECOGNISED_OPERATION, None))  # This node is no archive.


def _on_store(event: Event, caller: Connection) -> Dataset:
    if not caller.incoming:  # The request declared no data set.
        request: Any = event.request
        caller.expect_object(request.AffectedSOPClassUID, request.AffectedSOPInstanceUID, event.context.transfer_syntax)
    try:
        with caller.storing:
            _hand_over(caller)
    except OutOfResourcesError as error:
        return _refusal(caller.association, _OUT_OF_RESOURCES, str(error))
    except (CannotUnderstandError, DicomError) as error:
        return _refusal(caller.association, _CANNOT_UNDERSTAND, str(error))
    except Exception as error:  # noqa: BLE001 - whatever went wrong, the sender must keep the object and retry
        log_failure(log, error)
        return _refusal(caller.association, _OUT_OF_RESOURCES, "the object could not be stored")
    response = Dataset()
    response.Status = _SUCCESS
    return response


def _refusal(association: Association, status: int, cause: str) -> Dataset:
    """Log a refusal, and return the response that tells the caller of it."""
    log.warning("Refused an object from %r at %s: %s", association.calling_ae_title, association.host, cause)
    response = Dataset()
    response.Status = status
    response.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
    return response


def _hand_over(caller: Connection) -> None:
    """Give the application the object that has just arrived, or else tell it of the loss."""
    callbacks = caller.callbacks
    incoming = caller.take_object()
    assert incoming
    with caller.space.reserve(incoming.memory_to_store()):
        try:
            received = incoming.finish()
        except (CannotUnderstandError, OutOfResourcesError, MemoryError) as error:
            notify(callbacks.on_loss, incoming.arrival(), str(error) or "there is not enough memory")
            raise
        callbacks.on_store(received)


def _on_query(event: Event, caller: Connection) -> Iterator[Response]:
    assert caller.callbacks.worklist  # Or else the context would not have been accepted.
    caller.is_querying = True
    return answer_query(event, caller.association, caller.callbacks.worklist)


def _on_commitment_result(event: Event, caller: Connection) -> tuple[int, None]:
    on_commitment = caller.callbacks.on_commitment
    if not on_commitment or event.context.abstract_syntax != STORAGE_COMMITMENT:
        return _PROCESSING_FAILURE, None
    try:
        on_commitment(caller.association, event.event_information)
    except CannotUnderstandError:
        return _INVALID_ARGUMENT, None
    except Exception as error:  # noqa: BLE001 - the PACS is owed an answer
        log_failure(log, error)
        return _PROCESSING_FAILURE, None
    return _SUCCESS, None
