"""Answers a failed request: with one line for a program, and for a person with a page that says what did not happen."""

import logging
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from starlette.exceptions import HTTPException

from rop_worker.web.access import COOKIE, signed_in_caller
from rop_worker.web.api import first_fault
from rop_worker.web.pages import go_to, page
from rop_worker.web.sign_in.addresses import own_page, page_behind, sign_in_address
from rop_worker.web.sign_in.refusals import SignInRefusal

log = logging.getLogger(__name__)


class _Headings(NamedTuple):
    """An error page's heading. A fault of our own can come after the commit, so its heading is less sure."""

    after_refusal: str
    after_fault: str


_NOT_SIGNED = _Headings("Nothing was signed", "Your reading may not have been signed")
_NOT_SHOWN = _Headings("This page was not opened", "This page could not be shown")
_NOT_SAVED = _Headings("Nothing was changed", "Your change may not have been saved")
# The key is the last part of a form's address.
_HEADINGS = {
    "readings": _NOT_SIGNED,
    "bedside-exams": _NOT_SIGNED,
    "sign-in": _Headings("You were not signed in", "You were not signed in"),
    "sign-out": _Headings("You were not signed out", "You may still be signed in"),
    "infants": _NOT_SHOWN,  # A search.
    "": _NOT_SHOWN,
}


def answer_failure(request: Request, error: Exception) -> Response:
    """Answer a request that raised this error."""
    status, message = _explain(error)
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        headers = error.headers if isinstance(error, HTTPException) else None
        return JSONResponse({"detail": message}, status, headers)
    if status == HTTPStatus.UNAUTHORIZED:
        was_change = _headings(request) in (_NOT_SIGNED, _NOT_SAVED)
        refusal = SignInRefusal.SESSION_ENDED if was_change else ""
        return go_to(sign_in_address(page_behind(request), refusal))
    if status == HTTPStatus.FORBIDDEN and request.method == "GET" and request.url.path == "/":
        return go_to("/round")  # Only an imager may not see the worklist.
    if status >= 500 and request.method == "POST" and request.url.path == "/sign-in":
        # Reloading an error page would send the password again, perhaps for the next person.
        wanted = own_page(request.query_params.get("next", ""))
        return go_to(sign_in_address(wanted, SignInRefusal.SERVER_FAILED))
    return _error_page(request, error, status, message)


def _explain(error: Exception) -> tuple[int, str]:
    """Return the status and the message for an error. A fault of our own is also logged."""
    if isinstance(error, HTTPException):
        if error.detail in (HTTPStatus.NOT_FOUND.phrase, HTTPStatus.METHOD_NOT_ALLOWED.phrase):  # From the router.
            return error.status_code, "There is no such page."
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        if error.errors()[0]["loc"][0] == "path":
            return HTTPStatus.NOT_FOUND, "There is no such page."
        return HTTPStatus.UNPROCESSABLE_ENTITY, first_fault(error.errors())
    if isinstance(error, OperationalError):
        log.warning("the reading room got no answer from the ledger")
        return HTTPStatus.SERVICE_UNAVAILABLE, "The ledger does not answer. Try again in a moment."
    log.error("the reading room failed to answer a request", exc_info=error)
    return HTTPStatus.INTERNAL_SERVER_ERROR, "Something went wrong here. The log has the details."


def _headings(request: Request) -> _Headings:
    if request.method != "POST":
        return _NOT_SHOWN
    return _HEADINGS.get(request.url.path.rpartition("/")[2], _NOT_SAVED)


def _error_page(request: Request, error: Exception, status: int, message: str) -> Response:
    caller = getattr(request.state, "caller", None)
    if caller is None and not isinstance(error, OperationalError):  # Do not wait for a silent ledger twice.
        with suppress(SQLAlchemyError):
            caller = signed_in_caller(request)
    is_fault = status >= 500
    headings = _headings(request)
    title = headings.after_fault if is_fault else headings.after_refusal
    can_go_back = is_fault or (request.method == "POST" and status != HTTPStatus.NOT_FOUND)
    back = page_behind(request) if can_go_back else "/"
    return page(
        caller,
        "error",
        status,
        title=title,
        message=message,
        back=back,
        is_retry=is_fault and request.method == "GET",
        may_be_signed_in=is_fault and COOKIE in request.cookies,
        done=None,
    )
