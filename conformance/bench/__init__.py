"""The benchmark: `python -m conformance.bench`. docs/performance.md gives the method."""
