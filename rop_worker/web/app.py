"""The application: its routes, the headers on every answer, and what a failure looks like."""

import logging
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from rop_worker.web import api, board, exams, images, infants, programme, sign_in, worklist
from rop_worker.web.access import Room
from rop_worker.web.pages import go_to, page

log = logging.getLogger(__name__)

_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(room: Room) -> FastAPI:
    """The reading room. Its server adds `HEADERS` to every answer."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.room = room
    for module in (sign_in, worklist, exams, images, board, infants, programme, api):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    if room.settings.oidc_issuer:
        sign_in.add_provider(app, room.settings)
    for kind in (HTTPException, RequestValidationError, OperationalError, Exception):
        app.add_exception_handler(kind, _answer_failure)
    return app


def _answer_failure(request: Request, error: Exception) -> Response:
    status, message, headers = 500, "Something went wrong here. The log has the details.", None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        is_address = error.errors()[0]["loc"][0] == "path"
        status, message = (404, "There is no such page.") if is_address else (422, api.first_fault(error.errors()))
    elif isinstance(error, OperationalError):
        log.warning("the reading room got no answer from the ledger")
        status, message = 503, "The ledger does not answer. Try again in a moment."
    else:
        log.error("the reading room failed to answer a request", exc_info=error)
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": message}, status, headers)
    if status == HTTPStatus.UNAUTHORIZED:
        path = request.url.path if request.method == "GET" else request.url.path.rpartition("/")[0]
        return go_to(f"/sign-in?{urlencode({'next': path}, safe='/')}")
    return page(None, "error", status, title=HTTPStatus(status).phrase, message=message)
