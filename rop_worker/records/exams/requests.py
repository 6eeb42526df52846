"""What has been asked of a PACS, as the listener sees it: images that are pulled, and a new infant's earlier exams."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Hold, Image, Loss, Precedence, now
from rop_worker.ledger.hospital import HistoryRequest, RequestedImage
from rop_worker.ledger.work import exam_states
from rop_worker.records.infants import exams_of

FOR_HISTORY = "earlier exams"  # In place of the association that holds an exam open.
_LONGEST_WAIT = timedelta(minutes=10)
_NOT_FETCHED = "the PACS lists it, and it has not been fetched"
_REST_NOT_FETCHED = "the PACS may have images that it does not list, and they have not been fetched"
# Prefixes for the names that stand in a UID's place, in `rest_of` and `note_arrival`.
_REST = "rest of "
_ARRIVED = "arrived "

# What every image needs is built once, since building a statement takes longer than running it.
_REQUEST = select(RequestedImage.sop_instance_uid).where(
    (RequestedImage.sop_instance_uid == bindparam("uid")) | (RequestedImage.sop_instance_uid == bindparam("rest"))
)


def rest_of(study_uid: str) -> str:
    """Return the name that stands for all of a study's objects that the PACS does not list, in a request or a loss."""
    return _REST + study_uid


def take_request(session: Session, sop_instance_uid: str, study_uid: str) -> RequestedImage | None:
    """Return the request that an object answers, or None if it came unasked.

    A request for that object alone is removed.
    """
    asked = set(session.connection().scalars(_REQUEST, {"uid": sop_instance_uid, "rest": rest_of(study_uid)}))
    if sop_instance_uid in asked:
        taken = delete(RequestedImage).where(RequestedImage.sop_instance_uid == sop_instance_uid)
        request = session.scalar(taken.returning(RequestedImage))
    elif asked:
        request = session.get(RequestedImage, rest_of(study_uid))
        note_arrival(session, study_uid, sop_instance_uid)
    else:
        return None
    if request and request.until > now():
        return request
    return None


def note_arrival(session: Session, study_uid: str, sop_instance_uid: str) -> None:
    """Tell a pull, which may be in another process, of an object that it did not ask for by its UID."""
    arrival = RequestedImage(sop_instance_uid=_ARRIVED + sop_instance_uid, study_uid=study_uid, is_missed=True)
    arrival.unit = ""
    arrival.precedence = Precedence.HISTORICAL
    arrival.until = now() + timedelta(days=1)
    session.merge(arrival)


def take_arrivals(session: Session, study_uid: str) -> set[str]:
    """Return the UIDs that `note_arrival` has been given for a study since this was last called."""
    name = RequestedImage.sop_instance_uid
    arrived = delete(RequestedImage).where(RequestedImage.study_uid == study_uid, name.startswith(_ARRIVED))
    return {each.removeprefix(_ARRIVED) for each in session.scalars(arrived.returning(name))}


def miss_the_rest(session: Session, exam: Exam, request: RequestedImage, image: Image) -> None:
    """Enter a study's other requested images as lost until they come, in case the pull is cut short.

    The study's first exam lacks each of them. A study may hold further visits, whose exams lack only its rest.
    """
    rest = update(RequestedImage).where(RequestedImage.study_uid == request.study_uid, ~RequestedImage.is_missed)
    awaited = set(session.scalars(rest.values(is_missed=True).returning(RequestedImage.sop_instance_uid)))
    unlisted = rest_of(request.study_uid)
    is_known = select(Loss.id).where(Loss.exam_id == exam.id, Loss.sop_instance_uid == unlisted)
    if awaited or session.scalar(is_known) is None:
        _add_losses(exam, {*awaited, unlisted}, image.sender)


def record_shortfall(session: Session, exam_ids: Collection[str], study_uid: str, lost: list[str], pacs: str) -> None:
    """At the end of a pull, make a study's exams lack the objects in `lost`.

    If the study's unlisted objects are not among those, no exam lacks them any more.
    """
    rest = rest_of(study_uid)
    lacks_rest = Exam.losses.any(Loss.sop_instance_uid == rest)  # Its files may name another ID than the PACS lists.
    concerned = select(Exam).where(Exam.id.in_(exam_ids) | lacks_rest).order_by(Exam.id)
    for exam in session.scalars(concerned.with_for_update(of=Exam)).all():
        if _add_losses(exam, lost, pacs):
            exam_states.image_lost(exam, now())
        for loss in exam.losses:
            if loss.sop_instance_uid == rest and rest not in lost:
                session.delete(loss)
                exam_states.contents_changed(exam)


def _add_losses(exam: Exam, uids: Collection[str], sender: str) -> bool:
    """Make an exam lack these objects. Return False if it was known to lack them all."""
    new = sorted(set(uids) - {loss.sop_instance_uid for loss in exam.losses})
    for uid in new:
        loss = Loss(sop_instance_uid=uid, sender=sender, at=now(), side="", refusal=Refusal.NOT_RECEIVED)
        loss.why = _REST_NOT_FETCHED if uid.startswith(_REST) else _NOT_FETCHED
        exam.losses.append(loss)
    return bool(new)


def request_history(session: Session, settings: Settings, exam: Exam) -> None:
    """If this is an infant's first exam here, hold it open while the earlier ones are fetched."""
    if not (exam.patient_id and settings.of_unit(exam.unit).earlier_exams_from):
        return
    if len(exams_of(session, exam.infant.record_id)) == 1 and not session.get(HistoryRequest, exam.id):
        until = now() + _LONGEST_WAIT
        session.add(HistoryRequest(id=exam.id, due_at=now()))
        session.add(Hold(exam_id=exam.id, association=FOR_HISTORY, until=until, leased_until=until))
