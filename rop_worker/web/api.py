"""The JSON interface."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from sqlalchemy import Row
from sqlalchemy.orm import Session

from rop_clinical import Decision, EyeReading, Laterality, Priority, Reading, Stage
from rop_worker.config.values import Number
from rop_worker.ledger import RECORDS, Exam, locked_exam, now
from rop_worker.records.reading import opinions
from rop_worker.records.reading.bedside_exams import new_bedside_exam
from rop_worker.records.reading.readings import ExamChanged, Signature
from rop_worker.records.reading.signing import Unconfirmed, sign_once_confirmed
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Anyone, Caller, Id, Reader
from rop_worker.web.reading.blind import is_hidden
from rop_worker.web.reading.images import strips_of
from rop_worker.web.reading.signatures import signatures_of
from rop_worker.web.reading.worklist import Search, find_exams, summaries

router = APIRouter(prefix="/api")


def _without_nul(text: object) -> object:
    """Remove the NUL character, which PostgreSQL cannot store."""
    if not isinstance(text, str):
        return text
    return text.replace("\0", "").strip()


def _with_substage(eye: object) -> object:
    """Split a stage that is given as "4A" or "4B" into the stage and its substage."""
    if isinstance(eye, dict) and eye.get("stage") in ("4A", "4B"):
        return eye | {"stage": 4, "substage": eye["stage"][1]}
    return eye


_Text = Annotated[str, BeforeValidator(_without_nul)]


@dataclass(frozen=True, kw_only=True)
class _Eye(EyeReading):
    stage: Annotated[Stage | None, Number] = None
    other_findings: _Text = ""


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _PostedReading(_Body):
    eyes: dict[Laterality, Annotated[_Eye, BeforeValidator(_with_substage)]]
    decision: Decision
    treat: frozenset[Laterality] = frozenset()
    next_exam: date | None = None
    comment: _Text = ""
    accepted_suggestion: bool = False  # It counts only if the grades are the model's.
    confirmed: frozenset[str] = frozenset()  # The warnings that the reader has seen and accepts.


class _OfExam(_PostedReading):
    revision: Annotated[int, Number]
    resolves: bool = False


class _AtBedside(_PostedReading):
    on: date


class _OpinionRequest(_Body):
    reader: _Text
    question: _Text = ""


@router.get("/exams")
def list_exams(
    caller: Anyone,
    response: Response,
    priority: Priority | None = None,
    signed_too: Annotated[bool, Query(alias="all")] = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> list[dict[str, Any]]:
    """List the worklist or, with `all`, every exam, latest first. A list that goes on links to its next page."""
    unit = caller.chosen_unit(caller.filters)
    caller.audit_view("worklist")
    end = offset + limit
    with caller.room.ledger.read() as session:
        ids = find_exams(session, caller, Search("", unit, priority, signed_too), end + 1)
        if len(ids) > end:
            following = caller.request.url.include_query_params(offset=end)
            response.headers["Link"] = f'<{following.path}?{following.query}>; rel="next"'
        return [_described(row) for row in summaries(session, caller, ids[offset:end])]


@router.get("/exams/{exam_id}")
def show_exam(caller: Anyone, exam_id: Id) -> dict[str, Any]:
    """Describe an exam, with its latest result, its readings, and the addresses of its images and reports."""
    with caller.room.ledger.read() as session:
        exam = caller.find(session, Exam, exam_id)
        described = _described(summaries(session, caller, [exam_id])[0])
        described |= _result_and_reports(caller, exam)
        described["images"] = _images(caller, exam)
        described["readings"] = _readings(session, exam)
        described["opinions_asked_of"] = [request.account_name for request in opinions.requests_on(session, exam_id)]
    caller.audit_view("exam", exam_id)
    return described


def _result_and_reports(caller: Caller, exam: Exam) -> dict[str, Any]:
    if is_hidden(caller, exam) or not exam.revisions:
        return {"result": None, "report": None, "reports": []}
    reports = [{"revision": each.number, "url": f"/exams/{exam.id}/reports/{each.number}"} for each in exam.revisions]
    return {"result": exam.revisions[-1].result, "report": reports[-1]["url"], "reports": reports}


def _images(caller: Caller, exam: Exam) -> list[dict[str, Any]]:
    images = []
    for side, strip in strips_of(caller.room.spool, exam).items():
        images += [{"side": side, "url": photograph.url} for photograph in strip]
    return images


def _readings(session: Session, exam: Exam) -> list[dict[str, Any]]:
    signatures = signatures_of(exam, read_record(session, exam.infant_id))
    signatures.sort(key=lambda signed: signed.row.id)
    return [{"revision": signed.row.revision, "stands": signed.stands, **signed.row.reading} for signed in signatures]


@router.post("/exams/{exam_id}/readings")
def post_reading(caller: Reader, exam_id: Id) -> Response:
    """Sign a reading, a correction, an opinion or a resolution."""

    def change(session: Session) -> dict[str, Any]:
        exam = locked_exam(session, caller.find(session, Exam, exam_id).id)
        posted = _OfExam.model_validate_json(caller.body)
        return _sign(session, caller, exam, posted, posted.revision, resolves=posted.resolves)

    return _created(caller, change)


@router.post("/infants/{infant_id}/bedside-exams")
def post_bedside_exam(caller: Reader, infant_id: Id) -> Response:
    """Sign an examination by ophthalmoscopy. A repeat of the same request counts once."""

    def change(session: Session) -> dict[str, Any]:
        infant = caller.find_followed(session, infant_id)
        posted = _AtBedside.model_validate_json(caller.body)
        return _sign(session, caller, new_bedside_exam(caller.room.settings, infant, posted.on), posted)

    return _created(caller, change)


@router.post("/exams/{exam_id}/opinion-requests")
def post_opinion_request(caller: Reader, exam_id: Id) -> Response:
    """Put an exam on a colleague's worklist."""

    def change(session: Session) -> dict[str, Any]:
        exam = locked_exam(session, caller.find(session, Exam, exam_id).id)
        posted = _OpinionRequest.model_validate_json(caller.body)
        opinions.ask_for_opinion(session, caller.account, exam, posted.reader, posted.question)
        return {"exam": exam_id, "reader": posted.reader}

    return _created(caller, change)


def first_fault(faults: Any) -> str:
    """Put the first of pydantic's errors into one line."""
    where = ".".join(map(str, faults[0]["loc"])) or "body"
    return f"{where}: {faults[0]['msg'].removeprefix('Value error, ')}"


def _created(caller: Caller, change: Callable[[Session], dict[str, Any]]) -> Response:
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            return JSONResponse(change(session), HTTPStatus.CREATED)
    except Unconfirmed as error:
        detail = (
            f"nothing was signed; to sign all the same, send these warnings as confirmed: {' '.join(error.warnings)}"
        )
        return JSONResponse({"detail": detail, "warnings": error.warnings}, HTTPStatus.UNPROCESSABLE_ENTITY)
    except ExamChanged as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    except ValidationError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error.errors())) from None
    except (UserError, ValueError) as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None


def _sign(
    session: Session, caller: Caller, exam: Exam, posted: _PostedReading, revision: int = 0, *, resolves: bool = False
) -> dict[str, Any]:
    next_exam = None if posted.decision is Decision.STOP else posted.next_exam
    reading = Reading(
        eyes={side: EyeReading(**asdict(eye)) for side, eye in posted.eyes.items()},
        decision=posted.decision,
        treat=posted.treat,
        next_exam=next_exam,
        comment=posted.comment,
        reader=caller.account.full_name,
        signed_at=now(),
        accepted_suggestion=posted.accepted_suggestion,
    )
    advice = caller.room.advice_for(exam.unit)
    signature = Signature(
        account=caller.account.name, reading=reading, advice=advice, resolves=resolves, revision=revision
    )
    signed, outlook = sign_once_confirmed(session, caller.room.settings, exam, signature, posted.confirmed.issuperset)
    return {
        "exam": signed.id,
        "revision": revision,
        "priority": reading.priority,
        "warnings": outlook.warnings,
        "readers_disagree": outlook.readers_disagree,
        "needs_second_look": outlook.needs_second_look,
    }


def _described(row: Row[Any]) -> dict[str, Any]:
    stated_name = row.DoubtedExam.stated_name if row.DoubtedExam else None
    unsigned_status = "preliminary" if row.priority else None
    return {
        "id": row.id,
        "record": row.Infant.id,
        "patient_id": row.Infant.patient_id,
        "name": stated_name or row.Infant.name,
        "unit": row.unit,
        "visit": row.day,
        "at_bedside": row.at_bedside,
        "last_received_at": row.last_received_at,
        "unread_since": row.unread_since,
        "revision": row.revision,
        "priority": row.priority,
        "status": row.status or unsigned_status,
        "awaits_reading": row.awaits_reading,
        "blind": row.is_blind,
        "readers_disagree": row.readers_disagree,
        "needs_second_look": row.needs_second_look,
        "reasons": row.reasons or [],
        "worsening": row.worsening or [],
        "flags": row.flags or [],
    }
