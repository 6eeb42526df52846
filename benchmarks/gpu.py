"""A GPU's grades against the CPU's, and its speed through the network: `python -m benchmarks.gpu`.

It exits with 1 if a grade differs, and with 2 without CUDA. `--device cpu` runs the same batches on the CPU.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice

import torch

from benchmarks.grading import CAMERAS, photographs
from rop_clinical import ImageFindings
from rop_worker.errors import UserError
from rop_worker.grading.frame_pool import in_order
from rop_worker.grading.grader import GPU_BATCH, Grader, Request
from rop_worker.grading.networks.inputs import pixels_of
from rop_worker.grading.preprocess.view import find_view
from rop_worker.photographs import read_photograph

TARGET = 2000  # Images a second, on an H100.
TOLERANCE = 0.01  # In the ROP probability.
_GRADES = ("refusal", "looks_normal", "stage", "plus", "zone", "shows_temporal", "implied_laterality")


def differences(expected: ImageFindings, found: ImageFindings) -> Iterator[str]:
    names = [name for name in _GRADES if getattr(expected, name) != getattr(found, name)]
    if not _probability_gap(expected, found) <= TOLERANCE:
        names.append("rop_probability")
    for name in names:
        yield f"{found.source}: {name} is {getattr(found, name)}, but {getattr(expected, name)} on the CPU"


def images_a_second(grader: Grader, staged: Sequence[torch.Tensor], count: int) -> float:
    """From views on the host to the network's outputs back there, by the path that grading takes."""
    assert grader.batcher
    start = time.perf_counter()
    done = sum(1 for _ in in_order(grader.batcher.submit, islice(cycle(staged), count), 4 * grader.batcher.size))
    return done / (time.perf_counter() - start)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--photographs", type=int, default=48, help="how many to compare, from both cameras")
    parser.add_argument("--batch", type=int, default=GPU_BATCH)
    parser.add_argument("--batches", type=int, default=30, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args(arguments)
    try:
        grader = Grader(device=options.device, batch_size=options.batch)
    except UserError as error:
        print(f"Nothing was measured: {error}", file=sys.stderr)
        return 2
    on_gpu = grader.gpu_bytes > 0
    print(torch.cuda.get_device_name(options.device) if on_gpu else "The CPU, so this says nothing of a GPU")

    paths = islice(chain.from_iterable(zip(*map(photographs, CAMERAS), strict=False)), options.photographs)
    frames: list[Request] = [(read_photograph(path), path.name, None) for path in paths]
    both = zip(list(Grader(device="cpu").grade_many(frames)), grader.grade_many(frames), strict=True)
    pairs = [(expected.findings, found.findings) for expected, found in both]
    faults = [line for pair in pairs for line in differences(*pair)]
    gap = max(_probability_gap(*pair) for pair in pairs)
    print(*faults, f"{len(faults)} differences in {len(pairs)} photographs; ROP probability within {gap:.4f}", sep="\n")

    staged = [pixels_of(view) for rgb, _, _ in frames if (view := find_view(rgb))]
    count = options.batch * options.batches
    if on_gpu:
        images_a_second(grader, staged, count)  # cuDNN plans each new shape of batch.
    rates = [images_a_second(grader, staged, count) for _ in range(options.rounds)]
    assert grader.batcher
    print(
        f"Through the network, in batches of up to {grader.batcher.size}: {statistics.median(rates):.1f} images a "
        f"second ({min(rates):.1f} to {max(rates):.1f}); the target on an H100 is {TARGET}"
    )
    if on_gpu:
        start = time.perf_counter()
        graded = sum(1 for _ in grader.grade_many(frames * 10))
        print(
            f"With the measurements, on the CPU's cores: {graded / (time.perf_counter() - start):.0f} images a second"
        )
        print(f"GPU memory: {grader.gpu_bytes / 1e9:.1f} GB")
    return 1 if faults else 0


def _probability_gap(expected: ImageFindings, found: ImageFindings) -> float:
    return abs((expected.rop_probability or 0) - (found.rop_probability or 0))


if __name__ == "__main__":
    sys.exit(main())
