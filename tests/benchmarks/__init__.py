"""The benchmarks: `python -m tests.benchmarks --help`. docs/performance.md gives the method."""
