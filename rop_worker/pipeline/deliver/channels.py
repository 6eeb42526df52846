"""The ways to a destination, behind one interface."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import uid

from dicom_node import Disposition, SendResult, Timeouts, echo, store
from dicom_node.conformance import STORAGE_COMMITMENT
from dicom_node.scu.calling import NoAssociationError
from dicom_node.scu.commitment import Commitment, request_commitment
from dicom_node.scu.outcomes import DEFAULT_TIMEOUTS, unopened
from dicom_node.scu.sender import accepted_classes
from dicom_node.scu.stow import WebService
from dicom_node.tls import TlsError, client_context
from reports import ReportDocument
from rop_worker.config.destinations import Destination, Way
from rop_worker.config.settings import Settings
from rop_worker.pipeline.deliver.fhir import FhirServer
from rop_worker.pipeline.deliver.folder import probe_folder, store_in_folder
from rop_worker.pipeline.deliver.hl7 import Hl7Receiver
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Parcel:
    name: str  # Made of our own ids: a file's name in a folder, or the result's id in a health record.
    source: Path | bytes
    document: ReportDocument | None = None  # For a health record, whose `source` is the PDF.
    follows_final: bool = False  # That record has, or may have, a signed revision of the result.


@dataclass(frozen=True)
class Channel(ABC):
    destination: Destination

    @abstractmethod
    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """An outcome for each, in order."""

    @abstractmethod
    def probe(self) -> SendResult:
        """RETRY if the destination is away altogether. Nothing is stored."""

    @abstractmethod
    def check(self) -> str:
        """What `rop check` has found to work. Raises UserError."""

    def _require_answer(self) -> None:
        if (outcome := self.probe()).disposition is not Disposition.DELIVERED:
            raise UserError(outcome.detail)


@dataclass(frozen=True)
class DimseChannel(Channel):
    ae_title: str
    tls: ssl.SSLContext | None
    timeouts: Timeouts

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        sources = [parcel.source for parcel in parcels]
        return store(self.destination.node, sources, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls)

    def probe(self) -> SendResult:
        return echo(self.destination.node, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls)

    def request_commitment(
        self,
        transaction_uid: str,
        objects: Iterable[tuple[str, str]],
        on_answer: Callable[[Commitment], None],
        wait_while: Callable[[], bool],
    ) -> SendResult:
        return request_commitment(
            self.destination.node,
            transaction_uid,
            objects,
            on_answer,
            wait_while=wait_while,
            ae_title=self.ae_title,
            timeouts=self.timeouts,
            tls=self.tls,
        )

    def check(self) -> str:
        self._require_answer()
        newer = [] if self.destination.options.get("sr") == "enhanced" else [uid.ComprehensiveSRStorage]
        classes = {
            "pdf": [uid.EncapsulatedPDFStorage],
            "sr": [*newer, uid.EnhancedSRStorage],
            "key": [uid.SecondaryCaptureImageStorage],
            "montage": [uid.SecondaryCaptureImageStorage],
            "rejection": [uid.KeyObjectSelectionDocumentStorage],
        }
        needs = [classes[kind] for kind in self.destination.objects if kind in classes]  # The camera picks the images'.
        needs += [[STORAGE_COMMITMENT]] * self.destination.commits
        if not needs:
            return "answers C-ECHO"
        try:
            offered = [sop_class for choices in needs for sop_class in choices]
            taken = accepted_classes(
                self.destination.node, offered, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls
            )
        except NoAssociationError as error:
            raise UserError(str(error)) from None
        if refused := [choices[-1] for choices in needs if taken.isdisjoint(choices)]:
            raise UserError(f"it does not accept {_names(refused)}")
        return f"answers C-ECHO and accepts {_names(next(filter(taken.__contains__, need)) for need in needs)}"


@dataclass(frozen=True)
class WebChannel(Channel):
    tls: ssl.SSLContext
    timeouts: Timeouts

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        try:
            return self.service().store([parcel.source for parcel in parcels])
        except UserError as error:
            return [SendResult(Disposition.RETRY, str(error), not_taken=True)] * len(parcels)

    def probe(self) -> SendResult:
        try:
            return self.service().probe()
        except UserError as error:
            return SendResult(Disposition.RETRY, str(error))

    def check(self) -> str:
        self._require_answer()
        return "answers an empty STOW-RS request"

    def service(self) -> WebService:
        """Raises UserError if its secret cannot be read."""
        return WebService(self.destination.address, self.tls, self.destination.authorization(), self.timeouts)


class FolderChannel(Channel):
    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        return [store_in_folder(self.destination.folder, parcel.name, parcel.source) for parcel in parcels]

    def probe(self) -> SendResult:
        return probe_folder(self.destination.folder)

    def check(self) -> str:
        self._require_answer()
        return "can be written to"


@dataclass(frozen=True)
class RecordChannel(Channel):
    """To an electronic health record."""

    peer: Hl7Receiver | FhirServer

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        return [self._send(parcel) for parcel in parcels]

    def probe(self) -> SendResult:
        return self.peer.probe()

    def check(self) -> str:
        self._require_answer()
        return self.peer.check()

    def _send(self, parcel: Parcel) -> SendResult:
        assert parcel.document and isinstance(parcel.source, Path)
        if not parcel.document.subject.id and parcel.document.withdrawn:
            return SendResult(Disposition.DELIVERED, "nothing to withdraw: the exam had no patient ID")
        if not parcel.document.subject.id:
            return SendResult(Disposition.REFUSED, "the exam has no patient ID; give it one with rop reassign")
        try:
            pdf = parcel.source.read_bytes()
        except OSError as error:
            return unopened(error)
        if isinstance(self.peer, FhirServer):
            return self.peer.send(parcel.document, parcel.name, pdf)
        return self.peer.send(parcel.document, parcel.name, pdf, follows_final=parcel.follows_final)


def open_channel(destination: Destination, settings: Settings, timeouts: Timeouts = DEFAULT_TIMEOUTS) -> Channel:
    """Calls nobody. Raises UserError if a certificate or secret cannot be read."""
    try:
        tls = _tls(destination, settings) if destination.uses_tls else None
        if destination.way is Way.FOLDER:
            return FolderChannel(destination)
        if destination.way is Way.DIMSE:
            return DimseChannel(destination, settings.ae_title, tls, timeouts)
        if destination.way is Way.HL7:
            return RecordChannel(destination, Hl7Receiver(destination, tls, timeouts))
        destination.authorization()
        tls = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if destination.way is Way.FHIR:
            return RecordChannel(destination, FhirServer(destination, tls, timeouts))
        return WebChannel(destination, tls, timeouts)
    except (TlsError, UserError) as error:
        raise UserError(f"{destination.address}: {error}") from None


def _tls(destination: Destination, settings: Settings) -> ssl.SSLContext:
    own = destination.file("certificate")
    certificate, key = (own, destination.file("key")) if own else (settings.tls_certificate, settings.tls_key)
    own_ca = destination.file("ca")
    may_be_public = destination.way in (Way.WEB, Way.FHIR) and own_ca is None
    context = client_context(certificate, key, own_ca or settings.tls_ca, trust_system=may_be_public)
    if not destination.verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _names(classes: Iterable[uid.UID]) -> str:
    return ", ".join(name.name.removesuffix(" Storage").removesuffix(" Push Model SOP Class") for name in classes)
