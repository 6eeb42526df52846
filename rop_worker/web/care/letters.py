"""The letter for an infant's family, and its transfer summary. Neither a path nor a file's name says whose it is."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Response

from reports.pdf.transfer import write_summary
from rop_clinical.letter import Form
from rop_clinical.record import GuardianGiven
from rop_worker.config.letters import read_text, text_files, why_not_approved
from rop_worker.config.settings import Settings
from rop_worker.ledger import Infant
from rop_worker.records.care.letters import WrittenLetter, letter_to_family
from rop_worker.records.care.transfer_summary import AUDITED_AS, transfer_summary
from rop_worker.records.infants import exams_of, survivor_of
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from rop_worker.web.access import Caller, Id, Keeper
from rop_worker.web.filters import as_sentence
from rop_worker.web.pages import page
from rop_worker.web.reading.blind import awaits_blind_reading

router = APIRouter(prefix="/infants/{infant_id}")


@router.get("/letter")
def letter_page(caller: Keeper, infant_id: Id) -> Response:
    """Offer the letter's forms and languages, with any caution about the usual letter, or say why there is none."""
    try:
        written = _write_letter(caller, infant_id, "", "")
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.OK, error=error)
    return _show(caller, infant_id, HTTPStatus.OK, written=written)


@router.get("/letter.pdf")
def letter_pdf(caller: Keeper, infant_id: Id, form: str = "", language: str = "") -> Response:
    """Answer with the letter. The record decides the form and the language where the address gives none."""
    try:
        written = _write_letter(caller, infant_id, form, language)
    except UserError as error:
        return _show(caller, infant_id, HTTPStatus.UNPROCESSABLE_ENTITY, error=error)
    caller.audit_view(written.audited_as, infant_id=infant_id)
    return _pdf(written.pdf, "letter.pdf")


@router.get("/summary.pdf")
def summary_pdf(caller: Keeper, infant_id: Id) -> Response:
    """Answer with the transfer summary. It must be whole, so a reader gets none while an exam is hidden from them."""
    with caller.room.ledger.read() as session:
        infant = caller.find(session, Infant, infant_id)
        record = read_record(session, infant.id)
        exams = exams_of(session, record.id)
        if awaits_blind_reading(caller, exams):
            raise HTTPException(
                HTTPStatus.FORBIDDEN, "This infant has an exam to be read blind. Sign that first, or ask a coordinator."
            )
        is_followed_here = caller.sees(survivor_of(session, infant.id).unit)
        units_shown = {exam.unit for exam in exams}
        units_shown |= {session.get_one(Infant, fact.infant_id).unit for fact in record.facts.of(GuardianGiven)}
        if not is_followed_here and not all(map(caller.sees, units_shown)):
            raise HTTPException(HTTPStatus.FORBIDDEN, "Another unit follows this infant now, and has the whole course.")
        try:
            summary = transfer_summary(session, caller.room.settings, record, infant.unit)
        except UserError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, as_sentence(error)) from None
    caller.audit_view(AUDITED_AS, infant_id=infant_id)
    return _pdf(write_summary(summary), "transfer-summary.pdf")


def _write_letter(caller: Caller, infant_id: str, form: str, language: str) -> WrittenLetter:
    with caller.room.ledger.read() as session:
        record = read_record(session, caller.find(session, Infant, infant_id).id)
        if not caller.may_act_in(survivor_of(session, infant_id).unit):
            raise UserError("another unit follows this infant now, and writes to the family")
        if form and form not in list(Form):
            raise UserError(f"choose the form {' or '.join(Form)}")
        chosen_form = Form(form) if form else None
        return letter_to_family(session, caller.room.settings, record, chosen_form, language)


def _show(
    caller: Caller, infant_id: str, status: int, error: UserError | None = None, written: WrittenLetter | None = None
) -> Response:
    with caller.room.ledger.read() as session:
        infant = caller.find(session, Infant, infant_id)
        languages = _languages(caller.room.settings.of_unit(survivor_of(session, infant_id).unit))
    caller.audit_view("record", infant_id=infant_id)
    chosen = caller.request.query_params
    return page(
        caller, "letter", status, infant=infant, languages=languages, written=written, error=error, chosen=chosen
    )


def _languages(settings: Settings) -> dict[str, str]:
    """Label each language for the list. Choosing one whose file is faulty shows the fault."""
    try:
        files = text_files(settings)
    except UserError:
        return {}
    names = {}
    for code, path in files.items():
        try:
            text = read_text(path)
        except UserError:
            names[code] = f"{code}: its file is faulty"
            continue
        state = ": not approved" if why_not_approved(settings, code, text) else ""
        names[code] = f"{text.language} ({code}){state}"
    return names


def _pdf(content: bytes, name: str) -> Response:
    return Response(
        content, media_type="application/pdf", headers={"Content-Disposition": f'inline; filename="{name}"'}
    )
