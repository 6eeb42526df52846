"""Ending an exam's quiet period, because no more of its images will come."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from rop_worker.ledger import Action, Exam, Hold, now
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.requests import FOR_HISTORY
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError

MAX_REASON = 200


def finish_exam(session: Session, actor: Actor, exam: Exam, *, lacks_views: bool) -> None:
    """Note that the imager has finished a locked exam. If it lacks views, the actor's reason goes on its report."""
    if not exam.image_count:
        raise UserError("this exam has no images")
    if lacks_views and not actor.reason:
        raise UserError("say why some views are missing or poor, or take them first")
    if len(actor.reason) > MAX_REASON:
        raise UserError(f"shorten the reason to {MAX_REASON} characters")
    exam.finished_at = now()
    exam.why_views_missing = actor.reason if lacks_views else None
    exam_states.contents_changed(exam)
    exam_states.wait_ended(exam)
    # It still waits for the infant's earlier exams to be fetched, since ROP in one of those rules out `routine`.
    session.execute(delete(Hold).where(Hold.exam_id == exam.id, Hold.association != FOR_HISTORY))
    actor.audit(session, Action.FINISHED, "exam", exam)
