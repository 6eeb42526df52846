"""Query an archive by C-FIND, and retrieve from it by C-GET or C-MOVE, in the Study Root model."""

import ssl
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from dicom_node.addresses import DicomNode
from dicom_node.conformance import (
    DECODERS,
    DOCUMENT_CLASSES,
    FIND,
    GET,
    MOVE,
    STILL_CLASSES,
    VIDEO_CLASSES,
    VIDEO_SYNTAXES,
)
from dicom_node.errors import ArchiveError
from dicom_node.scu.calling import LOST, NoAssociationError, associate
from dicom_node.scu.outcomes import SUCCESS, Timeouts, describe_dimse_status
from dicom_node.scu.query import Archive, OnObject, Retrieval, TruncatedError

_SUB_OPERATIONS = [f"NumberOf{each}Suboperations" for each in ("Remaining", "Completed", "Failed", "Warning")]
_PLAIN: list[str | uid.UID] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_MOST_CONTEXTS = 128

# Statuses of the Query/Retrieve service class.
_PENDING = (0xFF00, 0xFF01)
_SOME_FAILED = 0xB000
_UNKNOWN_DESTINATION = 0xA801
_CANCELLED = 0xFE00
_OUT_OF_RESOURCES = 0xA700


@dataclass(frozen=True)
class DimseArchive(Archive):
    """An archive that speaks DIMSE.

    If `moves` is set, or it does not offer C-GET, objects go by C-MOVE to the listener that it knows as `ae_title`.
    """

    node: DicomNode
    ae_title: str
    tls: ssl.SSLContext | None
    timeouts: Timeouts
    moves: bool = False

    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        """Ask for objects by C-GET or C-MOVE, and return the number of sub-operations that the archive reports."""

        def on_store(event: Event) -> int:
            is_kept = on_object(event.encoded_dataset())
            return SUCCESS if is_kept else _OUT_OF_RESOURCES

        contexts = [build_context(MOVE, _PLAIN)]
        if not self.moves:
            contexts += [build_context(GET, _PLAIN), *_storage_contexts(retrieval.sop_classes)]
        with self._associate(contexts[:_MOST_CONTEXTS], [(evt.EVT_C_STORE, on_store)]) as association:
            offered = {context.abstract_syntax for context in association.accepted_contexts}
            if GET in offered:
                answers = association.send_c_get(_retrieval_identifier(retrieval), GET)
            elif MOVE in offered:
                answers = association.send_c_move(_retrieval_identifier(retrieval), self.ae_title, MOVE)
            else:
                services = "C-MOVE" if self.moves else "C-MOVE or C-GET"
                raise ArchiveError(f"it does not offer {services} in the Study Root model")
            responses = [response for response, _ in answers]
            status = _status(responses[-1])
        if status == _UNKNOWN_DESTINATION:
            raise ArchiveError(f"it cannot reach {self.ae_title}: start the service, and register it with the PACS")
        if status not in (SUCCESS, _SOME_FAILED):
            fault = f"it answered {describe_dimse_status(status, QR_MOVE_SERVICE_CLASS_STATUS)}"
            if GET not in offered:
                fault += f"; it must be able to call the running service as {self.ae_title}"
            raise ArchiveError(fault)
        return max(map(_sub_operations, responses))

    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        with self._associate([build_context(FIND, _PLAIN)]) as association:
            if not association.accepted_contexts:
                raise ArchiveError("it does not offer C-FIND in the Study Root model")
            has_listed = False
            try:
                for response, match in association.send_c_find(_identifier(level, keys), FIND):
                    status = _status(response)
                    if status in _PENDING:
                        has_listed = True
                        yield match or Dataset()
            except GeneratorExit:  # Unlike a C-CANCEL, this cannot be ignored.
                association.abort()
                raise
        if status == _CANCELLED or (status == _OUT_OF_RESOURCES and has_listed):  # We never cancel.
            self._announces_truncation.add(level)
            raise TruncatedError
        if status:
            raise ArchiveError(
                f"it answered a query with {describe_dimse_status(status, QR_FIND_SERVICE_CLASS_STATUS)}"
            )

    @contextmanager
    def _associate(
        self, contexts: list[PresentationContext], handlers: Sequence[tuple[Any, Callable[[Event], Any]]] = ()
    ) -> Iterator[Association]:
        try:
            with associate(self.node, contexts, self.ae_title, self.timeouts, self.tls, handlers) as association:
                yield association
        except NoAssociationError as error:
            raise ArchiveError(str(error)) from None
        except RuntimeError:  # The association ended before the request.
            raise ArchiveError(LOST.detail) from None
        except ValueError:
            raise ArchiveError("an ID or UID cannot be put in a request") from None


def _sub_operations(response: Dataset) -> int:
    return sum(response.get(keyword) or 0 for keyword in _SUB_OPERATIONS)


def _retrieval_identifier(retrieval: Retrieval) -> Dataset:
    level = "STUDY"
    keys = {"StudyInstanceUID": retrieval.study_uid}
    if retrieval.series_uid:
        level = "SERIES"
        keys["SeriesInstanceUID"] = retrieval.series_uid
    if retrieval.instances:
        level = "IMAGE"
        keys["SOPInstanceUID"] = "\\".join(retrieval.instances)
    return _identifier(level, keys)


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _storage_contexts(listed: Collection[str]) -> list[PresentationContext]:
    """Return the presentation contexts in which a C-GET's objects may come.

    There is one for each listed class and syntax, so that the archive need not transcode. The rarest come last.
    An object that was not listed may be of any usual class, so each of the others gets one context too.
    """
    are_all_known = bool(listed) and "" not in listed
    classes = sorted(listed) if are_all_known else STILL_CLASSES
    readable = list(dict.fromkeys([*_PLAIN, uid.RLELossless, *DECODERS]))
    usual = (*STILL_CLASSES, *VIDEO_CLASSES, *DOCUMENT_CLASSES, uid.RawDataStorage)
    contexts = [build_context(each, [*readable, *VIDEO_SYNTAXES]) for each in usual if each not in classes]
    for sop_class in VIDEO_CLASSES:
        if sop_class in classes:
            contexts += [build_context(sop_class, syntax) for syntax in VIDEO_SYNTAXES]
    for syntax in readable:
        contexts += [build_context(each, syntax) for each in classes]
    for context in contexts:
        context.scu_role = False
        context.scp_role = True
    return contexts


def _status(response: Dataset) -> int:
    if "Status" not in response:
        raise NoAssociationError(LOST.detail)
    return int(response.Status)
