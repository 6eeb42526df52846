"""What the tests and the benchmarks both use: servers on loopback, stand-ins, and made-up exams."""
