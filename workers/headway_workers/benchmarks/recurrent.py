"""The four long-memory tasks of Sutskever et al. (2013)."""

from collections.abc import Callable

from headway_workers.benchmarks.base import Benchmark, Metric, Options
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.options import Option

TEST_SAMPLE_COUNT = 10_000
# The number of symbols to recall and the alphabet size, by benchmark name.
MEMORIZATION_SIZES = {"memorization-5": (5, 2), "memorization-20": (10, 5)}
_REDUCTION_HELP = "the training loss is a sum, a mean over the batch, or a mean over the scored steps"


def get_max_length(length: int) -> int:
    """Return the number of steps of an addition or multiplication sequence: 1.1 T, rounded up."""
    return length + -(-length // 10)


def _define_recurrent(
    name: str, summary: str, length_option: Option, input_scale: float, get_profile: Callable[[Options], ModelProfile]
) -> Benchmark:
    # With one scored step, "sum" equals "step-mean", and keeps the cache keys of stored trainings.
    reduction = "step-mean" if name in MEMORIZATION_SIZES else "sum"
    return Benchmark(
        name=name,
        summary=summary,
        options=(
            length_option,
            Option("hidden", int, 100, "number of tanh units", ge=1, le=10_000),
            Option("reduction", str, reduction, _REDUCTION_HELP, choices=("mean", "step-mean", "sum")),
        ),
        metrics=(Metric("test_error", "test", "error"), Metric("loss", "test")),
        defaults={
            "optimizer": ["sgd", "nag", "cm"],
            "mu_max": [0.9, 0.98, 0.995],
            "epsilon": [1e-3, 1e-4, 1e-5, 1e-6],
            "momentum_schedule": "two-stage",
            "updates": 50_000,
            "batch_size": 100,
            "seeds": 4,
            "init": {"name": "echo-state", "input_scale": input_scale},
        },
        steady=False,
        initializers=("echo-state", "torch", "glorot", "sparse", "zeros"),
        describe_dataset=lambda options, data_dir: DatasetInfo("generated", None, TEST_SAMPLE_COUNT),
        get_profile=get_profile,
        builder="headway_workers.tasks.sequences:build_recurrent_task",
    )


def _build_profile(step_count: int, input_size: int, hidden_size: int, output_size: int) -> ModelProfile:
    weight_count = hidden_size * (input_size + hidden_size + output_size)
    parameter_count, sample_bytes = weight_count + hidden_size + output_size, 4 * step_count * (input_size + 2)
    return ModelProfile(parameter_count, 2 * step_count * weight_count, step_count * hidden_size, sample_bytes)


def _define_arithmetic(name: str, summary: str) -> Benchmark:
    return _define_recurrent(
        name,
        summary,
        Option("length", int, 80, "T, the minimum number of steps", ge=10, le=10_000),
        input_scale=0.001,
        get_profile=lambda options: _build_profile(get_max_length(options["length"]), 2, options["hidden"], 1),
    )


def _define_memorization(name: str, length: int) -> Benchmark:
    symbol_count, alphabet_size = MEMORIZATION_SIZES[name]
    return _define_recurrent(
        name,
        f"recall {symbol_count} symbols from an alphabet of {alphabet_size} after a long delay",
        Option("length", int, length, "T, the number of steps", ge=2 * symbol_count + 1, le=10_000),
        input_scale=0.1,
        get_profile=lambda options: _build_profile(options["length"], alphabet_size, options["hidden"], alphabet_size),
    )


BENCHMARKS = (
    _define_arithmetic("addition", "average two marked values of a long sequence"),
    _define_arithmetic("multiplication", "multiply two marked values of a long sequence"),
    _define_memorization("memorization-5", length=200),
    _define_memorization("memorization-20", length=80),
)
