"""The interface between a worker and a training implementation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from headway_workers.configs import RunHyperparameters
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import Predictor
from headway_workers.core.task import Params
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

# Prefixes of a checkpoint's keys. Frozen parameters are stored as buffers, except those of `context.backbone`.
PARAM, BUFFER, STATE, EMA = "param/", "buffer/", "state/", "ema/"
EMA_METRIC_PREFIX = "ema_"
_ALL_ROWS = slice(None)

Runs = Sequence[RunHyperparameters]
BackendUse = tuple[str, str]  # a backend's name, and the reason for which it has trained some runs


class RunEvaluation(NamedTuple):
    """The metrics of one run at one update."""

    values: dict[str, float | None]  # None where a metric is undefined
    is_finite: bool  # False if a loss or a parameter is not finite, which means that the run has diverged


class Gradients(NamedTuple):
    """The result of one forward and backward pass, each tensor as [run, ...]."""

    gradients: Params  # omits parameters without a gradient
    buffers: Params  # after the pass


class _ScheduleTable:
    """The schedule of each run. Equal schedules are evaluated once."""

    def __init__(self, schedules: Sequence[MomentumSchedule | LearningRateSchedule], update_count: int) -> None:
        _, rows, self._indices = np.unique(list(map(repr, schedules)), return_index=True, return_inverse=True)
        self._unique_schedules, self._update_count = [schedules[row] for row in rows.tolist()], update_count

    def compute_values(self, t: np.ndarray) -> np.ndarray:
        """Return the values at the updates `t`, as [update, run]."""
        columns = [schedule.compute_values(t, self._update_count) for schedule in self._unique_schedules]
        return np.stack(columns, 1).take(self._indices, 1)


class Backend(ABC):
    """Trains runs of one workload that are at the same update.

    `checkpoint` is the `state_dict` at that update. All backends share its layout, so a run can switch backends.
    """

    name = "stacked"  # as in a result's `backends`

    def __init__(self, context: TrainingContext, runs: Runs, update: int = 0, checkpoint: Params | None = None) -> None:
        self.context, self.runs, self.update = context, runs, update
        self._momentum = _ScheduleTable([run.momentum for run in runs], context.workload.updates)
        self._learning_rate = _ScheduleTable([run.rate for run in runs], context.workload.updates)

    @abstractmethod
    def run_updates(self, update_count: int) -> None:
        """Apply `update_count` updates."""

    @abstractmethod
    def compute_gradients(self) -> Gradients:
        """Return the gradient at theta on the next update's batch, and leave the runs unchanged."""

    @abstractmethod
    def evaluate(self, use_full_splits: bool) -> list[RunEvaluation]:
        """Evaluate each run at theta, on the full splits or on their fixed subsets, without affecting training."""

    @abstractmethod
    def state_dict(self) -> Params:
        """Return all state needed to resume the runs, each tensor as [run, ...]."""

    @abstractmethod
    def get_weights(self) -> Params:
        """Return the tensors of the model's `state_dict` at theta, each as [run, ...], without the frozen backbone.

        With `workload.ema`, the average of each trainable parameter is included under `EMA` + its key.
        """

    def describe_use(self, reason: str) -> BackendUse:
        """Return what has trained the runs so far, given the `reason` for which this backend was selected."""
        return self.name, reason

    def select_rows(self, rows: list[int]) -> Self:
        """Return a backend with only the runs at the indices `rows`."""
        checkpoint = {name: tensor[rows] for name, tensor in self.state_dict().items()}
        return type(self)(self.context, [self.runs[row] for row in rows], self.update, checkpoint)

    def _evaluate_runs(
        self, predictor: Predictor, use_full_splits: bool, diagnostics: Params, rows: slice = _ALL_ROWS
    ) -> list[RunEvaluation]:
        """Return each run's metrics, its mu and epsilon at the last update, and the optimizer's `diagnostics`."""
        metrics, is_finite = self._compute_metrics(predictor, use_full_splits, rows)
        for tensor in predictor.params.values():
            is_finite &= _compute_finite_mask(tensor)
        t, tables = np.array([max(self.update - 1, 0)], dtype=float), (self._momentum, self._learning_rate)
        mu, epsilon = (table.compute_values(t)[0, rows] for table in tables)
        evaluations = [RunEvaluation({}, is_row_finite) for is_row_finite in is_finite.tolist()]
        self._add_values(evaluations, {"mu": mu, "epsilon": epsilon} | metrics | diagnostics)
        return evaluations

    def _add_ema_metrics(
        self, evaluations: list[RunEvaluation], predictor: Predictor, use_full_splits: bool, rows: slice = _ALL_ROWS
    ) -> None:
        """Add each metric as `ema_<name>`, from a `predictor` with the averaged parameters and the live buffers."""
        self._add_values(evaluations, self._compute_metrics(predictor, use_full_splits, rows)[0], EMA_METRIC_PREFIX)

    def _compute_metrics(self, predictor: Predictor, use_full_splits: bool, rows: slice) -> tuple[Params, Tensor]:
        weight_decays = [run.weight_decay for run in self.runs[rows]]
        return self.context.evaluator.evaluate(predictor, weight_decays, use_full_splits)

    def _add_values(self, evaluations: list[RunEvaluation], columns: Mapping[str, Any], prefix: str = "") -> None:
        for name, column in columns.items():
            for evaluation, value in zip(evaluations, column.tolist(), strict=True):
                if math.isfinite(value) or name in self.context.evaluator.nullable_metrics:
                    evaluation.values[prefix + name] = value if math.isfinite(value) else None


@torch.no_grad()
def update_ema(averages: Params, params: Params, decay: float, update: int) -> None:
    """Average `params`, which are at theta after the update with the index `update`, into `averages` in place."""
    sources = [params[name] for name in averages]
    if update == 0:
        torch._foreach_copy_(list(averages.values()), sources)
    else:
        torch._foreach_lerp_(list(averages.values()), sources, 1 - decay)


def _compute_finite_mask(tensor: Tensor) -> Tensor:
    return (0 * tensor).reshape(len(tensor), -1).sum(1) == 0  # several times faster than isfinite().all()
