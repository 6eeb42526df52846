"""What has been asked of a PACS, as the listener meets it: a pulled image, and a new infant's earlier exams."""

from datetime import timedelta

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Hold, Image, Loss, now
from rop_worker.ledger.hospital import HistoryRequest, RequestedImage
from rop_worker.records.infants import exams_of

FOR_HISTORY = "earlier exams"  # In place of the association that holds an exam open.
_LONGEST_WAIT = timedelta(minutes=10)
_NOT_FETCHED = "the PACS lists it, and it has not been fetched"

# What every image needs is built once, since building a statement takes longer than running it.
_REQUEST = select(RequestedImage).where(RequestedImage.sop_instance_uid == bindparam("uid"))


def take_request(session: Session, sop_instance_uid: str) -> RequestedImage | None:
    """The request that an object answers, which is then removed. None if it came unasked."""
    if session.connection().execute(_REQUEST, {"uid": sop_instance_uid}).first() is None:
        return None
    taken = delete(RequestedImage).where(RequestedImage.sop_instance_uid == sop_instance_uid)
    request = session.scalar(taken.returning(RequestedImage))
    return request if request and request.until > now() else None


def miss_the_rest(session: Session, exam: Exam, request: RequestedImage, image: Image) -> None:
    """Enter a study's other requested images as lost until they come, in case the pull is cut short."""
    rest = update(RequestedImage).where(RequestedImage.study_uid == request.study_uid, ~RequestedImage.is_missed)
    awaited = set(session.scalars(rest.values(is_missed=True).returning(RequestedImage.sop_instance_uid)))
    facts = {"sender": image.sender, "at": now(), "side": "", "refusal": Refusal.NOT_RECEIVED, "why": _NOT_FETCHED}
    for uid in sorted(awaited - {loss.sop_instance_uid for loss in exam.losses}) if awaited else ():
        exam.losses.append(Loss(sop_instance_uid=uid, **facts))


def request_history(session: Session, settings: Settings, exam: Exam) -> None:
    """If this is an infant's first exam here, hold it open while the earlier ones are fetched."""
    if not (exam.patient_id and settings.of_unit(exam.unit).earlier_exams_from):
        return
    if len(exams_of(session, exam.infant.record_id)) == 1 and not session.get(HistoryRequest, exam.id):
        until = now() + _LONGEST_WAIT
        session.add(HistoryRequest(id=exam.id, due_at=now()))
        session.add(Hold(exam_id=exam.id, association=FOR_HISTORY, until=until, leased_until=until))
