"""The parts of `python -m benchmarks`. Each has a function `measure`, which adds its rows to the table."""
