"""The JSON interface."""

from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy import Row

from rop_clinical import Decision, EyeReading, Laterality, Priority, Reading, Stage
from rop_worker.config.values import Number
from rop_worker.errors import UserError
from rop_worker.ledger import RECORDS, Exam, now
from rop_worker.records.readings import ExamChanged, sign
from rop_worker.records.writer import read_record
from rop_worker.web.access import Anyone, Id, Reader
from rop_worker.web.images import strips_of
from rop_worker.web.reading_form import warnings_on
from rop_worker.web.worklist import Search, find_exams, summaries

router = APIRouter(prefix="/api/exams")


@dataclass(frozen=True, kw_only=True)
class _Eye(EyeReading):
    stage: Annotated[Stage | None, Number] = None


class _Posted(BaseModel):
    model_config = ConfigDict(extra="forbid")

    revision: Annotated[int, Number]
    eyes: dict[Laterality, _Eye]
    decision: Decision
    treat: frozenset[Laterality] = frozenset()
    next_exam: date | None = None
    comment: str = ""
    accepted_suggestion: bool = False


@router.get("")
def list_exams(
    caller: Anyone,
    unit: Annotated[str, Query(pattern=r"^[\w-]*$")] = "",
    priority: Priority | None = None,
    signed_too: Annotated[bool, Query(alias="all")] = False,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> list[dict[str, Any]]:
    """The worklist or, with `all`, every exam, latest first."""
    caller.audit_view("worklist")
    with caller.room.ledger.read() as session:
        ids = find_exams(session, caller, Search("", unit, priority, signed_too), offset + limit)
        return [_described(row) for row in summaries(session, ids[offset:])]


@router.get("/{exam_id}")
def show_exam(caller: Anyone, exam_id: Id) -> dict[str, Any]:
    """An exam with its latest result, its readings, and the addresses of its images and report."""
    with caller.room.ledger.read() as session:
        exam = caller.find(session, Exam, exam_id)
        strips = strips_of(caller.room.spool, exam)
        described = _described(summaries(session, [exam_id])[0]) | {
            "result": exam.revisions[-1].result if exam.revisions else None,
            "report": f"/exams/{exam_id}/reports/{exam.revision}" if exam.revisions else None,
            "images": [{"side": side, "url": each.url} for side, strip in strips.items() for each in strip],
            "readings": [{"revision": row.revision, **row.reading} for row in exam.readings],
        }
    caller.audit_view("exam", exam_id)
    return described


@router.post("/{exam_id}/readings", status_code=HTTPStatus.CREATED)
def post_reading(caller: Reader, exam_id: Id) -> dict[str, Any]:
    """Sign a reading. The guideline's warnings come back, and do not stop it."""
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            exam = caller.find(session, Exam, exam_id)
            fields = dict(_Posted.model_validate_json(caller.body))
            revision, comment = fields.pop("revision"), fields.pop("comment").replace("\0", "")
            reading = Reading(**fields, comment=comment, reader=caller.account.full_name, signed_at=now())
            settings, advice = caller.room.settings, caller.room.advice_for(exam.unit)
            before = read_record(session, exam.infant_id)
            after = sign(session, settings, caller.account.name, exam_id, revision, reading, advice)
            entry = after.exam(exam_id)
            assert entry is not None
            warnings = warnings_on(before, after, entry, reading, advice)
    except ExamChanged as error:
        raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
    except ValidationError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error.errors())) from None
    except (UserError, ValueError) as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None
    return {"exam": exam_id, "revision": revision, "priority": reading.priority, "warnings": warnings}


def first_fault(faults: Any) -> str:
    """One line from pydantic's list of errors."""
    where = ".".join(map(str, faults[0]["loc"])) or "body"
    return f"{where}: {faults[0]['msg'].removeprefix('Value error, ')}"


def _described(row: Row[Any]) -> dict[str, Any]:
    return {
        "id": row.id,
        "patient_id": row.Infant.patient_id,
        "name": (row.DoubtedExam and row.DoubtedExam.stated_name) or row.Infant.name,
        "unit": row.unit,
        "visit": row.day,
        "last_received_at": row.last_received_at,
        "revision": row.revision,
        "priority": row.priority,
        "status": row.status or ("preliminary" if row.priority else None),
        "awaits_reading": row.awaits_reading,
        "reasons": row.reasons or [],
        "worsening": row.worsening or [],
        "flags": row.flags or [],
    }
