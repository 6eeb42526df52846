"""Send a report to an HL7 v2 receiver over MLLP. Only a positive acknowledgement of that very message delivers it."""

import socket
import ssl
import time
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from dicom_node import Disposition, SendResult, Timeouts
from dicom_node.scu.calling import tls_fault
from dicom_node.scu.outcomes import PROCESSING_FAILURE
from reports import ReportDocument
from reports.hl7 import Receiver, control_id, oru
from rop_worker.config.destinations import Destination
from rop_worker.pipeline.deliver.hl7_answers import outcome_of_answer
from rop_worker.pipeline.mllp import framed, read_blocks

_LONGEST_ANSWER = 2**16
_PDF_TYPES = {"yes": "AP^PDF", "mime": "application^pdf"}


@dataclass(frozen=True)
class Hl7Receiver:
    """An interface engine or health record that takes ORU^R01 messages."""

    destination: Destination
    tls: ssl.SSLContext | None
    timeouts: Timeouts

    def send(self, document: ReportDocument, result_id: str, pdf: bytes, *, follows_final: bool = False) -> SendResult:
        """Send one report. It has a connection to itself, so no answer can be taken for another's."""
        options = self.destination.options
        pdf_type = _PDF_TYPES.get(options.get("pdf", "no"), "")
        names = {name: options.get(name, "") for name in ("application", "facility", "sending_facility", "issuer")}
        receiver = Receiver(**names, unsigned=options.get("unsigned", "p").upper(), pdf_type=pdf_type)
        attachment = pdf if pdf_type else None
        message = oru(document, result_id, receiver, attachment, follows_final=follows_final)
        try:
            connection = self._connect()
        except OSError as error:
            return replace(self._unreached(error), not_taken=True)
        try:
            with connection:
                connection.settimeout(self.timeouts.network + len(message) / 10**6)
                connection.sendall(framed(message))
                return self._await_answer(connection, control_id(document))
        except ssl.SSLError as error:
            return self._unreached(error)
        except OSError:
            return SendResult(Disposition.RETRY, "no acknowledgement came")

    def probe(self) -> SendResult:
        """Connect, and send nothing, since HL7 has no message that asks for nothing."""
        try:
            self._connect().close()
        except OSError as error:
            return self._unreached(error)
        return SendResult(Disposition.DELIVERED, "connected")

    def check(self) -> str:
        """Say what a successful probe has shown."""
        return "accepts a connection; only a report will show whether it acknowledges"

    def _connect(self) -> socket.socket:
        address = urlsplit(self.destination.address)
        connection = socket.create_connection((address.hostname, address.port or 0), self.timeouts.connect)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            return self.tls.wrap_socket(connection, server_hostname=address.hostname)
        return connection

    def _await_answer(self, connection: socket.socket, sent: str) -> SendResult:
        deadline = time.monotonic() + self.timeouts.response

        def receive(size: int) -> bytes:
            left = deadline - time.monotonic()
            if left <= 0:
                return b""
            connection.settimeout(left)
            try:
                return connection.recv(size)
            except TimeoutError:
                return b""

        outcome = SendResult(Disposition.RETRY, "no acknowledgement came")
        for block in read_blocks(receive, _LONGEST_ANSWER):
            answer = outcome_of_answer(block.content, sent)
            if answer:
                return answer
            outcome = SendResult(
                Disposition.RETRY, f"the answer does not acknowledge message {sent}", PROCESSING_FAILURE
            )
        return outcome

    def _unreached(self, error: OSError) -> SendResult:
        if isinstance(error, ssl.SSLError):
            return SendResult(Disposition.RETRY, tls_fault(error))
        return SendResult(Disposition.RETRY, f"cannot connect to {urlsplit(self.destination.address).netloc}")
