"""python -m benchmarks.faults [--mode single|scaled] [--short] [--seed N] [--sabotage NAME]"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.faults.launcher import SABOTAGES
from benchmarks.faults.run import FULL, SHORT, run
from benchmarks.faults.site import MODES


def main() -> int:
    parser = argparse.ArgumentParser(description="Send exams while things break. Exits with 1 if the promise breaks.")
    parser.add_argument("--mode", choices=MODES, help="by default, one after the other")
    parser.add_argument("--short", action="store_true", help=f"{SHORT.exams} exams instead of {FULL.exams}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=SABOTAGES, help="put a defect in the product, which the run should find")
    options = parser.parse_args()
    plan = SHORT if options.short else FULL
    kept = True
    for mode in [options.mode] if options.mode else MODES:
        folder = Path(tempfile.mkdtemp(prefix="rop-faults-"))
        verdict = run(mode, plan, options.seed, folder, options.sabotage)
        print(f"{mode}, seed {options.seed}: {plan.exams} exams in {verdict.seconds:.0f} s")
        print("  faults:", ", ".join(f"{name} x{count}" for name, count in sorted(verdict.faults.items())))
        print(f"  {verdict.images} images acknowledged, {verdict.revisions} revisions, {verdict.repeats} exact repeats")
        print(f"  lost {len(verdict.lost)}, doubled {len(verdict.doubled)}, stuck {verdict.stuck}")
        for line in (verdict.lost + verdict.doubled)[:10]:
            print(f"    {line}")
        if verdict.kept:
            shutil.rmtree(folder)
        else:
            print(f"  FAILED; the logs and data are in {folder}")
        kept &= verdict.kept
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
