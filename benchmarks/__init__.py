"""Benchmarks, which are run from a clone. `docs/performance.md` has their figures."""
