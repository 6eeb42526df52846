"""The application: its routes, and the headers on every answer."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from rop_worker.web import api, operations, programme
from rop_worker.web.access import Room
from rop_worker.web.care import board, infants, letters, newborns, orders, visits
from rop_worker.web.failures import answer_failure
from rop_worker.web.imaging import rounds, uploads
from rop_worker.web.reading import bedside, exams, images, worklist
from rop_worker.web.sign_in import routes as sign_in

_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(room: Room) -> FastAPI:
    """Build the reading room's application. Its server adds `HEADERS` to every answer."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.room = room
    pages = (worklist, exams, images, board, infants, visits, bedside, rounds, uploads, orders, programme, operations)
    for module in (sign_in, *pages, newborns, letters, api):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    if room.settings.oidc_issuer:
        sign_in.add_provider(app, room.settings)
    for kind in (HTTPException, RequestValidationError, OperationalError, Exception):
        app.add_exception_handler(kind, answer_failure)
    return app
