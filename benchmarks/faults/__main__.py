"""python -m benchmarks.faults [--mode single|scaled] [--short] [--exams N] [--seed N] [--sabotage NAME]"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.faults.launcher import SABOTAGES
from benchmarks.faults.run import FULL, SHORT, Verdict, run, run_undisturbed
from benchmarks.faults.site import MODES

_ANSWER_SECONDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description="Send exams while things break. Exits with 1 if the promise breaks.")
    parser.add_argument("--mode", choices=MODES, help="by default, one after the other")
    parser.add_argument("--short", action="store_true", help="each fault once and briefly, with short leases")
    parser.add_argument("--exams", type=int, help=f"instead of {FULL.exams}, or {SHORT.exams} with --short")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=SABOTAGES, help="put a defect in the product, which the run should find")
    options = parser.parse_args()
    plan = SHORT if options.short else FULL
    plan = replace(plan, exams=max(options.exams or plan.exams, SHORT.exams * plan.rounds))  # One for each fault.

    passed = True
    scratch = Path(tempfile.mkdtemp(prefix="rop-faults-"))
    with ThreadPoolExecutor(1) as meanwhile:
        undisturbed = meanwhile.submit(run_undisturbed, plan, options.seed, scratch)
        for mode in [options.mode] if options.mode else MODES:
            folder = Path(tempfile.mkdtemp(prefix="rop-faults-"))
            verdict = run(mode, plan, options.seed, folder, options.sabotage)
            old = plan.rounds * plan.backlog
            print(f"{mode}, seed {options.seed}: {plan.exams} exams and {old} old studies in {verdict.seconds:.0f} s")
            if _report(verdict, verdict.results.differences(undisturbed.result())):
                shutil.rmtree(folder)
            else:
                print(f"  FAILED; the logs and data are in {folder}", flush=True)
                passed = False
    shutil.rmtree(scratch)
    return 0 if passed else 1


def _report(verdict: Verdict, changed: list[str]) -> bool:
    """Print a run's figures, and return whether it kept the promise."""
    print(f"  {verdict.faults.total()} faults: {_counted(verdict.faults)}")
    print(f"  {verdict.images} images acknowledged, {verdict.revisions} revisions, {verdict.repeats} exact repeats")
    print(f"  final priorities: {_counted(Counter(verdict.results.priorities.values()))}")
    print(f"  final duties: {_counted(Counter(verdict.results.duties.values()))}")
    print(f"  slowest answer to a C-STORE {verdict.slowest_answer:.1f} s, against {_ANSWER_SECONDS} s")
    counts = len(verdict.lost), len(changed), len(verdict.doubled), verdict.stuck
    print("  lost {}, another priority or duty {}, doubled {}, stuck {}".format(*counts), flush=True)
    for line in (verdict.lost + changed + verdict.doubled)[:10]:
        print(f"    {line}")
    return not any(counts) and verdict.slowest_answer < _ANSWER_SECONDS


def _counted(counts: Counter[str]) -> str:
    return ", ".join(f"{name} x{count}" for name, count in sorted(counts.items()))


if __name__ == "__main__":
    sys.exit(main())
