"""The page that a person comes back to, after signing in or after a failure."""

import re
from urllib.parse import parse_qsl, urlencode

from fastapi import Request

_LONGEST_QUERY = 500  # The address must fit in a cookie during a sign-in at the provider.
# A search may hold a name, and `done` would tell the next person of something that they did not do.
_NOT_KEPT = ("words", "done")


def own_page(address: str) -> str:
    """Return this address if it can only be one of our own pages, and otherwise the worklist's."""
    path, _, query = address.partition("?")
    if not re.fullmatch(r"/|(/[a-z0-9.-]+)+", path) or path.startswith("/sign-"):
        return "/"
    filters = urlencode([(name, value) for name, value in parse_qsl(query) if name not in _NOT_KEPT])
    if not filters or len(filters) > _LONGEST_QUERY:
        return path
    return f"{path}?{filters}"


def page_behind(request: Request) -> str:
    """Return the address of the page that was asked for or, for a form, of the page that the form is on."""
    if request.method == "GET":
        return own_page(f"{request.url.path}?{request.url.query}")
    holder = re.match(r"/(exams|infants|orders)/[0-9a-f]{32}|/infants", request.url.path)
    return holder[0] if holder else "/"


def sign_in_address(wanted: str, refusal: str = "", wait_seconds: int = 0) -> str:
    """Return the address of the sign-in form, which leads on to the wanted page and says why it is shown."""
    query = {"next": wanted}
    if refusal:
        query["refused"] = refusal
    if wait_seconds:
        query["wait"] = str(wait_seconds)
    return f"/sign-in?{urlencode(query, safe='/')}"
