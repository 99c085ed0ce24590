"""The backend that defines the result: an ordinary module, `loss.backward()` and a `torch.optim.Optimizer`."""

import time
from collections.abc import Iterator
from itertools import batched
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.base import Backend, Gradients, RunEvaluation, Runs
from headway_workers.core.backends.reference_run import ReferenceRun
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import Predictor
from headway_workers.core.state.rows import get_row, stack_rows
from headway_workers.core.task import Params

_TRAIN_TO_CHECK_RATIO = 50  # bounds the time spent on checking the shared state between updates


class SharedStateError(Exception):
    """A run has modified state that model instances share, so the runs must train one at a time."""


class ReferenceBackend(Backend):
    """Trains runs of one seed in lockstep: each batch is read once, and each run then applies its own update.

    Only the latest instance is valid, since creating one resets the context's shared state. With several runs, any
    method raises `SharedStateError` once that state has changed.
    """

    name = "reference"
    _requires_one_seed = True

    def __init__(self, context: TrainingContext, runs: Runs, update: int = 0, checkpoint: Params | None = None) -> None:
        super().__init__(context, runs, update)
        if len(seeds := {run.seed for run in runs}) != 1 and self._requires_one_seed:
            raise ValueError(f"Runs in lockstep have seeds={sorted(seeds)}; expected exactly one seed.")
        self._reference_runs: list[ReferenceRun] = []
        self._initial_metrics: dict[str, tuple[Params, Params, Tensor]] = {}  # parameters, metrics and finite mask
        self._next_check_time, next_hook_id = 0.0, 0
        for row, run in enumerate(runs):
            self._reference_runs.append(self._create_run(run, None if checkpoint is None else get_row(checkpoint, row)))
            next_hook_id = max(next_hook_id, RemovableHandle.next_id)
            self._check_shared_state()
        RemovableHandle.next_id = next_hook_id  # the runs share this counter, and no run may reuse one of its ids

    def _create_run(self, run: RunHyperparameters, state: Params | None) -> ReferenceRun:
        reference_run = ReferenceRun(self.context, run, self.update)
        if state is not None:
            reference_run.load_state_dict(state)
        return reference_run

    @property
    def model(self) -> nn.Module:
        """The module of the first run."""
        return self._reference_runs[0].model

    def _check_shared_state(self) -> None:
        if len(self.runs) > 1:
            start_time = time.monotonic()
            if path := self.context.shared_state.find_change():
                raise SharedStateError(f"{path} is shared between {len(self.runs)} runs, and one of them modifies it.")
            self._next_check_time = start_time + _TRAIN_TO_CHECK_RATIO * (time.monotonic() - start_time)

    def _iter_update_batches(self, seed: int, update_count: int) -> Iterator[tuple[Any, ...]]:
        """Yield the `accumulate` batches of each of the next `update_count` updates."""
        size = self.context.workload.accumulate
        batches = self.context.data.iter_batches(seed, self.update * size, update_count * size)
        return batched(batches, size)  # Python 3.12 lacks `strict`

    def run_updates(self, update_count: int) -> None:
        first_run, *other_runs = self._reference_runs
        self._next_check_time = 0
        for batches in self._iter_update_batches(self.runs[0].seed, update_count):
            first_run.apply_update(self.update, batches, are_batches_shared=bool(other_runs))
            if other_runs and time.monotonic() >= self._next_check_time:  # before another run can revert a change
                self._check_shared_state()
            for run in other_runs:
                run.apply_update(self.update, batches, are_batches_shared=True)
            self.update += 1

    def load_batch(self) -> Any:
        """Return the first batch of the next update, and seed the global generators for that update."""
        batch = self.context.data.load_batch(self.runs[0].seed, self.update * self.context.workload.accumulate)
        self._reference_runs[0].seed_update(self.update)
        return batch

    def compute_gradients(self) -> Gradients:
        data, size, results = self.context.data, self.context.workload.accumulate, []
        for run in self._reference_runs:
            batches = [data.load_batch(run.seed, self.update * size + index) for index in range(size)]
            results.append(run.compute_gradients(self.update, batches))
        return Gradients(*map(stack_rows, zip(*results, strict=True)))

    @torch.no_grad()
    def evaluate(self, use_full_splits: bool) -> list[RunEvaluation]:
        self._check_shared_state()
        self._initial_metrics.clear()
        evaluations: list[RunEvaluation] = []
        for row, run in enumerate(self._reference_runs):
            rows = slice(row, row + 1)
            with run.open_predictor(self.update) as predictor:
                evaluations += self._evaluate_runs(predictor, use_full_splits, run.correlation.collect_metrics(), rows)
            if self.context.workload.ema:
                with run.open_predictor(self.update, use_average=True) as predictor:
                    self._add_ema_metrics(evaluations[rows], predictor, use_full_splits, rows)
        return evaluations

    def _compute_metrics(self, predictor: Predictor, use_full_splits: bool, rows: slice) -> tuple[Params, Tensor]:
        """Before the first update, evaluate equal models only once."""
        if self.update:
            return super()._compute_metrics(predictor, use_full_splits, rows)
        (run,) = self.runs[rows]
        key = repr((run.seed, run.init, run.weight_decay, run.optimizer))
        entry = self._initial_metrics.get(key)
        if entry is None or not all(map(torch.equal, entry[0].values(), predictor.params.values())):
            entry = (predictor.params, *super()._compute_metrics(predictor, use_full_splits, rows))
            self._initial_metrics[key] = entry
        return entry[1], entry[2].clone()

    def state_dict(self) -> Params:
        self._check_shared_state()
        return stack_rows(run.state_dict() for run in self._reference_runs)

    def get_weights(self) -> Params:
        self._check_shared_state()
        return stack_rows(run.get_weights() for run in self._reference_runs)

    def select_rows(self, rows: list[int]) -> Self:
        """Drop the other runs in place, which avoids building the models again."""
        self._check_shared_state()
        self._reference_runs = [self._reference_runs[row] for row in rows]
        super().__init__(self.context, [self.runs[row] for row in rows], self.update)
        return self
