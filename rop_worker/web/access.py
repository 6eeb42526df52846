"""Decides who is asking, and what they may see and do.

Every route but the sign-in has a parameter of one of the types at the end of this file, such as `Reader`.
"""

import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Path, Request
from sqlalchemy import ColumnElement, true, update
from sqlalchemy.orm import Session
from starlette.datastructures import ImmutableMultiDict

from rop_clinical import AdviceTable
from rop_worker.config.settings import Settings
from rop_worker.config.web import Role
from rop_worker.intake.importing import Importer
from rop_worker.ledger import Account, Action, AuditEntry, Exam, Infant, Ledger, Token, now
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.writer import Actor
from rop_worker.web.accounts import LONGEST_SESSION, digest
from rop_worker.web.reading.decoder import PictureDecoder

COOKIE = "rop_session"
KEEPERS = (Role.READER, Role.COORDINATOR)  # Those who may change an infant's record.
STAFF = (*KEEPERS, Role.ADMIN, Role.VIEWER)  # Those who may see results.
ON_ROUND = (Role.IMAGER, *KEEPERS)  # Those who may take and bring in photographs.
_MAX_BODY_BYTES = 64_000
_SAME_VIEW_SECONDS = 300

Typed = ImmutableMultiDict[str, str]  # What was typed into a form, by the names of its fields.
Id = Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]
_Row = TypeVar("_Row", Exam, Infant)


@dataclass(frozen=True)
class Room:
    """The settings and services that all requests share."""

    settings: Settings
    ledger: Ledger
    spool: Spool
    decoder: PictureDecoder
    advice: Mapping[str, AdviceTable]  # By unit.
    importer: Importer
    audited: dict[tuple[str, ...], float] = field(default_factory=dict)  # When each recent view was entered.

    def advice_for(self, unit: str) -> AdviceTable:
        """Return a unit's guideline. A unit that is no longer in the settings has the site's."""
        return self.advice.get(unit, self.advice[""])


@dataclass(frozen=True)
class Caller:
    """One request, from an account with a role that allows it."""

    request: Request
    room: Room
    account: Account
    allowed_roles: tuple[Role, ...]  # The roles that this route is for.
    csrf: str
    body: bytes
    form: Typed

    @property
    def actor(self) -> Actor:
        """The caller and the reason that they typed, for the audit trail."""
        return Actor(self.account.name, self.text("reason"))

    @property
    def units(self) -> list[str]:
        """The named units that the caller may see."""
        return self.account.units_as(*self._seeing_roles) or list(self.room.settings.units)

    @property
    def _seeing_roles(self) -> tuple[Role, ...]:
        """The roles that let the caller see a unit on this route. An imager sees only the routes of the round."""
        if Role.IMAGER in self.allowed_roles:
            return self.allowed_roles
        return STAFF

    def sees(self, unit: str) -> bool:
        """Whether this route may show the caller a unit's infants."""
        return self.account.has(*self._seeing_roles, unit=unit)

    @property
    def filters(self) -> Typed:
        """A list's filters, which are in its address, and its search, which is posted."""
        in_address = [(name, value) for name, value in self.request.query_params.multi_items() if name != "words"]
        return Typed([*in_address, *self.form.multi_items()])

    def may_act_in(self, unit: str) -> bool:
        """Whether the caller has one of this route's roles in a unit. Seeing a unit is not enough to change it."""
        return self.account.has(*self.allowed_roles, unit=unit)

    def chosen_unit(self, filters: Typed) -> str:
        """Return the unit that a list is filtered by, or "" for all. A mistyped one must not give an empty list."""
        unit = filters.get("unit", "")
        if unit and unit not in self.units:
            raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such unit among yours.")
        return unit

    def text(self, name: str) -> str:
        """Return what was typed in a field."""
        return self.form.get(name, "").strip()

    def within(self, table: type[Exam | Infant], unit: str = "") -> ColumnElement[bool]:
        """Return the SQL condition for the rows that the caller may see, of one unit or of all."""
        units = self.account.units_as(*self._seeing_roles)
        allowed = table.unit.in_(units) if units else true()
        if unit:
            return allowed & (table.unit == unit)
        return allowed

    def has_received(self, survivor: Infant) -> bool:
        """Whether this record was transferred to one of the caller's units, which may then see its whole history."""
        return survivor.transferred_at is not None and self.sees(survivor.unit)

    def find_followed(self, session: Session, infant_id: str) -> Infant:
        """Find an infant whose record the caller may change. After a transfer, only the receiving unit may."""
        infant = self.find(session, Infant, infant_id)
        survivor = session.get_one(Infant, infant.record_id)
        if survivor.transferred_at and not self.may_act_in(survivor.unit):
            raise HTTPException(HTTPStatus.FORBIDDEN, "Another unit follows this infant now, so tell that unit.")
        return infant

    def find(self, session: Session, table: type[_Row], key: str) -> _Row:
        """Find an exam or an infant. One of another unit is answered as one that does not exist.

        The history of an infant who was transferred here can be seen, and only the unit that made it can change it.
        """
        row = session.get(table, key)
        if row is not None and self.allowed_roles == STAFF and not self.sees(row.unit):
            infant = row.infant if isinstance(row, Exam) else row
            if self.has_received(session.get_one(Infant, infant.record_id)):
                return row
        if row is None or not self.sees(row.unit):
            raise HTTPException(HTTPStatus.NOT_FOUND, f"There is no such {table.__name__.lower()} in your units.")
        if not self.may_act_in(row.unit):
            raise HTTPException(
                HTTPStatus.FORBIDDEN, f"This is for the role {' or '.join(self.allowed_roles)} in that unit."
            )
        return row

    def audit_view(self, what: str, exam_id: str = "", infant_id: str = "") -> None:
        """Enter a view in the audit trail, unless this account had the same one in the last few minutes."""
        audited = self.room.audited
        for earlier, at in list(audited.items()):
            if time.monotonic() - at > _SAME_VIEW_SECONDS:
                audited.pop(earlier, None)
        view = (self.account.name, what, exam_id, infant_id)
        if view in audited:
            return
        entry = AuditEntry(action=Action.VIEWED, peer=self.account.name, what=what)
        entry.exam_id = exam_id or None
        entry.infant_id = infant_id or None
        with self.room.ledger.write() as session:
            session.add(entry)
        audited[view] = time.monotonic()


async def _leave_body(request: Request) -> bytes:
    """Read nothing, but refuse a request that another site made the browser send."""
    if request.method == "POST" and request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise HTTPException(HTTPStatus.FORBIDDEN, "Another site sent this request, so nothing was changed.")
    return b""


async def read_body(request: Request) -> bytes:
    """Read a small body. A large one is refused, and so is a request that another site made the browser send."""
    body = await _leave_body(request)
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise HTTPException(413, f"A request may hold at most {_MAX_BODY_BYTES:,} bytes.")
    return body


Body = Annotated[bytes, Depends(read_body)]


def read_form(body: bytes) -> Typed:
    """Parse a form's fields, without the NUL characters that PostgreSQL cannot store."""
    pairs = parse_qsl(body.decode(errors="replace"))
    return Typed([(name.replace("\0", ""), value.replace("\0", "").replace("\r\n", "\n")) for name, value in pairs])


def signed_in_caller(request: Request) -> Caller | None:
    """Find whoever this browser is signed in as, only so that an error page can show their navigation."""
    room: Room = request.app.state.room
    secret = request.cookies.get(COOKIE, "")
    token = _live_token(room, secret, is_session=True)
    if token is None:
        return None
    return Caller(request, room, token.account, (), _csrf_token(secret), b"", Typed())


def _allow(*roles: Role, body_from: Callable[[Request], Awaitable[bytes]] = read_body) -> Any:
    """Return the dependency that gives a route its Caller, and refuses anyone who has none of these roles."""

    def admit(request: Request, body: Annotated[bytes, Depends(body_from)]) -> Caller:
        room: Room = request.app.state.room
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        is_session = scheme.lower() != "bearer"
        secret = request.cookies.get(COOKIE, "") if is_session else bearer.strip()
        token = _live_token(room, secret, is_session=is_session)
        if token is None:
            raise HTTPException(HTTPStatus.UNAUTHORIZED, "Sign in first.", {"WWW-Authenticate": "Bearer"})
        caller = Caller(request, room, token.account, roles, _csrf_token(secret), body, read_form(body))
        request.state.caller = caller  # For an error page.
        if not token.account.has(*roles):
            raise HTTPException(HTTPStatus.FORBIDDEN, f"This is for the role {' or '.join(roles)}.")
        if is_session:
            _require_page_of_this_session(caller)
        if "x-unattended" not in request.headers:  # A page that updates itself must not keep its session alive.
            _mark_used(room, token)
        return caller

    return Depends(admit)


def _csrf_token(secret: str) -> str:
    return digest(f"form {secret}")


def _require_page_of_this_session(caller: Caller) -> None:
    """Refuse a form without this session's token, and any request from a tab that the last person left open."""
    offered = caller.form.get("csrf") or caller.request.headers.get("x-csrf-token", "")
    if caller.request.method != "POST" and not offered:
        return
    if not hmac.compare_digest(offered.encode(), caller.csrf.encode()):
        raise HTTPException(HTTPStatus.FORBIDDEN, "This form is from an earlier session. Open its page again.")


def _live_token(room: Room, secret: str, *, is_session: bool) -> Token | None:
    with room.ledger.read() as session:
        token = session.get(Token, digest(secret))
    if token is None or token.is_session != is_session:
        return None
    if not is_session:
        return token  # A program's token lasts until it is revoked.
    idle = timedelta(minutes=room.settings.web_idle_minutes)
    ends_at = min(token.used_at + idle, token.created_at + LONGEST_SESSION)
    return token if now() < ends_at else None


def _mark_used(room: Room, token: Token) -> None:
    """Keep a session alive. Each write waits for the disk, so it is done once in a twentieth of the idle time."""
    if now() - token.used_at > timedelta(minutes=room.settings.web_idle_minutes) / 20:
        with room.ledger.write() as session:
            session.execute(update(Token).where(Token.digest == token.digest).values(used_at=now()))


SignedIn = Annotated[Caller, _allow(*Role)]
Anyone = Annotated[Caller, _allow(*STAFF)]
OnRound = Annotated[Caller, _allow(*ON_ROUND)]
Uploader = Annotated[Caller, _allow(*ON_ROUND, body_from=_leave_body)]  # Its route reads the body, which is large.
Reader = Annotated[Caller, _allow(Role.READER)]
Keeper = Annotated[Caller, _allow(*KEEPERS)]
Admin = Annotated[Caller, _allow(Role.ADMIN)]
