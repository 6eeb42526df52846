"""Signing in with a password or through the hospital's OIDC provider, and signing out."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import delete
from starlette.middleware.sessions import SessionMiddleware

from rop_worker.config.settings import Settings
from rop_worker.config.web import Role
from rop_worker.ledger import Account, Action, AuditEntry, Token
from rop_worker.web.access import COOKIE, Body, Caller, SignedIn, read_form
from rop_worker.web.accounts import PROVIDER_PREFIX, check_password, digest, issue_token, revoke_tokens
from rop_worker.web.pages import go_to, page
from rop_worker.web.sign_in.addresses import own_page, sign_in_address
from rop_worker.web.sign_in.provider import FLOW_SECONDS, Identity, Provider
from rop_worker.web.sign_in.refusals import SignInRefusal, SignInRefused, refusal_in_words

log = logging.getLogger(__name__)
router = APIRouter()

_ID_TOKEN_COOKIE = "rop_id_token"  # It tells the provider whose session to end.
_LONGEST_COOKIE = 4000  # Browsers drop a cookie of over 4,096 bytes.


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    """Show the form, and why the last try was refused."""
    query = request.query_params
    return page(
        None,
        "sign_in",
        next=_wanted_page(request),
        has_provider=bool(request.app.state.room.settings.oidc_issuer),
        error=refusal_in_words(query.get("refused", ""), query.get("wait", "")),
    )


@router.post("/sign-in")
def sign_in(request: Request, body: Body) -> Response:
    """Begin a session for a local account."""
    form = read_form(body)
    try:
        account = check_password(request.app.state.room.ledger, form.get("name", ""), form.get("password", ""))
    except SignInRefused as refused:
        return _back_to_form(_wanted_page(request), refused)
    return _begin_session(request, account, _wanted_page(request))


@router.get("/session")
def is_signed_in(caller: SignedIn) -> Response:
    """Tell an open page that its session goes on. Once it has ended, the refusal makes the page leave the screen."""
    return Response(status_code=HTTPStatus.NO_CONTENT)


@router.post("/sign-out")
async def sign_out(caller: SignedIn) -> Response:
    """End this browser's session, and then the provider's."""
    await run_in_threadpool(_end_session, caller)
    request = caller.request
    address = None
    if caller.account.name.startswith(PROVIDER_PREFIX) and caller.room.settings.oidc_issuer:
        address = await _provider(request).sign_out_address(request.cookies.get(_ID_TOKEN_COOKIE))
    if address:
        # A page sends the browser on. Under our content policy, Chromium follows no form's redirect to another site.
        response: Response = page(None, "signed_out", address=address)
    else:
        response = go_to("/sign-in")
    response.delete_cookie(COOKIE)
    response.delete_cookie(_ID_TOKEN_COOKIE, path="/sign-out")
    return response


@router.get("/sign-in/oidc")
async def go_to_provider(request: Request) -> Response:
    """Begin the code flow."""
    provider = _provider(request)
    request.session["next"] = _wanted_page(request)
    try:
        return await provider.begin_sign_in(request)
    except SignInRefused as refused:
        return _back_to_form(_wanted_page(request), refused)


@router.get("/sign-in/oidc/callback")
async def return_from_provider(request: Request) -> Response:
    """Begin a session with the roles that the ID token's groups give."""
    provider = _provider(request)
    wanted = request.session.pop("next", "/")
    try:
        identity = await provider.finish_sign_in(request)
        account = await run_in_threadpool(_account_of, request, identity)
    except SignInRefused as refused:
        return _back_to_form(wanted, refused)
    response = await run_in_threadpool(_begin_session, request, account, wanted)
    if len(identity.id_token) <= _LONGEST_COOKIE:
        response.set_cookie(_ID_TOKEN_COOKIE, identity.id_token, path="/sign-out", **_cookie_flags(request))
    return response


def add_provider(app: FastAPI, settings: Settings) -> None:
    """Let an app sign in through the provider in these settings."""
    assert settings.oidc_client_secret
    app.state.provider = Provider(settings)
    app.add_middleware(
        SessionMiddleware,
        secret_key=digest(f"flow {settings.oidc_client_secret.get_secret_value()}"),
        session_cookie="rop_oidc",
        max_age=FLOW_SECONDS,
        path="/sign-in",
        https_only=_is_https(settings),
    )


def _provider(request: Request) -> Provider:
    if not request.app.state.room.settings.oidc_issuer:
        raise HTTPException(HTTPStatus.NOT_FOUND, "No sign-in provider is set up.")
    return request.app.state.provider


def _account_of(request: Request, identity: Identity) -> Account:
    """Store the account as the provider describes it now. Without a role, end its sessions and raise SignInRefused."""
    name = PROVIDER_PREFIX + identity.subject
    with request.app.state.room.ledger.write(lock="sign-in") as session:
        if identity.roles:
            return session.merge(_new_account(name, identity))
        if identity.has_too_many_groups:  # It may still have its roles, so its drafts are kept.
            log.warning("a sign-in was refused: the OIDC provider left out the groups, as there are too many")
            refusal = SignInRefusal.TOO_MANY_GROUPS
            revoke_tokens(session, name)
        else:
            refusal = SignInRefusal.NO_GROUP
            session.execute(delete(Account).where(Account.name == name))
        session.add(AuditEntry(action=Action.DECLINED, peer=name, what="sign-in", detail=refusal))
    raise SignInRefused(refusal)


def _new_account(name: str, identity: Identity) -> Account:
    """Build the account. A reader without a name becomes a coordinator, who can do all that a reader can but sign."""
    account = Account(name=name, full_name=identity.full_name, roles=dict(identity.roles))
    if account.has(Role.READER) and not account.full_name:
        log.warning("a reader cannot sign: have the OIDC provider put the person's name in its ID token")
        account.roles[Role.COORDINATOR] = account.units_as(Role.READER, Role.COORDINATOR)
        del account.roles[Role.READER]
    return account


def _begin_session(request: Request, account: Account, path: str) -> Response:
    """Sign the browser in. Whoever was signed in there before no longer is."""
    with request.app.state.room.ledger.write() as session:
        session.execute(delete(Token).where(Token.digest == digest(request.cookies.get(COOKIE, ""))))
        secret = issue_token(session, account, is_session=True)
        session.add(
            AuditEntry(action=Action.SIGNED_IN, peer=account.name, what="reading room", detail=account.full_name)
        )
    response = go_to(path)
    response.set_cookie(COOKIE, secret, **_cookie_flags(request))
    response.delete_cookie(_ID_TOKEN_COOKIE, path="/sign-out")
    return response


def _end_session(caller: Caller) -> None:
    with caller.room.ledger.write() as session:
        session.execute(delete(Token).where(Token.digest == digest(caller.request.cookies.get(COOKIE, ""))))
        session.add(AuditEntry(action=Action.SIGNED_OUT, peer=caller.account.name, what="reading room"))


def _back_to_form(wanted: str, refused: SignInRefused) -> Response:
    return go_to(sign_in_address(wanted, refused.refusal, refused.wait_seconds))


def _wanted_page(request: Request) -> str:
    return own_page(request.query_params.get("next", ""))


def _cookie_flags(request: Request) -> dict[str, Any]:
    return {"httponly": True, "samesite": "lax", "secure": _is_https(request.app.state.room.settings)}


def _is_https(settings: Settings) -> bool:
    return settings.web_tls or settings.web_url.startswith("https:")
