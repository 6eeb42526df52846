"""Downloading a published set. Its folder appears only when all of it is there and can be read."""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rop_worker.datasets.credit import CREDIT, add_credit
from rop_worker.datasets.download.figshare import Article, ArticleFile, Figshare
from rop_worker.datasets.importers.archives import is_archive, unpack
from rop_worker.datasets.importers.published import Published
from rop_worker.datasets.importers.source import open_source
from rop_worker.datasets.notes import Notes
from rop_worker.files.atomic import put_in_place
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class RemoteSet:
    """The files that figshare offers for a set, each with its article."""

    published: Published
    files: tuple[tuple[Article, ArticleFile], ...]

    @property
    def size(self) -> int:
        """The size of the download, in bytes."""
        return sum(file.size for _, file in self.files)

    def credit(self, most_citations: int | None = None) -> str:
        """Return the set's licences and citations."""
        citations: dict[str, dict[str, None]] = {}
        for article, _ in self.files:
            citations.setdefault(article.licence, {})[article.citation] = None
        lines = [self.published.title]
        for licence, cited in citations.items():
            shown = list(cited)[:most_citations]
            lines += [f"Licence: {licence}", *(f"Cite: {citation}" for citation in shown)]
            if len(cited) > len(shown):
                lines.append(f"and {len(cited) - len(shown)} more, which go into {CREDIT}")
        return "\n".join(lines)


def look_up(host: Figshare, published: Published) -> RemoteSet:
    """Ask the host for a set's files. Raises UserError if it has none to give."""
    articles = host.articles(published.kind, published.number)
    files = []
    for article in articles:
        for file in article.files or ():
            if not published.only or file.name.lower() == published.only:
                files.append((article, file))
    withheld = [article.id for article in articles if article.files is None]
    if withheld and not (published.only and files):
        raise UserError(f"{published.name} cannot be fetched yet: figshare article {withheld[0]} is under embargo")
    if not files:
        raise UserError(f"{published.title} has no {published.only or 'files'}")
    return RemoteSet(published, tuple(files))


def is_fetched(published: Published, folder: Path) -> bool:
    """Whether the whole set is already in the folder."""
    return (folder / published.name / CREDIT).is_file()


def fetch(host: Figshare, offer: RemoteSet, folder: Path, show: Callable[[int], None]) -> None:
    """Download and unpack a set into `folder/<set>`. `show` is told the bytes so far."""
    name = offer.published.name
    downloads = folder / f".{name}.download"
    draft = folder / f".{name}.draft"
    if (folder / name).exists():
        raise UserError(f"{folder / name} is in the way; move it, or read it with `rop data import`")
    files = _download(host, offer, downloads, show)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        for path in files:
            target = draft / path.name
            if target.exists():  # Two articles have a file of this name.
                target = draft / f"{path.parent.name}-{path.name}"
            if is_archive(path):
                unpack(path, target)
            else:
                shutil.copyfile(path, target)
        offer.published.read(open_source(draft, draft), Notes())
        add_credit(draft, offer.credit())
        put_in_place(draft, folder / name)
    except UserError as error:
        raise UserError(f"{error}; the downloads are kept in {downloads}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    shutil.rmtree(downloads)


def _download(host: Figshare, offer: RemoteSet, folder: Path, show: Callable[[int], None]) -> list[Path]:
    """Download each file into a folder for its article, and return their paths."""
    paths = []
    finished_bytes = 0

    def show_total(bytes_of_file: int) -> None:
        show(finished_bytes + bytes_of_file)

    for article, file in offer.files:
        path = folder / str(article.id) / file.name
        host.download(file, path, show_total)
        paths.append(path)
        finished_bytes += file.size
    return paths


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other downloads out of the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another `rop data fetch` is writing to {folder}") from None
        yield
