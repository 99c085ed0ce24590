"""The two MNIST classifiers of Deng et al. (2024)."""

from headway_workers.benchmarks import base
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.datasets import mnist

_BUILDER = "headway_workers.tasks.classifiers:build_mnist_task"
_PAPER_DEFAULTS = {
    "optimizer": ["sgd", "shb", "shb-dw", "adam"],
    "mu_max": [0.5, 0.9, 0.99, 0.999],
    "epsilon": 0.01,
    "epochs": 60,
    "batch_size": 256,
}
_ADAM_DEFAULTS = {"epsilon": 1e-4}

BENCHMARKS = (
    Benchmark(
        name="mnist-logreg",
        summary="logistic regression on MNIST, with an L2 penalty",
        options=(base.SAMPLE_LIMIT_OPTION,),
        metrics=(
            Metric("objective", "train", penalized=True),
            Metric("excess_risk", "train", penalized=True, excess=True),
            *base.CLASSIFIER_METRICS,
        ),
        defaults=_PAPER_DEFAULTS | {"weight_decay": 0.01, "init": "zeros", "seeds": 5},
        optimizer_defaults={"adam": _ADAM_DEFAULTS, "shb-dw": {"floor": 0.1}, "hf": {"updates": 30}},
        get_profile=lambda options: base.build_dense_profile([784, 10], 784),
        describe_dataset=base.limit_train_samples(mnist.describe_dataset),
        builder=_BUILDER,
    ),
    Benchmark(
        name="mnist-mlp",
        summary="a ReLU network on MNIST",
        options=(base.build_layers_option([512, 512], "widths of the hidden layers"), base.SAMPLE_LIMIT_OPTION),
        metrics=(Metric("loss", "train"), *base.CLASSIFIER_METRICS),
        defaults=_PAPER_DEFAULTS,
        optimizer_defaults={"adam": _ADAM_DEFAULTS},
        get_profile=lambda options: base.build_dense_profile([784, *options["layers"], 10], 784),
        describe_dataset=base.limit_train_samples(mnist.describe_dataset),
        builder=_BUILDER,
    ),
)
