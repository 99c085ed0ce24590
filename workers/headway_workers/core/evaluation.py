"""Computes the metrics of a backend's runs. As in a plain loop, a metric receives the outputs of an entire split."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import vmap
from torch.utils._pytree import tree_leaves, tree_map_only

from headway_workers import cost_model
from headway_workers.benchmarks.base import Metric
from headway_workers.configs import Workload
from headway_workers.core.batch_loader import BatchLoader
from headway_workers.core.batches import clone_tensors
from headway_workers.core.models.base import StackedModel
from headway_workers.core.output_joining import infer_joiner
from headway_workers.core.seeding import RngStream, make_generator, seed_globals
from headway_workers.core.splits import Split, partition_split
from headway_workers.core.task import Params, Task

LOSS = "loss"
MAX_POOLED_OUTPUTS = 2**24  # elements; a larger split is evaluated in partitions, whose metrics are averaged
MAX_FORWARD_BYTES = 4 * 2**30  # of activations in one call of a model whose outputs cannot be joined from chunks
_MAX_SINGLE_CALL_CHUNKS = 4  # a split of up to this many chunks takes one call
_MIN_CHUNK_SIZE = 4  # so that no chunk is a single sample, whose axis a model's `squeeze()` would drop


class EvaluationContext(Protocol):
    """The part of a training context that evaluation depends on."""

    task: Task
    workload: Workload
    data: BatchLoader
    device: torch.device
    is_cuda: bool

    @property
    def is_random(self) -> bool: ...
    @property
    def stacked_model(self) -> StackedModel: ...
    def get_chunk_size(self, run_count: int) -> int: ...
    def use_autocast(self) -> AbstractContextManager[Any]: ...


@dataclass(frozen=True)
class Predictor:
    """The evaluation-mode forward pass. `predict(inputs, rows)` returns a leading run axis only if `is_stacked`."""

    params: Params  # trainable parameters, as [run, ...]
    predict: Callable[[Any, slice], Any]
    is_stacked: bool
    run_count: int = 1
    model: nn.Module | None = None  # the reference backend's module, for `Task.compute_loss` and `Task.evaluate`
    update: int = 0  # the count of completed updates, for a `Task.compute_loss` that takes `update`
    # For a stack of a task with `compute_loss`: maps a batch that all runs share, and rows, to means as [run].
    compute_batch_metrics: Callable[[Any, slice], Params] | None = None


def compute_penalty(params: Params, weight_decay: Tensor | float) -> Tensor:
    """Return (wd / 2) |W|^2 for each run, over the parameters of two or more dimensions."""
    squares = [tensor.flatten(1).double().square().sum(1) for tensor in params.values() if tensor.ndim > 2]
    return weight_decay / 2 * torch.stack(squares).sum(0)


class Evaluator:
    """Computes a workload's metrics, on the full splits or on a fixed random subset of each."""

    def __init__(self, context: EvaluationContext, metrics: tuple[Metric, ...]) -> None:
        self._context, self._metrics = context, metrics
        self._measures = context.task.get_measures()
        self._splits = context.data.splits
        self.sample_count = context.workload.evaluation.sample_count  # of each subset; may change between calls
        self._subsets: dict[int, dict[str, Split]] = {}  # by sample count
        self._optima: dict[float, Params] = {}
        self._optimal_losses: dict[tuple[float, int], float] = {}
        self.metric_names = [metric.name for metric in metrics]
        self.nullable_metrics = {metric.name for metric in metrics if not metric.excess}

    def _get_splits(self, use_full_splits: bool) -> dict[str, Split]:
        if use_full_splits:
            return self._splits
        if self.sample_count not in self._subsets:
            self._subsets[self.sample_count] = {name: self._draw_subset(split) for name, split in self._splits.items()}
        return self._subsets[self.sample_count]

    def _draw_subset(self, split: Split) -> Split:
        if self.sample_count >= len(split):
            return split
        return split[np.sort(make_generator(0, RngStream.SAMPLE).permutation(len(split))[: self.sample_count])]

    def evaluate(self, predictor: Predictor, weight_decay: list[float], use_full_splits: bool) -> tuple[Params, Tensor]:
        """Return each metric as a float64 [run], NaN where undefined, and whether each run's loss is finite."""
        means, finite_masks = {}, []
        for name in dict.fromkeys(metric.split for metric in self._metrics):
            measures = dict.fromkeys([LOSS, *(metric.measure for metric in self._metrics if metric.split == name)])
            means[name], is_finite = self._evaluate_split(predictor, name, list(measures), use_full_splits)
            finite_masks.append(is_finite)
        values = {}
        for metric in self._metrics:
            value = means[metric.split][metric.measure]
            if metric.penalized:
                value = value + compute_penalty(predictor.params, value.new_tensor(weight_decay))
                finite_masks.append(value.isfinite())  # the penalty is part of the training loss
            if metric.excess:
                value = value - value.new_tensor([self._get_optimal_loss(wd, use_full_splits) for wd in weight_decay])
            values[metric.name] = value
        return values, torch.stack(finite_masks).all(0)

    def _evaluate_split(
        self, predictor: Predictor, name: str, measures: list[str], use_full_split: bool
    ) -> tuple[Params, Tensor]:
        """Return the mean of each of `measures` on the split `name`, and whether each run's loss is finite."""
        split = self._get_splits(use_full_split)[name]
        means = self._compute_means(predictor, split, measures, len(split) < len(self._splits[name]))
        return means, self._has_finite_loss(predictor, name, split, means[LOSS])

    def _has_finite_loss(self, predictor: Predictor, name: str, split: Split, loss: Tensor) -> Tensor:
        """Return a mask of the finite losses. If a subset's targets are all ignored (0 / 0), check the full split."""
        if len(split) < len(self._splits[name]) and loss.isnan().any() and is_constant(split.read().tensors[-1]):
            loss = self._compute_means(predictor, self._splits[name], [LOSS], is_subset=False)[LOSS]
        return loss.isfinite()

    def _seed_generators(self) -> None:
        seed_globals(0, RngStream.EVALUATION, use_gpu=self._context.is_cuda)

    def _compute_means(self, predictor: Predictor, split: Split, names: list[str], is_subset: bool) -> Params:
        if self._context.task.additive and predictor.is_stacked:
            return self._compute_additive_means(predictor, split, names)
        sums = torch.zeros(predictor.run_count, len(names), dtype=torch.float64)
        counts = torch.zeros_like(sums)
        for row, outputs, targets in self._iter_outputs(predictor, split):
            values = sums.new_tensor([self._apply_measure(name, outputs, targets, is_subset) for name in names])
            # A partition without labels has an undefined loss, and is excluded from the average.
            is_unlabeled = bool(values[0].isnan()) and is_constant(targets) and _is_output_finite(outputs)
            weights = len(targets) * ~(values.isnan() & is_unlabeled)
            sums[row] += (weights * values).where(weights > 0, 0)
            counts[row] += weights
        return dict(zip(names, (sums / counts).to(self._context.device).unbind(1), strict=True))

    def _compute_additive_means(self, predictor: Predictor, split: Split, names: list[str]) -> Params:
        context, run_count = self._context, predictor.run_count
        self._seed_generators()
        sums = dict.fromkeys(names, torch.zeros(run_count, dtype=torch.float64, device=context.device))
        for inputs, targets in context.data.iter_chunks(split, context.get_chunk_size(run_count)):
            outputs = predictor.predict(inputs, slice(None))
            for name in names:
                mean = vmap(self._measures[name], (0, None))(outputs, targets)
                sums[name] = sums[name] + len(inputs) * mean.double()
        return {name: total / len(split) for name, total in sums.items()}

    def _iter_outputs(self, predictor: Predictor, split: Split) -> Iterator[tuple[int, Any, Tensor]]:
        """Yield a run's row, outputs and targets per partition of `split`. Partitions do not depend on stack width."""
        context, output_count = self._context, self._context.workload.profile.output_count
        chunk_size = max(context.get_chunk_size(1), _MIN_CHUNK_SIZE)
        partition_size = min(max(MAX_POOLED_OUTPUTS // output_count, _MIN_CHUNK_SIZE), len(split))
        call_size = partition_size if partition_size <= _MAX_SINGLE_CALL_CHUNKS * chunk_size else chunk_size
        group_size = max(1, min(MAX_POOLED_OUTPUTS // (partition_size * output_count), chunk_size // call_size))
        for first_row in range(0, predictor.run_count, group_size):
            rows = slice(first_row, min(first_row + group_size, predictor.run_count))
            for partition in partition_split(split, partition_size):
                for outputs, targets in self._predict_partition(predictor, rows, partition, call_size):
                    if not predictor.is_stacked:
                        yield 0, outputs, targets
                        continue
                    devices = [context.device] if context.is_cuda else []
                    for row in range(rows.start, rows.stop):
                        with torch.random.fork_rng(devices, enabled=context.is_random):  # a loss may be random
                            yield row, tree_map_only(Tensor, itemgetter(row - first_row), outputs), targets

    def _predict_partition(
        self, predictor: Predictor, rows: slice, partition: Split, call_size: int
    ) -> Iterator[tuple[Any, Tensor]]:
        """Yield outputs and targets once, or per chunk if neither joining nor a single call is possible."""

        def predict_samples(samples: Split) -> tuple[Any, Tensor]:
            inputs, targets = self._context.data.load_samples(samples)
            return predictor.predict(inputs.clone(), rows), targets  # a model may modify its inputs

        probe_joiner = partial(infer_joiner, lambda chunk: predict_samples(chunk)[0])
        if len(partition) > call_size and (join_outputs := probe_joiner(partition, int(predictor.is_stacked))):
            self._seed_generators()
            outputs, targets = zip(*map(predict_samples, partition_split(partition, call_size)), strict=True)
            if (joined_outputs := join_outputs(outputs, list(map(len, targets)))) is not None:
                yield joined_outputs, torch.cat(targets)
                return
            del outputs, targets
        for samples in partition_split(partition, max(get_max_call_size(self._context), call_size)):
            self._seed_generators()
            yield predict_samples(samples)

    def _apply_measure(self, name: str, outputs: Any, targets: Tensor, is_subset: bool) -> float:
        """Return the metric, or NaN if it is undefined. Some functions, such as scikit-learn's, raise instead."""
        try:
            return float(self._measures[name](*clone_tensors((outputs, targets))))
        except Exception as error:
            is_undefined = isinstance(error, ArithmeticError) or (is_subset and isinstance(error, ValueError))
            if (is_undefined and name != LOSS) or not _is_output_finite(outputs):
                return math.nan
            raise

    def _get_optimal_loss(self, weight_decay: float, use_full_splits: bool) -> float:
        """Return the optimum's penalized loss on the same samples. Without a penalty there may be no optimum."""
        context = self._context
        if weight_decay == 0 or context.task.optimum is None:
            return math.nan
        if (optimum := self._optima.get(weight_decay)) is None:
            params = context.task.optimum(lambda: context.data.iter_chunks(self._splits["train"], 1000), weight_decay)
            optimum = self._optima[weight_decay] = {name: tensor[None] for name, tensor in params.items()}
        split = self._get_splits(use_full_splits)["train"]
        if (weight_decay, len(split)) not in self._optimal_losses:
            compute_outputs = partial(context.stacked_model.compute_outputs, optimum, {})
            predictor = Predictor(optimum, lambda inputs, _: compute_outputs(inputs), is_stacked=True)
            loss = self._compute_means(predictor, split, [LOSS], is_subset=False)[LOSS]
            self._optimal_losses[weight_decay, len(split)] = float(loss + compute_penalty(optimum, weight_decay))
        return self._optimal_losses[weight_decay, len(split)]


def get_max_call_size(context: EvaluationContext) -> int:
    """Return the maximum sample count of one forward pass."""
    sample_bytes = cost_model.get_element_size(context.workload) * context.workload.profile.activation_count
    return max(MAX_FORWARD_BYTES // sample_bytes, _MIN_CHUNK_SIZE)


def is_constant(targets: Tensor) -> bool:
    """Return whether all targets are equal, for example all ignored, or all NaN."""
    return bool((targets == targets.flatten()[0]).all() or targets.isnan().all())


def _is_output_finite(outputs: Any) -> bool:
    return all(bool(leaf.isfinite().all()) for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor))
