"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar for the length of the block. Yields a function that takes how much is done in all."""
    from rich import progress
    from rich.console import Console

    columns: list[str | progress.ProgressColumn] = [title, progress.BarColumn()]
    if total:
        count = progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn()
        columns += [count, progress.TimeRemainingColumn()]
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, disable=not (console.is_terminal or in_bytes)) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def counting(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar for the length of the block. Yields a function that takes how much more is done."""
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done += more
        show(done)

    with progress_bar(title, total) as show:
        yield advance
