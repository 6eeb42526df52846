"""The ledger: the one record of what arrived, what is due and what was delivered."""

from rop_worker.ledger.database import Ledger, LedgerNotSetUp, open_ledger
from rop_worker.ledger.leases import LEASE, Lease, LeaseLost, is_free, leased
from rop_worker.ledger.queries import find_exam
from rop_worker.ledger.tables import (
    Action,
    AuditEntry,
    Correction,
    Delivery,
    DeliveryState,
    Exam,
    ExamState,
    Hold,
    Image,
    Loss,
    Outbox,
    Precedence,
    Revision,
    now,
)

__all__ = [
    "LEASE",
    "Action",
    "AuditEntry",
    "Correction",
    "Delivery",
    "DeliveryState",
    "Exam",
    "ExamState",
    "Hold",
    "Image",
    "Lease",
    "LeaseLost",
    "Ledger",
    "LedgerNotSetUp",
    "Loss",
    "Outbox",
    "Precedence",
    "Revision",
    "find_exam",
    "is_free",
    "leased",
    "now",
    "open_ledger",
]
