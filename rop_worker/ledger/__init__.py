"""The ledger: the one record of what arrived, what is due and what was delivered."""

from rop_worker.ledger.accounts import Account, Draft, OpinionRequest, SignInTries, Token
from rop_worker.ledger.counted import CountedCase, CountedExam, CountedImages, DamagedRecord
from rop_worker.ledger.database import RECORDS, Ledger, LedgerNotSetUp, open_ledger
from rop_worker.ledger.facts import StoredFact
from rop_worker.ledger.feed import AuthorityName, ListedNewborn
from rop_worker.ledger.orders import CancelledOrder, OrderedInfant
from rop_worker.ledger.tables import (
    Action,
    AuditEntry,
    Correction,
    Delivery,
    DeliveryState,
    DoubtedExam,
    Exam,
    ExamState,
    Hold,
    Image,
    Infant,
    Loss,
    OtherId,
    Outbox,
    Precedence,
    Revision,
    SignedReading,
    now,
)
from rop_worker.ledger.watching import HandledFile, UnplacedFile, WatchedFolder
from rop_worker.ledger.work.leases import LEASE, Lease, LeaseLost, is_free, leased
from rop_worker.ledger.work.queries import find_exam, locked_exam

__all__ = [
    "LEASE",
    "RECORDS",
    "Account",
    "Action",
    "AuditEntry",
    "AuthorityName",
    "CancelledOrder",
    "Correction",
    "CountedCase",
    "CountedExam",
    "CountedImages",
    "DamagedRecord",
    "Delivery",
    "DeliveryState",
    "DoubtedExam",
    "Draft",
    "Exam",
    "ExamState",
    "HandledFile",
    "Hold",
    "Image",
    "Infant",
    "Lease",
    "LeaseLost",
    "Ledger",
    "LedgerNotSetUp",
    "ListedNewborn",
    "Loss",
    "OpinionRequest",
    "OrderedInfant",
    "OtherId",
    "Outbox",
    "Precedence",
    "Revision",
    "SignInTries",
    "SignedReading",
    "StoredFact",
    "Token",
    "UnplacedFile",
    "WatchedFolder",
    "find_exam",
    "is_free",
    "leased",
    "locked_exam",
    "now",
    "open_ledger",
]
