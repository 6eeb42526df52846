"""The ways to a destination, behind one interface."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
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
from rop_worker.pipeline.deliver.fhir.server import FhirServer
from rop_worker.pipeline.deliver.folder import probe_folder, store_in_folder
from rop_worker.pipeline.deliver.hl7 import Hl7Receiver
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Parcel:
    """One object or message, ready to be sent."""

    name: str  # Made of our own ids: a file's name in a folder, or the result's id in a health record.
    source: Path | bytes
    document: ReportDocument | None = None  # For a health record, whose `source` is the PDF.
    follows_final: bool = False  # That record has, or may have, a signed revision of the result.


@dataclass(frozen=True)
class Channel(ABC):
    """The way to one destination."""

    destination: Destination

    @abstractmethod
    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """Send the parcels, and return an outcome for each, in order."""

    @abstractmethod
    def probe(self) -> SendResult:
        """Return RETRY if the destination is away altogether. Nothing is stored."""

    @abstractmethod
    def check(self) -> str:
        """Say what has been found to work, for `rop check`. Raises UserError."""

    def _require_answer(self) -> None:
        outcome = self.probe()
        if outcome.disposition is not Disposition.DELIVERED:
            raise UserError(outcome.detail)


@dataclass(frozen=True)
class DimseChannel(Channel):
    """The way to a PACS that speaks DIMSE."""

    ae_title: str
    tls: ssl.SSLContext | None
    timeouts: Timeouts

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """Send the parcels by C-STORE, over one association."""
        sources = [parcel.source for parcel in parcels]
        return store(self.destination.node, sources, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls)

    def probe(self) -> SendResult:
        """Send C-ECHO."""
        return echo(self.destination.node, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls)

    def request_commitment(
        self,
        transaction_uid: str,
        objects: Iterable[tuple[str, str]],
        on_answer: Callable[[Commitment], None],
        wait_while: Callable[[], bool],
    ) -> SendResult:
        """Ask the PACS to commit objects, each given by its SOP class and instance UID."""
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
        """Send C-ECHO, and propose the SOP classes that the destination's reports need."""
        self._require_answer()
        needs = self._needed_classes()
        if not needs:
            return "answers C-ECHO"
        proposed = list(chain.from_iterable(needs))
        try:
            accepted = accepted_classes(
                self.destination.node, proposed, ae_title=self.ae_title, timeouts=self.timeouts, tls=self.tls
            )
        except NoAssociationError as error:
            raise UserError(str(error)) from None
        chosen = []
        refused = []
        for choices in needs:
            usable = [sop_class for sop_class in choices if sop_class in accepted]
            if usable:
                chosen.append(usable[0])
            else:
                refused.append(choices[-1])
        if refused:
            raise UserError(f"it does not accept {_names(refused)}")
        return f"answers C-ECHO and accepts {_names(chosen)}"

    def _needed_classes(self) -> list[list[uid.UID]]:
        """Return, for each thing that it is sent, the SOP classes that would do, the best first.

        The images are left out, since the camera picks their class.
        """
        sr_classes = [uid.ComprehensiveSRStorage, uid.EnhancedSRStorage]
        if self.destination.options.get("sr") == "enhanced":
            sr_classes = [uid.EnhancedSRStorage]
        classes = {
            "pdf": [uid.EncapsulatedPDFStorage],
            "sr": sr_classes,
            "key": [uid.SecondaryCaptureImageStorage],
            "montage": [uid.SecondaryCaptureImageStorage],
            "rejection": [uid.KeyObjectSelectionDocumentStorage],
        }
        needs = [classes[kind] for kind in self.destination.objects if kind in classes]
        if self.destination.commits:
            needs.append([STORAGE_COMMITMENT])
        return needs


@dataclass(frozen=True)
class WebChannel(Channel):
    """The way to a PACS that speaks DICOMweb."""

    tls: ssl.SSLContext
    timeouts: Timeouts

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """Send the parcels by STOW-RS."""
        try:
            return self.service().store([parcel.source for parcel in parcels])
        except UserError as error:
            return [SendResult(Disposition.RETRY, str(error), not_taken=True)] * len(parcels)

    def probe(self) -> SendResult:
        """Send an empty STOW-RS request."""
        try:
            return self.service().probe()
        except UserError as error:
            return SendResult(Disposition.RETRY, str(error))

    def check(self) -> str:
        """Require an answer to an empty STOW-RS request."""
        self._require_answer()
        return "answers an empty STOW-RS request"

    def service(self) -> WebService:
        """Return the service with its secret, which is read afresh. Raises UserError if that fails."""
        return WebService(self.destination.address, self.tls, self.destination.authorization(), self.timeouts)


class FolderChannel(Channel):
    """The way to a folder that another program watches."""

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """Write each parcel as a file."""
        return [store_in_folder(self.destination.folder, parcel.name, parcel.source) for parcel in parcels]

    def probe(self) -> SendResult:
        """See whether the folder can be written to."""
        return probe_folder(self.destination.folder)

    def check(self) -> str:
        """Require a folder that can be written to."""
        self._require_answer()
        return "can be written to"


@dataclass(frozen=True)
class RecordChannel(Channel):
    """The way to an electronic health record, by HL7 v2 or FHIR."""

    peer: Hl7Receiver | FhirServer

    def store(self, parcels: Sequence[Parcel]) -> list[SendResult]:
        """Send each report. One without a patient ID is refused, since it belongs on no chart."""
        return [self._send(parcel) for parcel in parcels]

    def probe(self) -> SendResult:
        """Reach the health record without writing to it."""
        return self.peer.probe()

    def check(self) -> str:
        """Require an answer, and say what the health record offers."""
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
    """Return a destination's channel, without calling it. Raises UserError for an unreadable certificate or secret."""
    try:
        tls = _tls(destination, settings) if destination.uses_tls else None
        if destination.way is Way.FOLDER:
            return FolderChannel(destination)
        if destination.way is Way.DIMSE:
            return DimseChannel(destination, settings.ae_title, tls, timeouts)
        if destination.way is Way.HL7:
            return RecordChannel(destination, Hl7Receiver(destination, tls, timeouts))
        destination.authorization()  # A secret that cannot be read is to be found at the start.
        tls = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if destination.way is Way.FHIR:
            return RecordChannel(destination, FhirServer(destination, tls, timeouts))
        return WebChannel(destination, tls, timeouts)
    except (TlsError, UserError) as error:
        raise UserError(f"{destination.address}: {error}") from None


def _tls(destination: Destination, settings: Settings) -> ssl.SSLContext:
    certificate = destination.file("certificate")
    if certificate:
        key = destination.file("key")
    else:
        certificate = settings.tls_certificate
        key = settings.tls_key
    own_ca = destination.file("ca")
    may_be_public = destination.way in (Way.WEB, Way.FHIR) and own_ca is None
    context = client_context(certificate, key, own_ca or settings.tls_ca, trust_system=may_be_public)
    if not destination.verifies:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _names(classes: Iterable[uid.UID]) -> str:
    return ", ".join(name.name.removesuffix(" Storage").removesuffix(" Push Model SOP Class") for name in classes)
