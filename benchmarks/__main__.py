"""Time what users call, as one Markdown table: `python -m benchmarks [--release DIR] [PART...]`."""

import argparse
import os
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.table import HEAD, Table

# Those that load PyTorch into this process come last.
PARTS = (
    "commands",
    "receiving",
    "importing",
    "tiles",
    "worklist",
    "exams",
    "protocols",
    "ledger",
    "programme",
    "workers",
    "algorithms",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--release", type=Path, metavar="DIR", help="a checkout of another release, to compare with")
    parser.add_argument("--smallest", action="store_true", help="one run on small inputs, to check the benchmark")
    asked = parser.parse_args()
    unknown = set(asked.parts) - set(PARTS)
    if unknown:
        parser.error(f"there is no part {', '.join(unknown)}")
    for variable in ("OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE", "TCP_NODELAY"):  # As on an installed site.
        os.environ.pop(variable, None)
    print(HEAD, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        # A copy, since running it writes bytecode.
        hidden = shutil.ignore_patterns(".*")
        release = asked.release and shutil.copytree(asked.release, Path(scratch, "release"), ignore=hidden)
        table = Table(release, asked.smallest)
        for part in asked.parts or PARTS:
            with table.going_on(f"The rest of `{part}`"), tempfile.TemporaryDirectory() as folder:
                import_module(f"benchmarks.parts.{part}").measure(table, Path(folder))
    sys.exit(table.has_failed)


if __name__ == "__main__":
    main()
