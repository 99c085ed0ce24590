"""Benchmark definitions. This package does not import torch, so the service can plan a sweep without torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.options import ComponentDefinition, Option

Goal = Literal["minimize", "maximize"]
GOAL_SIGNS = {"minimize": 1, "maximize": -1}  # multiply a metric value by this so that lower is better
Options = Mapping[str, Any]

# Restricts a short experiment to a prefix of the training set.
SAMPLE_LIMIT_OPTION = Option("cases", int, None, "use only this many training samples", ge=1, nullable=True)


@dataclass(frozen=True)
class Metric:
    """The mean of one of the task's measures over a split.

    Attributes:
        penalized: Whether to add the L2 penalty (weight_decay / 2) |W|^2.
        excess: Whether to subtract the metric's value at the task's optimum.
    """

    name: str
    split: Literal["train", "test", "val"]
    measure: str = "loss"
    goal: Goal = "minimize"
    penalized: bool = False
    excess: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Benchmark(ComponentDefinition):
    """The definition of a benchmark: everything that planning needs without building the task.

    Attributes:
        metrics: The available metrics, the default first.
        defaults: Default values of spec fields, in spec syntax.
        builder: The "module:function" name of a function `(config, dataset, data_dir) -> Task`, which the worker
            imports. None for a plug-in, which is built from its sweep's snapshot.
        optimizer_defaults: Overrides of `defaults`, by optimizer name.
        steady: Whether the metrics improve gradually, so that a race can eliminate cells early.
        couples_samples: Whether the samples of a batch affect each other, through batch statistics or shared
            random numbers.
        trial_fields: For a `@trial` function or a script, the spec fields that its loop receives. Otherwise None.
    """

    metrics: tuple[Metric, ...]
    defaults: Mapping[str, Any]
    get_profile: Callable[[Options], ModelProfile]
    describe_dataset: Callable[[Options, Path], DatasetInfo]
    builder: str | None = None
    optimizer_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    initializers: tuple[str, ...] = ("torch", "glorot", "sparse", "zeros")
    steady: bool = True
    couples_samples: Callable[[Options], bool] = lambda options: False
    note: str | None = None
    trial_fields: frozenset[str] | None = None

    def get_metrics(self, validation: bool) -> tuple[Metric, ...]:
        return add_validation_metrics(self.metrics, validation)

    @property
    def is_built_in(self) -> bool:
        return self.builder is not None


def add_validation_metrics(metrics: tuple[Metric, ...], validation: bool) -> tuple[Metric, ...]:
    """Return `metrics`, plus one validation metric per measure if `validation` is true."""
    goals = {metric.measure: metric.goal for metric in metrics if validation}
    return tuple(dict.fromkeys([*metrics, *(Metric(f"val_{name}", "val", name, goal) for name, goal in goals.items())]))


def limit_train_samples(describe_dataset: Callable[[Path], DatasetInfo]) -> Callable[[Options, Path], DatasetInfo]:
    """Wrap `describe_dataset` so that the `cases` option truncates the training set."""

    def describe_truncated_dataset(options: Options, data_dir: Path) -> DatasetInfo:
        dataset, limit = describe_dataset(data_dir), options.get(SAMPLE_LIMIT_OPTION.name)
        if not limit or limit >= (dataset.train_samples or 0):
            return dataset
        return replace(dataset, train_samples=limit, unused_samples=(dataset.train_samples or 0) - limit)

    return describe_truncated_dataset


CLASSIFIER_METRICS = (Metric("test_loss", "test"), Metric("test_accuracy", "test", "accuracy", "maximize"))


def build_dense_profile(widths: Sequence[int], sample_bytes: int) -> ModelProfile:
    """Return the profile of a fully connected network whose layer widths, the input's included, are `widths`."""
    weight_count, unit_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths)), sum(widths[1:])
    input_flops = 2 * widths[0] * widths[1]
    return ModelProfile(weight_count + unit_count, 2 * weight_count, unit_count, sample_bytes, input_flops)


def build_layers_option(default: list[int], help: str) -> Option:
    return Option("layers", int, default, help, ge=1, le=100_000, is_list=True)
