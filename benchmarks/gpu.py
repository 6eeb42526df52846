"""What a machine's cores and its GPU are worth: `python -m benchmarks.gpu`. It runs with or without a GPU.

There is a column for 1, 2, 4 and more cores, and one for the GPU with all the cores. Without CUDA, a stand-in of fixed
delay takes the GPU's place in the rows where it can. It exits with 1 if any grade differs from that on one core.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import psutil
import torch

from benchmarks.grading import CAMERAS, as_dicom, findings_of, photographs
from benchmarks.installation import Pacs, Visit, new_visit, peak_mb, service_in, started
from benchmarks.peers import PublishedNetworks
from benchmarks.table import rounded, seconds
from harness.service import Service
from harness.stand_in_gpu import StandInModel
from rop_clinical import ImageFindings
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.cores import usable_cores
from rop_worker.grading.inference.batching import SIZES
from rop_worker.grading.inference.interface import ComputedBatch, NetworkName
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.preprocess.view import find_view
from rop_worker.pipeline.grade.messages import Model
from rop_worker.pipeline.grade.pool import GradingPool

TOLERANCE = 0.01  # In the ROP probability.
_GRADES = ("refusal", "looks_normal", "stage", "plus", "zone", "shows_temporal", "implied_laterality")
_EXAM = 12
_PEERS_BATCH = 32
_SENDERS = 4


@dataclass(frozen=True)
class Column:
    name: str
    cores: int
    model: Model

    @property
    def is_stand_in(self) -> bool:
        return isinstance(self.model, StandInModel)

    @property
    def is_on_cuda(self) -> bool:
        return self.model.device == "cuda"

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """This thread, and whatever it starts meanwhile, has only the column's cores."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[: self.cores])
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)


class Benchmark:
    """Prints the table a row at a time. The columns take turns, so that a machine's moods favour none."""

    def __init__(self, columns: Sequence[Column], folder: Path, rounds: int) -> None:
        self._columns = columns
        self._folder = folder
        self._rounds = rounds
        self._real_columns = [column for column in columns if not column.is_stand_in]
        print("| | " + " | ".join(column.name for column in columns) + " |")
        print("|---|" + "--:|" * len(columns), flush=True)

    def grader(self, compared: int) -> list[str]:
        """Rows for the pool, from files to findings. Returns the grades that differ from those of the first column."""
        paths = chain.from_iterable(zip(*map(photographs, CAMERAS), strict=False))
        mixed = [as_dicom(path, self._folder) for path in islice(paths, compared)]
        exam = mixed[::2][:_EXAM]  # The RetCam's.
        batches: dict[Column, list[ComputedBatch]] = {column: [] for column in self._columns}
        with ExitStack() as stack:
            pools = {}
            for column in self._columns:
                with column.pinned():
                    pool = GradingPool(column.model, column.cores, on_batch=batches[column].append)
                    pools[column] = stack.enter_context(pool)
            found = {column: findings_of(pool, mixed) for column, pool in pools.items()}
            for each in batches.values():
                each.clear()

            def images_a_second(column: Column) -> float:
                files = exam * column.cores * (1 if column.model.device == "cpu" else 4)
                return len(files) / seconds(lambda: findings_of(pools[column], files))

            self._row("Whole grader, images a second", images_a_second, self._columns)
        used = {column: each for column, each in batches.items() if each}
        mean_sizes = {}
        for column, each in used.items():
            mean_sizes[column] = statistics.mean(batch.views for batch in each)
        self._show("Frames in a batch, mean", mean_sizes)
        self._show("GPU memory, MB", {c: each[-1].gpu_bytes / 1e6 for c, each in used.items() if c.is_on_cuda})
        expected = found[self._columns[0]]
        faults = []
        counts = {}
        for column, findings in found.items():
            lines = []
            for pair in zip(expected, findings, strict=True):
                lines += differences(*pair)
            counts[column] = str(len(lines))
            faults += [f"{column.name}: {line}" for line in lines]
        self._show(f"Grades that differ, in {len(mixed)} photographs", counts)
        return faults

    def networks(self) -> None:
        """Rows for the forward passes alone, ours and the published pair's."""
        rgb = read_photograph(photographs("retcam")[0])
        pixels = find_view(rgb).pixels
        devices = {column.model.device for column in self._real_columns}
        ours = {device: load_networks(None, device) for device in devices}
        peers = {device: PublishedNetworks(rgb, device=device) for device in devices}

        def our_rate(column: Column) -> float:
            at_once = 2 * SIZES[-1] if column.is_on_cuda else column.cores
            views = [pixels] * at_once * (20 if column.is_on_cuda else 4)
            run = partial(ours[column.model.device].run, NetworkName.GRADING)
            with ThreadPoolExecutor(at_once) as threads:
                return len(views) / seconds(lambda: list(threads.map(run, views)))

        def peers_rate(column: Column, batch: int) -> float:
            peer = partial(peers[column.model.device], batch=batch, threads=column.cores)
            passes = 10 if column.is_on_cuda else 1
            with ThreadPoolExecutor(1) as thread:  # A new one, so that torch's own threads are pinned too.
                thread.submit(peer).result()
                return passes * batch / seconds(lambda: [thread.submit(peer).result() for _ in range(passes)])

        on_cuda = [column for column in self._columns if column.is_on_cuda]
        self._row("Our network alone, images a second", our_rate, self._real_columns)
        self._row("ResNet-101 with Faster R-CNN, singly", partial(peers_rate, batch=1), self._real_columns)
        self._row(f"The same in batches of {_PEERS_BATCH}", partial(peers_rate, batch=_PEERS_BATCH), on_cuda)

    def service(self) -> None:
        """Rows for `rop serve`. The senders and Orthanc share its cores."""
        with ExitStack() as stack:
            sites = {}
            for column in self._real_columns:
                with column.pinned():
                    pacs = stack.enter_context(Pacs(self._folder))
                    service = service_in(self._folder, send_to=pacs.url, quiet_seconds=1, device=column.model.device)
                    stack.enter_context(started(service))
                    sites[column] = _Site(self._folder, service, pacs)
            for exam in ("first", "second", "third"):
                what = f"Last image to the PACS with a 1 s quiet period, {exam} exam, s"
                self._row(what, lambda column: sites[column].wait_after_last_image(), sites, rounds=1)

            def exams_an_hour(column: Column) -> float:
                return sites[column].exams_an_hour(_SENDERS * max(1, column.cores // (1 if column.cores < 4 else 2)))

            self._row("`rop serve`, exams an hour", exams_an_hour, sites)
            self._show("Its main process, CPU seconds an exam", {c: s.main_seconds for c, s in sites.items()})
            self._show("Its peak memory, MB", {column: peak_mb(site.service) for column, site in sites.items()})

    def _row(
        self, what: str, work: Callable[[Column], float], columns: Sequence[Column], rounds: int | None = None
    ) -> None:
        found: dict[Column, list[float]] = {column: [] for column in columns}
        for _ in range(rounds or self._rounds):
            for column in columns:
                with column.pinned():
                    found[column].append(work(column))
        self._show(what, {column: statistics.median(values) for column, values in found.items()})

    def _show(self, what: str, values: Mapping[Column, float | str]) -> None:
        if values:
            cells = {column: value if isinstance(value, str) else rounded(value) for column, value in values.items()}
            print("|", " | ".join([what, *(cells.get(column, "") for column in self._columns)]), "|", flush=True)


@dataclass
class _Site:
    folder: Path
    service: Service
    pacs: Pacs
    main_seconds: float = 0  # Of the process that receives, keeps the ledger and delivers, which no core can help.

    def wait_after_last_image(self) -> float:
        visit = self._new_visit()
        self.service.send(*visit.files)
        return seconds(lambda: self.pacs.wait_for_report(visit))

    def exams_an_hour(self, exams: int) -> float:
        """From the first image sent until Orthanc has the last report."""
        visits = [self._new_visit() for _ in range(exams)]
        main = psutil.Process(self.service.process.pid)

        def send_and_wait() -> None:
            with ThreadPoolExecutor(_SENDERS) as senders:
                list(senders.map(lambda visit: self.service.send(*visit.files), visits))
            for visit in visits:
                self.pacs.wait_for_report(visit)

        before = main.cpu_times()
        taken = seconds(send_and_wait)
        after = main.cpu_times()
        self.main_seconds = (after.user + after.system - before.user - before.system) / exams
        return 3600 * exams / taken

    def _new_visit(self) -> Visit:
        return new_visit(self.folder, _EXAM)


def differences(expected: ImageFindings, found: ImageFindings) -> Iterator[str]:
    names = [name for name in _GRADES if getattr(expected, name) != getattr(found, name)]
    if not abs((expected.rop_probability or 0) - (found.rop_probability or 0)) <= TOLERANCE:
        names.append("rop_probability")
    for name in names:
        yield f"{found.source}: {name} is {getattr(found, name)}, but {getattr(expected, name)} on one core"


def columns_for(counts: Sequence[int]) -> list[Column]:
    columns = [Column(f"{count} core{'s' if count > 1 else ''}", count, Model(device="cpu")) for count in counts]
    if torch.cuda.is_available():
        return [*columns, Column(f"{torch.cuda.get_device_name()} and {counts[-1]}", counts[-1], Model(device="cuda"))]
    return [*columns, Column(f"A stand-in GPU and {counts[-1]}", counts[-1], StandInModel())]


def main(arguments: Sequence[str] | None = None) -> int:
    most = usable_cores()
    doublings = sorted({most, *(2**power for power in range(most.bit_length()))})
    parts = ("grader", "networks", "service")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, nargs="+", default=doublings, help="by default 1, 2, 4 and so on")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="the service needs the test tools")
    parser.add_argument("--photographs", type=int, default=48, help="how many to compare, from both cameras")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(columns_for(options.cores), Path(folder), options.rounds)
        if "service" in options.parts:
            benchmark.service()
        if "grader" in options.parts:
            faults = benchmark.grader(options.photographs)
        if "networks" in options.parts:
            benchmark.networks()
    print(*faults, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
