"""The port of the patient feed: ADT messages over MLLP, each acknowledged once the ledger has it."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sqlalchemy.exc import SQLAlchemyError

from dicom_node import ListenError
from dicom_node.scp.admission import Server, binding
from dicom_node.tls import describe_failure
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Action, AuditEntry, Ledger
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.mllp import Block, framed, read_blocks
from rop_worker.pipeline.receive.access import allowed_callers, listener_tls
from rop_worker.pipeline.receive.adt import Fault, Message, Rejected
from rop_worker.records.feed.apply import FeedResult, apply_event
from rop_worker.records.units import Units
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 2**20


class _Server(Server):
    def begins_properly(self, connection: socket.socket, host: str, deadline: float) -> bool:
        """Whether any TLS handshake succeeds. An interface engine connects long before it has a message."""
        try:
            if isinstance(connection, ssl.SSLSocket):
                connection.settimeout(deadline - time.monotonic())
                connection.do_handshake()
            connection.settimeout(None)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        except ssl.SSLError as error:
            self.warn(f"Dropped an HL7 connection from {host}: the TLS handshake failed: {describe_failure(error)}")
            return False
        except OSError:
            return False
        return True


class PatientFeed:
    """The port for ADT messages.

    The DICOM listener's rules say who may call, with the sending application (MSH-3) as the AE title.
    """

    def __init__(self, settings: Settings, ledger: Ledger, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._metrics = metrics
        self._allowed = allowed_callers(settings)
        self._units = Units(settings)

    @contextmanager
    def listening(self, port: int) -> Iterator[None]:
        """Take messages for the length of the block. Raises UserError."""
        try:
            with binding("HL7", self._settings.host, port, self._allowed) as address:
                server = _Server(address, port, listener_tls(self._settings), self._serve_connection)
        except ListenError as error:
            raise UserError(f"{error}; see host, hl7_port and allowed_callers") from None
        threading.Thread(target=server.serve_forever, args=(0.1,), name="hl7-listener", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
            server.drop_waiting()  # A message that is left unanswered is sent again.

    def _serve_connection(
        self, server: Server, connection: socket.socket, host: str, _port: int, _deadline: float
    ) -> None:
        if self._allowed and not any(replace(rule, ae_title=None).admits("", host) for rule in self._allowed):
            self._metrics.adt_messages.labels("rejected").inc()
            server.warn(f"Dropped an HL7 connection from {host}: not an allowed caller")
            return
        with suppress(OSError):
            for block in read_blocks(connection.recv, LARGEST_MESSAGE):
                message = Message(block.content)
                try:
                    outcome = self._take(message, block, host).value
                    answer = message.acknowledgement()
                except Rejected as rejected:
                    outcome = "rejected"
                    answer = message.acknowledgement(rejected)
                    server.warn(f"Rejected an HL7 message from {message.application[:20]!r} at {host}: {rejected}")
                self._metrics.adt_messages.labels(outcome).inc()
                connection.sendall(framed(answer))

    def _take(self, message: Message, block: Block, host: str) -> FeedResult:
        """Enter a message, and return what came of it. Raises Rejected."""
        if self._allowed and not any(rule.admits(message.application, host) for rule in self._allowed):
            raise Rejected(Fault.NOT_TAKEN, "the sending application (MSH-3) is not an allowed caller")
        sender = f"{message.application[:64]}@{host}"
        try:
            try:
                return self._apply(message, block, sender)
            except Rejected as rejected:
                with self._ledger.write() as session:
                    why = str(rejected)
                    session.add(AuditEntry(action=Action.DECLINED, peer=sender, what="HL7 message", detail=why))
                raise
        except SQLAlchemyError as error:
            raise Rejected(Fault.NOT_TAKEN, f"cannot write to the ledger ({describe(error)}); send it again") from None

    def _apply(self, message: Message, block: Block, sender: str) -> FeedResult:
        if not block.is_whole:
            raise Rejected(Fault.DATA, f"the message is larger than the limit of {LARGEST_MESSAGE // 2**20} MiB")
        unit = self._units.of_sender(sender)
        events = message.events(self._settings.of_unit(unit).time_zone)
        actor = Actor(sender, f"ADT {message.trigger}")
        try:
            with self._ledger.write(lock=RECORDS) as session:
                outcomes = [apply_event(session, self._settings, actor, unit, event) for event in events]
        except UserError as error:
            raise Rejected(Fault.CONFLICT, str(error)) from None
        return min(outcomes, key=list(FeedResult).index, default=FeedResult.IGNORED)
