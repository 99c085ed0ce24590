"""The registry of built-in benchmarks."""

from importlib import import_module

from headway_workers.benchmarks.base import Benchmark

_MODULES = ("quadratic", "autoencoders", "recurrent", "mnist", "resnets", "char_gpt")

BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark for name in _MODULES for benchmark in import_module(f"{__name__}.{name}").BENCHMARKS
}
