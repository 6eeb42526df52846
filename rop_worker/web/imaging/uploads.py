"""Bringing in an infant's photographs, and giving them their sides. Imagers use this, so no answer holds a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from dicom_node import Side
from rop_worker.intake.files import BroughtFile, Fate, FileOutcome, modified_time
from rop_worker.intake.importing import CannotStoreError, ImportChannel, Imported, ImportOptions
from rop_worker.intake.sides import give_sides
from rop_worker.intake.whose import check_named_for_no_other, row_for_import
from rop_worker.ledger import Exam, Infant
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, OnRound, Uploader
from rop_worker.web.api import first_fault
from rop_worker.web.dates import read_date
from rop_worker.web.filters import as_sentence
from rop_worker.web.imaging.multipart import Upload, name_of_upload
from rop_worker.web.pages import page

router = APIRouter()

_SIDES_BY_IMAGE = TypeAdapter(dict[int, Side])
_MOMENTS = TypeAdapter(list[AwareDatetime])


@router.get("/infants/{infant_id}/upload")
def upload_page(caller: OnRound, infant_id: Id) -> Response:
    """Show the page on which a folder or files are chosen."""
    infant = _chosen_infant(caller, infant_id)
    caller.audit_view("upload page", infant_id=infant.id)
    return page(caller, "upload_page", infant=infant)


@router.post("/api/infants/{infant_id}/images")
async def post_images(caller: Uploader, infant_id: Id) -> Response:
    """Import the files of a multipart body. None of it is read until the caller and the infant are known."""
    infant = await run_in_threadpool(_chosen_infant, caller, infant_id)
    with _answering_errors():
        caller.room.importer.check_room()
    with Upload(caller.room.spool) as upload:
        await upload.read(caller.request)
        imported = await run_in_threadpool(_import, caller, infant, upload)
    days = await run_in_threadpool(_days_of_exams, caller, imported)
    files = [_described(outcome, days) for outcome in imported.outcomes]
    exam_id = next(iter(imported.exam_ids), None)
    answer: dict[str, Any] = {"exam": exam_id, "id": exam_id, "files": files}
    if any(outcome.exam_id for outcome in imported.outcomes):
        return JSONResponse(answer, HTTPStatus.CREATED)
    reasons = dict.fromkeys(outcome.why for outcome in imported.outcomes)
    answer["detail"] = f"No file was imported: {'; '.join(reasons)}."
    if any(outcome.fate is Fate.UNDATED for outcome in imported.outcomes):
        answer["detail"] += " Send it again with its day."
    return JSONResponse(answer, HTTPStatus.UNPROCESSABLE_ENTITY)


@router.post("/api/exams/{exam_id}/sides")
def post_sides(caller: OnRound, exam_id: Id) -> dict[str, Any]:
    """Give or correct the sides of images, by their ids."""
    with caller.room.ledger.read() as session:
        caller.find(session, Exam, exam_id)
    with _answering_errors():
        sides = _SIDES_BY_IMAGE.validate_json(caller.body)
        changed = give_sides(caller.room.importer, exam_id, sides, caller.actor)
    return {"exam": exam_id, "changed": changed}


def _chosen_infant(caller: Caller, infant_id: str) -> Infant:
    """Find the infant to import under. A retired ID's successor may be another unit's, so both must be allowed."""
    with caller.room.ledger.read() as session:
        infant = row_for_import(session, caller.find(session, Infant, infant_id))
        return caller.find(session, Infant, infant.id)


def _import(caller: Caller, infant: Infant, upload: Upload) -> Imported:
    with _answering_errors():
        if not upload.files:
            raise UserError("the upload holds no file")
        day = read_date("".join(upload.fields["on"][:1]), "the day of the photographs")
        to_follow = [name_of_upload(name) for name in upload.fields["to_follow"]]
        with caller.room.ledger.read() as session:
            check_named_for_no_other(session, infant, upload.files, to_follow)
        options = ImportOptions(
            on=day,
            to_follow=to_follow,
            earlier_exams=upload.fields["earlier_exam"],
            uploader=caller.account.full_name or caller.account.name,
        )
        files = _with_modified_times(upload)
        return caller.room.importer.import_files(infant.id, files, ImportChannel.UPLOAD, caller.actor, options)


def _with_modified_times(upload: Upload) -> list[BroughtFile]:
    """Give the files their dates. A multipart body has none, so the sender gives them in a field."""
    if not upload.fields["modified"]:
        return upload.files
    try:
        moments = _MOMENTS.validate_python(upload.fields["modified"])
        times = [modified_time(moment.timestamp()) for moment in moments]
        return [replace(file, modified=time) for file, time in zip(upload.files, times, strict=True)]
    except ValueError:
        raise UserError("give one modified time for each file, as in 2027-01-04T09:30:00Z") from None


def _days_of_exams(caller: Caller, imported: Imported) -> dict[str | None, date]:
    with caller.room.ledger.read() as session:
        return {exam_id: session.get_one(Exam, exam_id).day for exam_id in imported.exam_ids}


def _described(outcome: FileOutcome, days: dict[str | None, date]) -> dict[str, Any]:
    day = str(days[outcome.exam_id]) if outcome.exam_id else None
    return {
        "name": outcome.file.name,
        "outcome": outcome.fate,
        "why": outcome.why,
        "exam": outcome.exam_id,
        "day": day,
        "dated_by": outcome.dated_by,
        "lacks_side": outcome.lacks_side,
    }


@contextmanager
def _answering_errors() -> Iterator[None]:
    try:
        yield
    except CannotStoreError as error:
        raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, as_sentence(error)) from None
    except UserError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, as_sentence(error)) from None
    except ValidationError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error.errors())) from None
