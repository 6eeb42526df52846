"""The benchmark's table, which is printed a row at a time."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HEAD = (
    "| What (small; large) | Unit | Small | Large | Large, PostgreSQL | Release or peer, small | Ratio to it |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)
SMALL, LARGE, POSTGRESQL, OTHER = COLUMNS = ("small", "large", "postgresql", "other")


@dataclass
class Table:
    release: Path | None
    is_smallest: bool
    has_failed: bool = False

    def size(self, usual: int, smallest: int) -> int:
        return smallest if self.is_smallest else usual

    def row(self, what: str, work: Callable[[Any], float], inputs: Mapping[str, Any], unit="s", runs=3) -> None:
        """The median of what `work` returns for each column's input. The columns take turns."""
        with self.going_on(what):
            found: dict[str, list[float]] = {column: [] for column in inputs}
            for _ in range(self.size(runs, 1)):
                for column, given in inputs.items():
                    found[column].append(work(given))
            self.show(what, unit, {column: statistics.median(values) for column, values in found.items()})

    def time(self, what: str, work: Callable[[Any], object], inputs: Mapping[str, Any], unit="s", runs=3) -> None:
        """As `row`, for the time that `work` takes."""
        self.row(what, lambda given: seconds(lambda: work(given)) * {"s": 1, "ms": 1000}[unit], inputs, unit, runs)

    def heading(self, words: str) -> None:
        """Begin a group of rows."""
        print(f"| **{words}** | | | | | | |", flush=True)

    def show(self, what: str, unit: str, values: Mapping[str, float]) -> None:
        cells = [rounded(values[column]) if column in values else "" for column in COLUMNS]
        ratio = f"{values[SMALL] / values[OTHER]:.2f}" if OTHER in values else ""
        print("|", " | ".join([what, unit, *cells, ratio]), "|", flush=True)

    @contextmanager
    def going_on(self, what: str) -> Iterator[None]:
        """A failure becomes a row, with its traceback on standard error."""
        try:
            yield
        except Exception:  # noqa: BLE001 - the other rows are still worth having
            traceback.print_exc()
            self.has_failed = True
            print(f"| {what} | | failed | | | | |", flush=True)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spread(values: list[float], digits: int = 0) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def rounded(value: float) -> str:
    """Write a figure with about three digits."""
    if value < 10:
        return f"{value:.2f}"
    if value < 100:
        return f"{value:.1f}"
    return f"{value:,.0f}"
