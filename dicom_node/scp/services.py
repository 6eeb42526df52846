"""What the listener does with each request: Verification, Storage, and the result of a Storage Commitment."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, uid
from pynetdicom.dsutils import decode

from dicom_node.conformance import ACCEPTED_CLASSES, ACCEPTED_SYNTAXES, STORAGE_COMMITMENT, VERIFICATION
from dicom_node.errors import CannotUnderstandError, DicomError, OutOfResourcesError, ProtocolError
from dicom_node.privacy import log_failure
from dicom_node.scp.admission import Association, Caller
from dicom_node.scp.arrival import FAVOURED, IN_HAND_BYTES, Budget
from dicom_node.scp.arrival import Arrival as Buffer
from dicom_node.scp.messages import C_CANCEL, C_ECHO, C_STORE, N_EVENT_REPORT, Request
from dicom_node.scp.negotiation import Context

log = logging.getLogger(__name__)

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_PROCESSING_FAILURE, _INVALID_ARGUMENT = 0x0110, 0x0115
_MOST_INFLATION = 1032  # Of deflate.
LARGEST_MESSAGE = 2**20  # Other than an object. A commitment result for 2,000 images is a quarter of this.
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


@dataclass(frozen=True)
class Received:
    """One object. The UIDs are the sender's claims: never build a path from one."""

    association: Association
    sop_class_uid: str
    sop_instance_uid: str
    transfer_syntax_uid: str
    data: bytes = field(repr=False)
    """A complete DICOM file: preamble and file meta, then the data set exactly as it arrived."""


@dataclass(frozen=True)
class Arrival:
    """An object that has begun to arrive. The UIDs are the sender's claims, and are empty if it gave none."""

    association: Association
    sop_class_uid: str
    sop_instance_uid: str
    start: bytes = field(repr=False)
    """The beginning of the object as a DICOM file, cut anywhere: at most 256 KiB."""


class Services:
    """`Listener` describes the arguments."""

    def __init__(
        self,
        on_store: Callable[[Received], None],
        on_decline: Callable[[Association], None],
        on_commitment: Callable[[Association, Dataset], None] | None,
        scratch_folder: Path | None,
        max_object_bytes: int,
    ) -> None:
        self._on_store, self._on_decline, self._on_commitment = on_store, on_decline, on_commitment
        self._scratch_folder, self._max_object_bytes = scratch_folder, max_object_bytes
        self._memory, self._favours = Budget(IN_HAND_BYTES), threading.Semaphore(FAVOURED)
        self.syntaxes: dict[str, Collection[str]] = dict.fromkeys((*ACCEPTED_CLASSES, VERIFICATION), ACCEPTED_SYNTAXES)
        """Those taken, by SOP class."""
        if on_commitment:
            self.syntaxes[STORAGE_COMMITMENT] = _PLAIN_SYNTAXES

    def serve(self, caller: Caller, contexts: dict[int, Context]) -> None:
        """Answer requests until an OSError ends the association."""
        link = caller.link
        while True:
            request = Request.read(link)
            if not (context := contexts.get(request.context_id)):
                raise ProtocolError("it used a presentation context that was not accepted")
            if request.operation == C_STORE:
                request.answer(link, *self._store(caller, request, context.syntax))
                continue
            content = request.read_data_set(link, LARGEST_MESSAGE)
            if request.operation == C_ECHO:
                request.answer(link, _SUCCESS)
            elif request.operation == N_EVENT_REPORT:
                request.answer(link, self._committed(caller.association, context, content))
            elif request.operation != C_CANCEL:
                raise ProtocolError("it asked for an operation that this node does not provide")

    def _store(self, caller: Caller, request: Request, syntax: str) -> tuple[int, str]:
        association = caller.association
        arrival = Buffer(request.file_start(syntax), self._max_object_bytes, self._scratch_folder, self._favours)
        with closing(arrival):
            try:
                if request.has_data_set:
                    caller.link.read_data_set(request.context_id, arrival.write)
            except OSError:
                log.warning("An object from %r at %s was cut short", association.calling_ae_title, association.host)
                raise
            caller.busy = True
            try:
                self._hand_over(association, request, syntax, arrival)
            except OutOfResourcesError as error:
                status, cause = _OUT_OF_RESOURCES, str(error)
            except (CannotUnderstandError, DicomError) as error:
                status, cause = _CANNOT_UNDERSTAND, str(error)
            except Exception as error:  # noqa: BLE001 - whatever went wrong, the sender must keep the object and retry
                log_failure(log, error)
                status, cause = _OUT_OF_RESOURCES, "the object could not be stored"
            else:
                return _SUCCESS, ""
            finally:
                caller.link.heard_at, caller.busy = time.monotonic(), False
        log.warning("Refused an object from %r at %s: %s", association.calling_ae_title, association.host, cause)
        return status, cause

    def _hand_over(self, association: Association, request: Request, syntax: str, arrival: Buffer) -> None:
        if arrival.size > self._max_object_bytes:
            self._on_decline(association)
            limit = f"{self._max_object_bytes / 2**20:g} MiB"
            raise CannotUnderstandError(f"the object is larger than the limit of {limit}")
        with self._memory.take(arrival.size * (_MOST_INFLATION if syntax == uid.DeflatedExplicitVRLittleEndian else 1)):
            try:
                data = arrival.content()
            except OSError as error:
                self._on_decline(association)
                raise OutOfResourcesError(f"cannot write a temporary file: {error.strerror}") from None
            finally:
                arrival.close()
            self._on_store(Received(association, request.sop_class_uid, request.sop_instance_uid, syntax, data))

    def _committed(self, association: Association, context: Context, content: BytesIO) -> int:
        if not self._on_commitment or context.sop_class != STORAGE_COMMITMENT:
            return _PROCESSING_FAILURE
        syntax = uid.UID(context.syntax)
        try:
            self._on_commitment(association, decode(content, syntax.is_implicit_VR, syntax.is_little_endian))
        except CannotUnderstandError:
            return _INVALID_ARGUMENT
        except Exception as error:  # noqa: BLE001 - the PACS is owed an answer
            log_failure(log, error)
            return _PROCESSING_FAILURE
        return _SUCCESS
