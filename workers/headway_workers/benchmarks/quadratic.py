"""The quadratic f = sum(lambda_i theta_i^2) / 2, starting from theta = 1."""

from headway_workers.benchmarks.base import Benchmark, Metric, Options
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.options import Option


def _build_profile(options: Options) -> ModelProfile:
    dimension = len(options["eigenvalues"])
    return ModelProfile(dimension, flops=dimension, activation_count=dimension, sample_bytes=4 * dimension)


BENCHMARKS = (
    Benchmark(
        name="quadratic",
        summary="a quadratic function with optional gradient noise",
        options=(
            Option("eigenvalues", float, [0.01, 0.1, 1.0], "the curvatures lambda", ge=0, is_list=True),
            Option("noise", float, 0.0, "standard deviation of the noise per gradient component", ge=0),
        ),
        metrics=(Metric("loss", "test"),),
        defaults={
            "optimizer": ["sgd", "cm", "nag"],
            "mu_max": [0.5, 0.9, 0.99],
            "epsilon": [0.01, 0.1, 1.0],
            "updates": 200,
            "batch_size": 1,
        },
        optimizer_defaults={"hf": {"updates": 50}, "hf-momentum": {"updates": 50}},
        initializers=("torch",),
        get_profile=_build_profile,
        describe_dataset=lambda options, data_dir: DatasetInfo("generated", None, 1),
        builder="headway_workers.tasks.quadratic:build_quadratic_task",
    ),
)
