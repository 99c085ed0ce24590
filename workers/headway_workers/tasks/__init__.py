"""The task builders that the built-in benchmarks name in `Benchmark.builder`. These modules import torch."""
