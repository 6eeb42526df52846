"""figshare's public API, and downloads that resume."""

import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import httpx

from rop_worker import __version__
from rop_worker.files.atomic import put_in_place, sync
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

T = TypeVar("T")

PAUSE_SECONDS = 1.0  # figshare asks for at most a request a second.
_TRIES = 5  # In a row, without a further byte.
_LONGEST_WAIT = 120
_PAGE_SIZE = 100
_DEFAULT_PAGE_SIZE = 10


@dataclass(frozen=True)
class ArticleFile:
    """A file of an article."""

    name: str
    size: int
    url: str
    md5: str


@dataclass(frozen=True)
class Article:
    """A figshare article: files that are published under one licence and citation."""

    id: int
    licence: str
    citation: str
    files: tuple[ArticleFile, ...] | None  # None under embargo.


class _TransientError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


def open_client() -> httpx.Client:
    """Open an HTTP client that keeps to figshare's rate limit, through redirects too."""
    last = -PAUSE_SECONDS

    def pace(_: httpx.Request) -> None:
        nonlocal last
        time.sleep(max(0, last + PAUSE_SECONDS - time.monotonic()))
        last = time.monotonic()

    headers = {"User-Agent": f"rop-worker/{__version__}", "Accept-Encoding": "identity"}
    return httpx.Client(follow_redirects=True, timeout=60, headers=headers, event_hooks={"request": [pace]})


class Figshare:
    """A client that retries transient failures."""

    def __init__(self, client: httpx.Client, api: str) -> None:
        self._client = client
        self._api = api.rstrip("/")

    def articles(self, kind: str, number: int) -> list[Article]:
        """Return the article with this number or, if `kind` is a collection, all of that collection's articles."""
        try:
            if kind == "article":
                return [self._article(number)]
            return [self._article(int(item["id"])) for item in self._pages(f"/collections/{number}/articles")]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{self._api} does not answer as figshare's API does") from None

    def download(self, file: ArticleFile, target: Path, show: Callable[[int], None]) -> None:
        """Download a file. `target` appears only once its checksum is right. `show` is told the bytes so far."""
        if target.is_file() and _is_whole(target, file):
            show(file.size)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        part = target.with_name(f".{target.name}.part")
        for _ in range(2):  # What an earlier run left may be of an older version.
            part.touch()
            self._retry(lambda: self._continue(file, part, show), file.name, lambda: part.stat().st_size)
            if _is_whole(part, file):
                sync(part)
                put_in_place(part, target)
                return
            part.unlink()
        raise UserError(f"{file.name} came twice with the wrong size or checksum, and was deleted")

    def _article(self, number: int) -> Article:
        record = self._get(f"/articles/{number}")
        licence = record.get("license") or {}
        files = record.get("files")
        if files and len(files) >= _DEFAULT_PAGE_SIZE:  # The record may hold only the first page.
            files = self._pages(f"/articles/{number}/files")
        return Article(
            number,
            printable(f"{licence.get('name') or 'not stated'} {licence.get('url') or ''}"),
            printable(record.get("citation") or record.get("title") or f"figshare article {number}"),
            None if files is None else tuple(map(_file, files)),
        )

    def _pages(self, path: str) -> list[Any]:
        """Return the items of every page of a list.

        No total is given, and a host may serve smaller pages than asked, so it goes on until a page has nothing new.
        """
        items: dict[str, Any] = {}
        for page in count(1):
            before = len(items)
            items |= {repr(item): item for item in self._get(path, page=page, page_size=_PAGE_SIZE)}
            if len(items) == before:
                break
        return list(items.values())

    def _get(self, path: str, **query: int) -> Any:
        url = self._api + path
        return self._retry(lambda: _checked(self._client.get(url, params=query), url), url, lambda: 0).json()

    def _continue(self, file: ArticleFile, part: Path, show: Callable[[int], None]) -> None:
        """Download the rest of a file, after the bytes that `part` has already."""
        have = part.stat().st_size
        if have >= file.size:
            return
        headers = {"Range": f"bytes={have}-"} if have else {}
        with self._client.stream("GET", file.url, headers=headers) as response:
            if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            resumed = _checked(response, file.name).status_code == httpx.codes.PARTIAL_CONTENT
            mode = "ab" if resumed else "wb"
            with part.open(mode) as output:
                for block in response.iter_bytes():
                    output.write(block)
                    if output.tell() > file.size:
                        return
                    show(output.tell())
                if output.tell() < file.size:
                    raise _TransientError("the connection closed early")

    def _retry(self, attempt: Callable[[], T], what: str, progress: Callable[[], int]) -> T:
        """Call `attempt` until it succeeds, waiting longer each time. A try that makes `progress` is no failure."""
        failures = 0
        furthest = progress()
        while True:
            try:
                return attempt()
            except (httpx.UnsupportedProtocol, httpx.InvalidURL, httpx.TooManyRedirects) as error:
                raise UserError(f"{what} cannot be fetched: {error}") from None
            except (httpx.RequestError, _TransientError) as error:
                failures += 1
                if progress() > furthest:
                    failures = 0
                    furthest = progress()
                if failures == _TRIES:
                    reason = str(error) or "no answer"
                    raise UserError(f"{what} cannot be fetched: {reason}; run the command again to resume") from None
                asked = error.wait if isinstance(error, _TransientError) else 0
                time.sleep(min(_LONGEST_WAIT, max(asked, PAUSE_SECONDS * (2**failures - 1))))


def _checked(response: httpx.Response, what: str) -> httpx.Response:
    status = f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
    if response.is_server_error or response.status_code in (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.ACCEPTED):
        wait = response.headers.get("Retry-After", "")
        seconds = int(wait) if wait.isdecimal() else 0
        raise _TransientError(status, seconds)
    if not response.is_success:
        raise UserError(f"{what} cannot be fetched: {status}")
    return response


def _file(record: Any) -> ArticleFile:
    name = re.sub(r"[/\\]", "_", printable(record["name"])).lstrip(".") or "file"
    md5 = record.get("computed_md5") or record.get("supplied_md5") or ""
    return ArticleFile(name, int(record["size"]), str(record["download_url"]), md5.lower())


def _is_whole(path: Path, file: ArticleFile) -> bool:
    if path.stat().st_size != file.size:
        return False
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return file.md5 in ("", digest.hexdigest())
