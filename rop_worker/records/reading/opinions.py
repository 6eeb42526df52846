"""Asking a colleague for an opinion on an exam. The request ends when the colleague signs."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_worker.config.web import Role
from rop_worker.ledger import Account, Action, Exam, OpinionRequest
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError

MAX_QUESTION = 500


def colleagues_of(session: Session, asker: Account, unit: str) -> list[Account]:
    """Return the other accounts that may sign in this unit, by name."""
    others = session.scalars(select(Account).where(Account.name != asker.name).order_by(Account.full_name))
    return [account for account in others if account.has(Role.READER, unit=unit)]


def requests_on(session: Session, exam_id: str) -> list[OpinionRequest]:
    """Return the requests that nobody has answered, oldest first."""
    requests = select(OpinionRequest).filter_by(exam_id=exam_id).order_by(OpinionRequest.asked_at)
    return list(session.scalars(requests))


def ask_for_opinion(session: Session, asker: Account, exam: Exam, colleague: str, question: str) -> None:
    """Put a locked exam on a colleague's worklist. Asking again replaces the question. Raises UserError."""
    if not exam.image_count:
        raise UserError("this exam has no images for a colleague to read")
    if colleague not in [account.name for account in colleagues_of(session, asker, exam.unit)]:
        raise UserError("choose another reader of this exam's unit")
    if len(question) > MAX_QUESTION:
        raise UserError(f"shorten the question to {MAX_QUESTION} characters")
    session.merge(OpinionRequest(exam_id=exam.id, account_name=colleague, asked_by=asker.full_name, question=question))
    Actor(asker.name).audit(session, Action.ASKED, f"opinion of {colleague}", exam)


def cancel_request(session: Session, actor: Actor, exam: Exam, colleague: str) -> None:
    """Take a locked exam off a colleague's worklist, if it is on it."""
    request = session.get(OpinionRequest, (exam.id, colleague))
    if request:
        session.delete(request)
        actor.audit(session, Action.ASKED, f"no opinion of {colleague} after all", exam)
