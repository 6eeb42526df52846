"""Every comparison in docs/performance.md, one after another: `python -m benchmarks [NAME...]`."""

import subprocess
import sys

NAMES = ("receiving", "grading", "exam", "scaling", "memory")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)  # None inherits another's threads.
