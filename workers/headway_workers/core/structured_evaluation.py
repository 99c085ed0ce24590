"""Computes the metrics of a task with structured batches, as means over batches weighted by sample count."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.utils._pytree import tree_map_only

from headway_workers.core.batches import clone_tensors, concatenate_batches, has_sample_axis, list_tensors
from headway_workers.core.evaluation import LOSS, MAX_POOLED_OUTPUTS, Evaluator, Predictor
from headway_workers.core.lightning import evaluation_batch_index
from headway_workers.core.loading.source import SizedBatch, StoredSource
from headway_workers.core.structured_loader import UNSIZED_TRAIN_SAMPLES, StructuredLoader
from headway_workers.core.task import Params
from headway_workers.plugin_error import PluginError

_IGNORE_INDEX = -100  # the default of torch's classification losses, and Hugging Face's convention


def has_only_ignored_labels(batch: Any) -> bool:
    """Return whether a tensor of `batch` holds only `ignore_index`, so that a mean over its labels is 0 / 0."""
    labels = (tensor for tensor in list_tensors(batch) if tensor.dtype == torch.int64 and tensor.numel())
    return any(bool((tensor == _IGNORE_INDEX).all()) for tensor in labels)


def convert_metrics(function_name: str, metrics: Any) -> dict[str, float]:
    """Return the result of the task's function `function_name` as floats. None becomes NaN."""
    if not isinstance(metrics, Mapping):
        fix = 'Return a dict such as {"accuracy": 0.9}.'
        raise PluginError(f"{function_name} returns {type(metrics).__name__}; expected metrics by name. {fix}")
    values = {}
    for name, value in metrics.items():
        shape = list(getattr(value, "shape", ()))
        if math.prod(shape) != 1 or not (value is None or hasattr(value, "__float__")):
            actual = f"has shape {shape}" if shape else f"is a {type(value).__name__}"
            fix = "Return its mean over the batch, or leave it out."
            raise PluginError(f"{name!r} from {function_name} {actual}; expected a scalar. {fix}")
        values[name] = math.nan if value is None else float(value.item() if hasattr(value, "item") else value)
    return values


class _WeightedMeans:
    """Accumulates a weighted mean per metric and run. A metric that is never added is NaN."""

    def __init__(self, names: list[str], run_count: int, device: torch.device) -> None:
        self._sums = {name: torch.zeros(run_count, dtype=torch.float64, device=device) for name in names}
        self.weights = {name: torch.zeros_like(total) for name, total in self._sums.items()}

    def add_values(self, values: Mapping[str, Any], weight: int, rows: slice, should_skip_nan: bool = False) -> None:
        for name in values.keys() & self._sums.keys():
            total = self._sums[name][rows]
            value = torch.as_tensor(values[name], dtype=torch.float64).detach().to(total.device).reshape(-1)
            is_counted = ~(value.isnan() & should_skip_nan)
            total += weight * value.where(is_counted, 0)
            self.weights[name][rows] += weight * is_counted

    def compute_means(self) -> Params:
        return {name: total / self.weights[name] for name, total in self._sums.items()}


@dataclass(frozen=True)
class _Batches:
    """The `batches` argument of `Task.evaluate`. Like a `DataLoader`, it has a length and can be iterated again."""

    data: StructuredLoader
    name: str
    max_samples: int | None
    batch_count: int

    def __iter__(self) -> Iterator[Any]:
        return (batch.data for batch in self.data.iter_evaluation_batches(self.name, self.max_samples))

    def __len__(self) -> int:
        return self.batch_count


class StructuredEvaluator(Evaluator):
    """Evaluates one batch at a time. `Task.measures` receive the outputs of all batches if they can be concatenated."""

    def _evaluate_split(
        self, predictor: Predictor, name: str, measures: list[str], use_full_split: bool
    ) -> tuple[Params, Tensor]:
        context, max_samples = self._context, None if use_full_split else self.sample_count
        data, task, batch_count = context.data, context.task, 0
        assert isinstance(data, StructuredLoader)
        is_subset = not use_full_split or isinstance(data.sources[name], StoredSource)
        means = _WeightedMeans(measures, predictor.run_count, context.device)
        group_size = self._get_group_size(max_samples) if task.measures else predictor.run_count
        for first_row in range(0, predictor.run_count, group_size):
            rows = slice(first_row, min(first_row + group_size, predictor.run_count))
            self._seed_generators()
            batches = data.iter_evaluation_batches(name, max_samples)
            if task.loss is None:
                batch_count = self._add_batch_metrics(means, predictor, batches)
            else:
                batch_count = self._add_measures(means, predictor, rows, batches, is_subset)
        values = means.compute_means()
        is_finite = values[LOSS].isfinite() | (means.weights[LOSS] == 0)
        if task.evaluate and is_finite.all():  # generation may raise for a diverged model
            self._seed_generators()
            result: Any = {}
            # As for a measure, scikit-learn's ValueError on a subset means that the metric is undefined.
            with context.use_autocast(), suppress(*(ArithmeticError, ValueError) if is_subset else ()):
                result = task.evaluate(predictor.model, _Batches(data, name, max_samples, batch_count))
            for key, value in convert_metrics("Task.evaluate", result).items():
                values[key] = values[LOSS].new_full((1,), value)
        return values, is_finite

    def _get_group_size(self, max_samples: int | None) -> int:
        """Return the number of runs whose pooled outputs fit in `MAX_POOLED_OUTPUTS`."""
        workload = self._context.workload
        length = max(UNSIZED_TRAIN_SAMPLES if count is None else count for count in workload.dataset.sample_counts)
        return max(1, MAX_POOLED_OUTPUTS // (min(length, max_samples or length) * workload.profile.output_count))

    def _add_batch_metrics(self, means: _WeightedMeans, predictor: Predictor, batches: Iterator[SizedBatch]) -> int:
        """Add the results of `Task.compute_loss`, and return the batch count."""
        context, batch_count = self._context, 0
        for batch, sample_count in batches:
            is_unlabeled = has_only_ignored_labels(batch)
            metrics: Mapping[str, Any]
            evaluation_batch_index.set(batch_count)
            if predictor.compute_batch_metrics:
                metrics = predictor.compute_batch_metrics(batch, slice(None))
            else:
                with context.use_autocast():
                    metrics = context.task.compute_batch_metrics(predictor.model, batch, predictor.update)
                metrics = convert_metrics("Task.compute_loss", metrics)
            means.add_values(metrics, sample_count, slice(None), is_unlabeled)
            batch_count += 1
        return batch_count

    def _add_measures(
        self, means: _WeightedMeans, predictor: Predictor, rows: slice, batches: Iterator[SizedBatch], is_subset: bool
    ) -> int:
        """Add `Task.loss` and `Task.measures` for the runs at `rows`, and return the batch count."""
        task, batch_count, pooled_count = self._context.task, 0, 0
        pools: list[list[SizedBatch]] = [[] for _ in range(rows.start, rows.stop)]
        for (inputs, targets), sample_count in batches:
            outputs, batch_count = predictor.predict(inputs, rows), batch_count + 1
            compute_loss = self._measures[LOSS]
            if predictor.is_stacked:
                compute_loss = vmap(compute_loss, (0, None), randomness="same")
            loss = compute_loss(*clone_tensors((outputs, targets)) if task.measures else (outputs, targets))
            means.add_values({LOSS: loss}, sample_count, rows, has_only_ignored_labels(targets))
            if not task.measures:
                continue
            for row, pool in enumerate(pools):
                row_outputs = tree_map_only(Tensor, itemgetter(row), outputs) if predictor.is_stacked else outputs
                pool.append(SizedBatch((row_outputs, targets), sample_count))
            pooled_count += sum(map(Tensor.numel, list_tensors(pools[0][-1].data[0])))
            if pooled_count >= MAX_POOLED_OUTPUTS or not has_sample_axis(*pools[0][-1]):
                self._flush_pools(means, pools, rows.start, is_subset)
                pooled_count = 0
        self._flush_pools(means, pools, rows.start, is_subset)
        return batch_count

    def _flush_pools(
        self, means: _WeightedMeans, pools: list[list[SizedBatch]], first_row: int, is_subset: bool
    ) -> None:
        """Apply the measures to each run's concatenated `(outputs, targets)`, or else to each batch."""
        for row, pool in enumerate(pools, first_row):
            if len(pool) > 1 and (joined := concatenate_batches(pool)) is not None:
                pool[:] = [SizedBatch(joined, sum(batch.sample_count for batch in pool))]
            for (outputs, targets), sample_count in pool:
                names = self._context.task.measures
                values = {name: self._apply_measure(name, outputs, targets, is_subset) for name in names}
                means.add_values(values, sample_count, slice(row, row + 1), has_only_ignored_labels(targets))
            pool.clear()
