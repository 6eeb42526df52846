"""The search for duplicates, and grading against the forward passes of the published networks."""

import random
from pathlib import Path
from statistics import median

from benchmarks import grading
from benchmarks.table import LARGE, OTHER, SMALL, Table
from rop_worker.datasets.similarity.identity import match_fingerprints


def measure(table: Table, _folder: Path) -> None:
    sizes = {SMALL: table.size(10_000, 100), LARGE: table.size(100_000, 100)}
    bits = random.Random(1).getrandbits
    sets = {}
    for column, count in sizes.items():
        sets[column] = [bits(256) for _ in range(count)]
    what = "Duplicate search (10,000; 100,000 random fingerprints)"
    table.time(what, lambda fingerprints: match_fingerprints(fingerprints, fingerprints), sets, runs=1)
    for row in grading.measure(rounds=table.size(2, 1)):
        values = {SMALL: 1 / median(row.ours), OTHER: 1 / median(row.peer)}
        table.show(f"Grading against ResNet-101 with Faster R-CNN: {row.work}", "images/s", values)
