"""An exam's page, its draft, its signing, and the requests for a colleague's opinion on it."""

from http import HTTPStatus
from itertools import takewhile
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from reports.course import notices
from rop_worker.config.web import Role
from rop_worker.ledger import RECORDS, Action, Exam, locked_exam
from rop_worker.records.reading import opinions
from rop_worker.records.reading.readings import ExamChanged, latest_document, reading_of
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Anyone, Caller, Id, Reader, Typed
from rop_worker.web.care.timeline import Timeline, timeline_of
from rop_worker.web.pages import go_to, page
from rop_worker.web.reading import drafts
from rop_worker.web.reading.blind import is_hidden
from rop_worker.web.reading.images import sides_with_montage, strips_of
from rop_worker.web.reading.reading_form import Seen, as_typed, check, reading_typed_by, sign_form, suggestion
from rop_worker.web.reading.signatures import Signed, signatures_of
from rop_worker.web.reading.worklist import exam_below, most_pressing_exam, opened_by

router = APIRouter(prefix="/exams/{exam_id}")


@router.get("")
def exam_page(caller: Anyone, exam_id: Id) -> Response:
    """Show the images, the findings, the infant's record, every reading and, for a reader, the form."""
    draft = Typed()
    with caller.room.ledger.write() as session:
        exam = caller.find(session, Exam, exam_id)
        caller.actor.audit(session, Action.VIEWED, "exam", exam)
        if caller.account.has(Role.READER, unit=exam.unit):
            draft = Typed(drafts.open_draft(session, caller, exam_id).typed)
    return _show(caller, exam_id, draft, drafts.of_new_tab(draft))


@router.post("/open")
def keep_open(caller: Anyone, exam_id: Id) -> Response:
    """Note that the page is still open, and say who else has it and whether it has changed."""
    with caller.room.ledger.write() as session:
        exam = caller.find(session, Exam, exam_id)
        if caller.account.has(Role.READER, unit=exam.unit):
            drafts.open_draft(session, caller, exam_id)
        others = opened_by(session, caller, [exam_id]).get(exam_id)
        return page(caller, "meanwhile", others=others, has_changed=Seen.in_form(caller.form, exam) != Seen.of(exam))


@router.post("/draft")
def save_draft(caller: Reader, exam_id: Id) -> Response:
    """Keep what is typed, and answer with what follows from it."""
    with caller.room.ledger.write() as session:
        is_kept = _keep_unless_signed(session, caller, exam_id)
    with caller.room.ledger.read() as session:
        checked = check(session, caller, caller.find(session, Exam, exam_id), caller.form)
        return page(caller, "derived", checked=checked, is_kept=is_kept)


@router.post("/discard")
def discard_draft(caller: Reader, exam_id: Id) -> Response:
    """Forget what was typed and not signed."""
    with caller.room.ledger.write() as session:
        drafts.discard_draft(session, caller, caller.find(session, Exam, exam_id).id)
    return go_to(f"/exams/{exam_id}", "discarded")


@router.post("/readings")
def sign_reading(caller: Reader, exam_id: Id) -> Response:
    """Sign, and open the next exam. Whatever stands in the way, what was typed is kept."""
    ledger = caller.room.ledger
    try:
        with ledger.write(lock=RECORDS) as session:
            drafts.lock_drafts(session, caller)
            exam = locked_exam(session, caller.find(session, Exam, exam_id).id)
            was_blind = exam.is_blind
            sign_form(session, caller, exam)
            drafts.discard_draft(session, caller, exam_id)
    except UserError as error:
        with ledger.write() as session:
            is_kept = _keep_unless_signed(session, caller, exam_id)
        status = HTTPStatus.UNPROCESSABLE_ENTITY
        if isinstance(error, ExamChanged):
            status = HTTPStatus.CONFLICT
        same_tab = {name: caller.text(name) for name in ("tab", "began_with")}
        return _show(caller, exam_id, caller.form, same_tab, status, refusal=error, is_kept=is_kept)
    with ledger.read() as session:
        exam = session.get_one(Exam, exam_id)
        if was_blind or exam.at_bedside or exam.readers_disagree:  # There is something here to see first.
            return go_to(f"/exams/{exam_id}", "signed-here")
        following = most_pressing_exam(session, caller, exam_id)
    if following is None:
        return go_to("/", "signed")
    return go_to(f"/exams/{following}", "signed")


@router.post("/opinions")
def ask_for_opinion(caller: Reader, exam_id: Id) -> Response:
    """Put the exam on a colleague's worklist, or take it off again."""
    colleague = caller.text("colleague")
    try:
        with caller.room.ledger.write(lock=RECORDS) as session:
            exam = locked_exam(session, caller.find(session, Exam, exam_id).id)
            if caller.text("undo"):
                opinions.cancel_request(session, caller.actor, exam, colleague)
                done = "not-asked"
            else:
                opinions.ask_for_opinion(session, caller.account, exam, colleague, caller.text("question"))
                done = "asked"
    except UserError as error:
        with caller.room.ledger.write() as session:
            draft = Typed(drafts.open_draft(session, caller, exam_id).typed)
        return _show(caller, exam_id, draft, drafts.of_new_tab(draft), HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    return go_to(f"/exams/{exam_id}", done)


def _keep_unless_signed(session: Session, caller: Caller, exam_id: str) -> bool:
    """Keep the form as a draft, unless the caller has just signed it. Returns False if another tab holds the draft.

    A request to save can arrive after its own signing, and must not bring the draft back.
    """
    drafts.lock_drafts(session, caller)
    exam = caller.find(session, Exam, exam_id)
    typed = reading_typed_by(caller)
    readings_seen = Seen.in_form(caller.form, exam).readings
    for row in exam.readings[readings_seen:]:
        if typed and row.signed_by == caller.account.name and as_typed(reading_of(row)) == as_typed(typed):
            return True
    return drafts.keep_typed(session, caller, exam.id)


def _show(
    caller: Caller, exam_id: str, draft: Typed, tab: dict[str, str], status: int = HTTPStatus.OK, **values: Any
) -> Response:
    with caller.room.ledger.read() as session:
        exam = caller.find(session, Exam, exam_id)
        record = read_record(session, exam.infant_id)
        entry = record.exam(exam_id)
        timeline = timeline_of(session, caller, record)
        signatures = signatures_of(exam, record)
        is_signed = entry.is_signed if entry else exam.at_bedside  # A bedside examination has no entry, and is signed.
        begun_from = _reading_to_begin_from(caller, exam, signatures, is_signed=is_signed)
        signed_form = as_typed(begun_from.reading) if begun_from else []
        has_draft = drafts.fingerprint(draft.multi_items()) not in ("", drafts.fingerprint(signed_form))
        typed = draft
        if not has_draft and "refusal" not in values:
            typed = Typed([*signed_form, ("seen", draft.get("seen", ""))])
        shown = {
            "exam": exam,
            "state": Seen.of(exam),
            "tab": tab,
            "timeline": timeline,
            "signatures": signatures,
            "is_signed": is_signed,
            "begun_from": begun_from,
            "has_draft": has_draft,
            "is_outdated": has_draft and Seen.in_form(draft, exam) != Seen.of(exam),
            "typed": typed,
            "checked": check(session, caller, exam, typed),
            "others": opened_by(session, caller, [exam_id]).get(exam_id),
            "is_hidden": is_hidden(caller, exam),
            "is_kept": True,
            "refusal": None,
        }
        if exam.at_bedside:
            template = "bedside"
            shown["infant"] = exam.infant
        else:
            template = "exam"
            shown |= _values_of_photographs(session, caller, exam, timeline, signatures)
        return page(caller, template, status, **(shown | values))


def _reading_to_begin_from(caller: Caller, exam: Exam, signatures: list[Signed], *, is_signed: bool) -> Signed | None:
    """Choose the reading that fills the form at first.

    A correction begins from the reader's own reading. After late images the form begins from the standing reading.
    An opinion begins from an empty form.
    """
    standing = [each for each in signatures if each.stands]
    own = [each for each in standing if each.row.signed_by == caller.account.name]
    if own:
        return own[0]
    if standing and (exam.at_bedside or not is_signed):
        return standing[0]
    return None


def _values_of_photographs(
    session: Session, caller: Caller, exam: Exam, timeline: Timeline, signatures: list[Signed]
) -> dict[str, Any]:
    """Return what the page shows of the images, and of the model's opinion unless that is hidden."""
    document = latest_document(exam)
    result = exam.revisions[-1].result if exam.revisions else {}
    if is_hidden(caller, exam):
        shown_notices = _flags_in(result)
        result = {key: value for key, value in result.items() if key == "withdrawn"}
    elif document:
        shown_notices = notices(document)
    else:
        shown_notices = [("WORSE", line) for line in result.get("worsening", ())] + _flags_in(result)
    visits = takewhile(lambda visit: visit.exam is not exam, timeline.visits)
    earlier = [visit.exam for visit in visits if visit.exam.image_count]
    standing = [each for each in signatures if each.stands]
    own = [each for each in standing if each.row.signed_by == caller.account.name]
    return {
        "result": result,
        "notices": shown_notices,
        "strips": strips_of(caller.room.spool, exam),
        "joined": sides_with_montage(exam),
        "read_before": _photographs_read_in(standing),
        "read_by_caller": _photographs_read_in(own),
        "earlier": earlier,
        "previous": _exam_to_compare(exam, earlier),
        "following": exam_below(session, caller, exam.id),
        "suggestion": suggestion(exam, document),
        "requests": opinions.requests_on(session, exam.id),
        "colleagues": opinions.colleagues_of(session, caller.account, exam.unit),
    }


def _exam_to_compare(exam: Exam, earlier: list[Exam]) -> Exam | None:
    """Choose the latest exam of an earlier day if there is one, since a retake must not hide last week's exam."""
    candidates = [other for other in earlier if other.day < exam.day] or earlier
    return candidates[-1] if candidates else None


def _photographs_read_in(signatures: list[Signed]) -> set[str]:
    photographs: set[str] = set()
    for signed in signatures:
        photographs.update(signed.row.photographs)
    return photographs


def _flags_in(result: dict[str, Any]) -> list[tuple[str, str]]:
    return [("FLAG", line) for line in result.get("flags", ())]
