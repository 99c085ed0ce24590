"""The three deep autoencoders of Sutskever et al. (2013)."""

from types import ModuleType
from typing import Any

from headway_workers.benchmarks import base
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.datasets import curves, faces, mnist
from headway_workers.optimizers.hessian_free import STAGES
from headway_workers.options import Option

AUTOENCODER_DATASETS: dict[str, ModuleType] = {"curves": curves, "mnist-autoencoder": mnist, "faces": faces}

_PAPER_DEFAULTS = {
    "optimizer": ["sgd", "nag", "cm"],
    "mu_max": [0.9, 0.99, 0.995, 0.999],
    "epsilon": [0.05, 0.01, 0.005, 0.001, 0.0005, 0.0001],
    "momentum_schedule": "sutskever",
    "finish": 1000,
    "updates": 750_000,
    "batch_size": 200,
    "init": "sparse",
}


def _build_hf_defaults(chunk_count: int, weight_decay: float, stages: str) -> dict[str, dict[str, Any]]:
    return {
        "hf": {"chunks": chunk_count, "weight_decay": weight_decay},
        "hf-momentum": {
            "stages": stages,
            "weight_decay": weight_decay,
            "updates": sum(stage.updates for stage in STAGES[stages]),
            "mu_max": max(stage.mu for stage in STAGES[stages]),
        },
    }


def get_autoencoder_widths(pixel_count: int, encoder_widths: list[int]) -> list[int]:
    """Return the widths of all layers, from the input through the code layer to the reconstruction."""
    return [pixel_count, *encoder_widths, *encoder_widths[-2::-1], pixel_count]


def _define_autoencoder(name: str, layers: list[int], optimizer_defaults: dict[str, dict[str, Any]]) -> Benchmark:
    pixel_count = AUTOENCODER_DATASETS[name].PIXEL_COUNT

    return Benchmark(
        name=name,
        summary=f"a {'-'.join(map(str, [pixel_count, *layers]))} autoencoder",
        options=(
            base.build_layers_option(layers, "encoder layer widths, ending with the code layer"),
            Option("activation", str, "logistic", "hidden activation function", choices=("logistic", "tanh")),
            base.SAMPLE_LIMIT_OPTION,
        ),
        metrics=(
            Metric("train_error", "train", "error"),
            Metric("test_error", "test", "error"),
            Metric("loss", "train"),
        ),
        defaults=_PAPER_DEFAULTS,
        optimizer_defaults=optimizer_defaults,
        get_profile=lambda options: base.build_dense_profile(
            get_autoencoder_widths(pixel_count, options["layers"]), 4 * pixel_count
        ),
        describe_dataset=base.limit_train_samples(AUTOENCODER_DATASETS[name].describe_dataset),
        builder="headway_workers.tasks.autoencoders:build_autoencoder_task",
    )


BENCHMARKS = (
    _define_autoencoder("curves", [400, 200, 100, 50, 25, 6], _build_hf_defaults(4, 2e-5, "curves")),
    _define_autoencoder("mnist-autoencoder", [1000, 500, 250, 30], _build_hf_defaults(8, 1e-5, "mnist")),
    # The paper specifies no stages for Faces, so those of MNIST are used.
    _define_autoencoder("faces", [2000, 1000, 500, 30], _build_hf_defaults(20, 5e-6, "mnist")),
)
