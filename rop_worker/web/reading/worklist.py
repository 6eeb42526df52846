"""The exams that await a reader, and the search for any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import ColumnElement, Row, Select, and_, exists, func, null, select, true
from sqlalchemy.orm import Session

from rop_clinical import Priority
from rop_clinical.record import fold
from rop_worker.config.web import Role
from rop_worker.ledger import (
    Account,
    DoubtedExam,
    Draft,
    Exam,
    ExamState,
    Infant,
    OpinionRequest,
    Precedence,
    Revision,
    now,
)
from rop_worker.web.access import Anyone, Caller
from rop_worker.web.pages import page
from rop_worker.web.reading.blind import hidden_from

router = APIRouter()
PAGE = 50
_MOST_COUNTED = 1000
_MOST_SKIPPED = 200
_LONGEST_GRADING = timedelta(minutes=30)
_STILL_OPEN = timedelta(seconds=45)  # An open page reports every 20 seconds.
_IN_HAND = (ExamState.WAITING, ExamState.GRADING)
_WORST_FIRST = list(reversed(Priority))


@dataclass(frozen=True)
class Search:
    """The worklist's filters. An exam must match all that are given."""

    words: str = ""
    unit: str = ""
    priority: Priority | None = None
    signed_too: bool = False


@router.api_route("/", methods=["GET", "POST"])
def worklist(caller: Anyone) -> Response:
    """Show the worklist. Its filters are in the address, and a search is posted, so that no name gets into one."""
    filters = caller.filters
    priority = next((each for each in Priority if each == filters.get("priority")), None)
    search = Search(caller.text("words"), caller.chosen_unit(filters), priority, bool(filters.get("signed_too")))
    caller.audit_view("worklist")
    with caller.room.ledger.read() as session:
        ids = _first_of(session, _on_page(caller, search), PAGE + 1)
        of_unit = select(Exam.id).where(caller.within(Exam, search.unit))
        return page(
            caller,
            "worklist",
            search=search,
            rows=summaries(session, caller, ids[:PAGE]),
            has_more=len(ids) > PAGE,
            most_counted=_MOST_COUNTED,
            opened_by=opened_by(session, caller, ids),
            counts={each: _count(session, _waiting(caller, Search(unit=search.unit), each)) for each in _WORST_FIRST},
            hidden=_count(session, _hidden(caller, Search(unit=search.unit))),
            arriving=_count(session, of_unit.where(Exam.state.in_(_IN_HAND), Exam.revision == 0, ~Exam.at_bedside)),
            failed=_count(session, of_unit.where(Exam.state == ExamState.FAILED)),
        )


def find_exams(session: Session, caller: Caller, search: Search, limit: int) -> list[str]:
    """List the ids of the exams that await a reader, the most pressing first, or of all exams, the latest first."""
    if search.signed_too:
        return _first_of(session, [_latest(caller, search)], limit)
    return _first_of(session, _groups(caller, search), limit)


def most_pressing_exam(session: Session, caller: Caller, after: str) -> str | None:
    """Find the first exam other than this one that the caller may sign, and that no other reader has open."""
    found = _first_of(session, [group.where(Exam.id != after, *_is_free(caller)) for group in _to_read(caller)], 1)
    return found[0] if found else None


def exam_below(session: Session, caller: Caller, current: str) -> str | None:
    """Find the next exam down the worklist that is free for the caller, so that skipping leads through them all."""
    is_free = and_(*_is_free(caller))
    ids = _first_of(session, [group.where((Exam.id == current) | is_free) for group in _to_read(caller)], _MOST_SKIPPED)
    place = ids.index(current) if current in ids else -1
    others = [exam_id for exam_id in (*ids[place + 1 :], *ids) if exam_id != current]
    return others[0] if others else None


def opened_by(session: Session, caller: Caller, exam_ids: Sequence[str]) -> dict[str, list[str]]:
    """Name the other readers who have each of these exams open."""
    names: dict[str, list[str]] = {}
    drafts = select(Draft.exam_id, Account.full_name).join(Account).where(Draft.exam_id.in_(exam_ids))
    for exam_id, name in session.execute(drafts.where(*_by_others(caller))):
        names.setdefault(exam_id, []).append(name)
    return names


def summaries(session: Session, caller: Caller, exam_ids: Sequence[str]) -> list[Row[Any]]:
    """Read the columns that a list shows of each exam, in this order. A whole result would take far longer to load."""
    of_exam = (Exam.id, Exam.unit, Exam.day, Exam.revision, Exam.at_bedside, Exam.last_received_at, Exam.unread_since)
    of_reading = (Exam.awaits_reading, Exam.is_blind, Exam.readers_disagree, Exam.needs_second_look)
    of_result = [Revision.result[key].label(key) for key in ("flags", "status", "reading")]
    is_hidden = hidden_from(caller)
    asked = (OpinionRequest.exam_id == Exam.id) & (OpinionRequest.account_name == caller.account.name)
    lines = (
        select(*of_exam, *of_reading, *of_result, is_hidden.label("is_hidden"), Infant, DoubtedExam, OpinionRequest)
        .select_from(Exam)
        .join(Infant, Infant.id == Exam.infant_id)
        .outerjoin(DoubtedExam, DoubtedExam.exam_id == Exam.id)
        .outerjoin(OpinionRequest, asked)
        .outerjoin(Revision, (Revision.exam_id == Exam.id) & (Revision.number == Exam.revision))
        .where(Exam.id.in_(exam_ids))
    )
    # The model's opinion of a hidden exam is never read, so that no page or answer can show it.
    of_model = [Exam.priority, *(Revision.result[key].label(key) for key in ("reasons", "worsening"))]
    rows = list(session.execute(lines.add_columns(*of_model).where(~is_hidden)))
    if len(rows) < len(exam_ids):
        nothing = [null().label(name) for name in ("priority", "reasons", "worsening")]
        rows += session.execute(lines.add_columns(*nothing).where(is_hidden))
    return sorted(rows, key=lambda row: exam_ids.index(row.id))


def is_named(words: str) -> ColumnElement[bool]:
    """Whether each word is part of an infant's name or ID, whatever its letter case and accents."""
    spellings = fold(words).replace(",", " ").split()[:5]
    return and_(True, *(Infant.search_text.contains(word, autoescape=True) for word in spellings))


def _matching(caller: Caller, search: Search) -> Select[Any]:
    exams = select(Exam.id).where(caller.within(Exam, search.unit))
    if not search.words:
        return exams
    records = select(Infant.record_id).where(is_named(search.words))
    return exams.where(Exam.infant_id.in_(select(Infant.id).where(Infant.record_id.in_(records))))


def _of_priority(caller: Caller, search: Search) -> Select[Any]:
    """Select the exams that match the search. A search by priority must not find a hidden exam."""
    exams = _matching(caller, search)
    if search.priority is None:
        return exams
    return exams.where(Exam.priority == search.priority, ~hidden_from(caller))


def _latest(caller: Caller, search: Search) -> Select[Any]:
    return _of_priority(caller, search).order_by(Exam.last_received_at.desc())


def _on_page(caller: Caller, search: Search) -> list[Select[Any]]:
    """Return the page's groups. Even with the signed exams shown, an unsigned one that may be urgent comes first."""
    if not search.signed_too:
        return _groups(caller, search)
    return [_waiting(caller, search, Priority.URGENT), _hidden(caller, search), _latest(caller, search)]


def _groups(caller: Caller, search: Search, *, with_disagreements: bool = True) -> list[Select[Any]]:
    """Return the worklist's groups in their order, each with the longest wait first. Each is one range of an index.

    Any hidden or ungraded exam may be urgent, so those come next after the ones that are known to be.
    """
    exams = _of_priority(caller, search).where(Exam.image_count > 0)
    asked = select(OpinionRequest.exam_id).where(OpinionRequest.account_name == caller.account.name)
    urgent, *less_pressing = [_waiting(caller, search, priority) for priority in _WORST_FIRST]
    second_look = select(Exam.id).where(Exam.needs_second_look == true()).correlate(None)
    groups = [urgent, exams.where(Exam.id.in_(second_look)).order_by(Exam.last_received_at)]
    if with_disagreements:
        disagreed = select(Exam.id).where(Exam.readers_disagree == true()).correlate(None)
        groups.append(exams.where(Exam.id.in_(disagreed)).order_by(Exam.last_received_at))
    if search.priority is None:
        groups.append(_hidden(caller, search))
        groups.append(exams.where(_has_no_report()).order_by(Exam.unread_since))
    groups.append(exams.where(Exam.id.in_(asked)).order_by(Exam.last_received_at))
    return [*groups, *less_pressing]


def _to_read(caller: Caller) -> list[Select[Any]]:
    return _groups(caller, Search(), with_disagreements=False)


def _first_of(session: Session, groups: Sequence[Select[Any]], limit: int) -> list[str]:
    """List up to `limit` exams, group by group. An exam that is in two groups stands in the first.

    Its id settles a tie, so that the pages of a list fit together.
    """
    ids: dict[str, None] = {}
    for group in groups:
        if len(ids) < limit:
            ids |= dict.fromkeys(session.scalars(group.order_by(Exam.id).limit(limit)))
    return list(ids)[:limit]


def _waiting(caller: Caller, search: Search, priority: Priority) -> Select[Any]:
    waiting = _of_priority(caller, search).where(Exam.awaits_reading, Exam.priority == priority, ~hidden_from(caller))
    return waiting.order_by(Exam.unread_since)


def _hidden(caller: Caller, search: Search) -> Select[Any]:
    return _of_priority(caller, search).where(Exam.awaits_reading, hidden_from(caller)).order_by(Exam.unread_since)


def _has_no_report() -> ColumnElement[bool]:
    """The condition that an unsigned live exam's report has failed, or is long overdue, as when no worker runs."""
    is_stuck = (Exam.state == ExamState.FAILED) | (Exam.unread_since < now() - _LONGEST_GRADING)
    is_unsigned = Exam.unread_since.is_not(None) & (Exam.precedence != Precedence.HISTORICAL)
    return Exam.state.in_((*_IN_HAND, ExamState.FAILED)) & (Exam.revision == 0) & is_unsigned & is_stuck


def _is_free(caller: Caller) -> list[ColumnElement[bool]]:
    """Return the conditions that no other reader has an exam open and that the caller, if a reader, may sign it."""
    conditions: list[ColumnElement[bool]] = [~exists().where(Draft.exam_id == Exam.id, *_by_others(caller))]
    signs_for = caller.account.units_as(Role.READER)
    if signs_for:
        conditions.append(Exam.unit.in_(signs_for))
    return conditions


def _by_others(caller: Caller) -> tuple[ColumnElement[bool], ...]:
    return Draft.account_name != caller.account.name, Draft.open_at > now() - _STILL_OPEN


def _count(session: Session, exams: Select[Any]) -> int:
    return session.scalars(select(func.count()).select_from(exams.limit(_MOST_COUNTED).subquery())).one()
