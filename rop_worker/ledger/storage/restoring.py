"""What keeps a restored ledger from undoing the things that happened after its backup."""

from dataclasses import dataclass

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_worker.ledger.accounts import Account, Token
from rop_worker.ledger.tables import Action, AuditEntry, Delivery, Exam, Restore, Revision, now
from rop_worker.ledger.work.outboxes import is_signed
from rop_worker.ledger.work.queries import has_signatures

HELD_BACK = "held back after a restore, since a signed report may have gone out after the backup"


@dataclass(frozen=True)
class Precautions:
    """What was done to a ledger as it was restored."""

    held_back: list[str]  # The ids of the exams whose reports are not sent.
    still_going: list[str]  # Those whose waiting reports are sent, since nobody signs here.
    tokens_ended: list[str]  # The accounts that had bearer tokens.
    accounts: list[str]


def take_precautions(session: Session, *, has_reading_room: bool) -> Precautions:
    """End every session and token, and hold back the waiting reports that a later signed one may have replaced."""
    accounts = list(session.scalars(select(Account.name).order_by(Account.name)))
    with_tokens = select(Token.account_name).where(~Token.is_session).distinct().order_by(Token.account_name)
    tokens_ended = list(session.scalars(with_tokens))
    session.execute(delete(Token))
    if has_reading_room or accounts or has_signatures(session):
        session.add(Restore(at=now()))
        session.add(AuditEntry(action=Action.RESTORED, peer="rop restore", what="ledger"))
    held_back = []
    still_going = []
    is_waiting = Delivery.undelivered() & Delivery.image_id.is_(None)
    # Any of these may have gone out after the backup, and may be withdrawn before it is sent again.
    session.execute(update(Delivery).where(is_waiting).values(possible_stores=Delivery.possible_stores + 1))
    waiting = select(Delivery.revision_id).where(is_waiting)
    for revision in session.scalars(select(Revision).where(Revision.id.in_(waiting)).order_by(Revision.id)).all():
        if hold_back_if_outdated(session, revision.exam, revision):
            held_back.append(revision.exam_id)
        elif _could_reassure(revision):
            still_going.append(revision.exam_id)
    return Precautions(held_back, still_going, tokens_ended, accounts)


def hold_back_if_outdated(session: Session, exam: Exam, revision: Revision) -> bool:
    """Stop a report of an exam from before a restore, which could replace a signed one that the ledger has lost.

    The report that a reader signs after the restore goes out.
    """
    if not _could_reassure(revision):
        return False
    last_news = exam.last_received_at
    if is_signed(revision):
        last_news = max(last_news, *(reading.signed_at for reading in exam.readings))
    if session.scalar(select(Restore.id).where(Restore.at > last_news).limit(1)) is None:
        return False
    waiting = [delivery for delivery in revision.deliveries if delivery.is_undelivered and not delivery.image_id]
    for delivery in waiting:
        delivery.possible_stores += 1  # One that is issued after the restore may have gone out before it, too.
        session.add(delivery.drop(HELD_BACK))
    return bool(waiting)


def _could_reassure(revision: Revision) -> bool:
    return not (revision.withdrawn or revision.historical or revision.priority is Priority.URGENT)
