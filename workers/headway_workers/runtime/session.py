"""Trains one group of a slice's jobs on one backend, starting from their checkpoints."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch

from headway_workers.configs import Evaluation
from headway_workers.core.backends.base import RunEvaluation
from headway_workers.core.context import TrainingContext
from headway_workers.core.task import Params
from headway_workers.runtime.best_weights import BestWeights
from headway_workers.runtime.messages import Job, JobResult, Point
from headway_workers.runtime.partitioning import JobGroup

_POLL_INTERVAL_S = 0.2  # training time between deadline checks
_MAX_CHUNK_UPDATES = 512  # bounds the memory of the batches that are prefetched
_MIN_GPU_OCCUPANCY = 0.75  # a new width requires recompilation and graph capture, so a few diverged rows are kept


class _Curve(NamedTuple):
    """A training's result, and the points at which the training is evaluated."""

    result: JobResult
    evaluation: Evaluation


class TrainingSession:
    """Trains one `JobGroup`. `results` has one entry per job and per follower."""

    def __init__(self, context: TrainingContext, group: JobGroup, start_update: int, state: Params | None) -> None:
        criterion = context.workload.evaluation.best_point
        self._context, self._evaluation = context, context.workload.evaluation
        self._best_weights = BestWeights(criterion, len(group.jobs), state) if criterion else None
        self.backend = group.backend_class(context, [job.hyperparameters for job in group.jobs], start_update, state)
        self.group = group
        self._rows = [self._create_curves(job, start_update) for job in group.jobs]  # one per row of the backend
        self._evaluations = {id(curve.evaluation): curve.evaluation for curves in self._rows for curve in curves}
        self._points = sorted({point for evaluation in self._evaluations.values() for point in evaluation.points})
        self.results = [curve.result for curves in self._rows for curve in curves]

    def _create_curves(self, job: Job, update: int) -> list[_Curve]:
        curves = [_Curve(JobResult(job.training_id, update, seconds=job.seconds), self._evaluation)]
        for training_id, evaluation in job.followers.items():
            curves.append(_Curve(JobResult(training_id, update, seconds=job.seconds, is_follower=True), evaluation))
        return curves

    def list_open_rows(self) -> list[tuple[int, JobResult]]:
        """Return each result that has not diverged, with its row in the backend."""
        return [(row, curve.result) for row, curve in self._iter_open_curves()]

    def start_next_results(self) -> None:
        """Replace the results by those of a slice that starts at the current update."""
        for curves in self._rows:
            curves[:] = [
                _Curve(replace(result, points=[], initial_metrics=None, checkpoint=None), evaluation)
                for result, evaluation in curves
            ]
        self.results = [curve.result for curves in self._rows for curve in curves]

    def select_jobs(self, jobs: Sequence[Job]) -> None:
        """Drop all but `jobs`, which are a subset of the session's."""
        training_ids = {training_id for job in jobs for training_id in (job.training_id, *job.followers)}
        self.group = self.group._replace(jobs=jobs)
        self.results = [result for result in self.results if result.training_id in training_ids]
        self._select_rows(
            [row for row, curves in enumerate(self._rows) if curves[0].result.training_id in training_ids]
        )

    def _iter_open_curves(self) -> Iterator[tuple[int, _Curve]]:
        """Yield each curve that has not diverged, with its row."""
        return ((row, curve) for row, curves in enumerate(self._rows) for curve in curves if not curve.result.diverged)

    def train(self, end_update: int, should_stop: Callable[[], bool]) -> Iterator[None]:
        """Train up to `end_update`, and yield several times a second."""
        if not self.backend.update:
            self._record_initial_metrics()
        chunk_size = 1
        while self._rows and self.backend.update < end_update:
            next_point = self._points[bisect_right(self._points, self.backend.update)]
            chunk_size = self._run_chunk(chunk_size, min(next_point, end_update))
            if self.backend.update == next_point:
                self._record_point()
                self._drop_diverged_rows()
            if not self._rows:
                return
            yield
            if should_stop():
                return

    def _run_chunk(self, chunk_size: int, end_update: int) -> int:
        """Run at most `chunk_size` updates, and return the size of the next chunk."""
        update_count, start_time = min(chunk_size, end_update - self.backend.update), time.monotonic()
        self.backend.run_updates(update_count)
        if self._context.is_cuda:
            torch.cuda.synchronize(self._context.device)
        elapsed_s = max(time.monotonic() - start_time, 1e-6)
        backend_use = self.backend.describe_use(self.group.reason) if self.group.reason else None
        for _, (result, _) in self._iter_open_curves():
            result.backend = backend_use
            result.update = self.backend.update
            result.seconds += elapsed_s / len(self._rows)
        return max(1, min(int(update_count * _POLL_INTERVAL_S / elapsed_s), 8 * chunk_size, _MAX_CHUNK_UPDATES))

    def _evaluate_rows(self, sample_count: int | None) -> list[RunEvaluation]:
        """Evaluate on `sample_count` samples of each split, or on the full splits if None."""
        self._context.evaluator.sample_count = sample_count or self._evaluation.sample_count
        return self.backend.evaluate(use_full_splits=sample_count is None)

    def _record_initial_metrics(self) -> None:
        evaluate_rows, names = cache(self._evaluate_rows), self._context.evaluator.metric_names
        for row, (result, evaluation) in self._iter_open_curves():
            values = evaluate_rows(evaluation.sample_count)[row].values
            result.initial_metrics = {name: values[name] for name in names if name in values}

    def _record_point(self) -> None:
        update, timestamp, evaluate_rows = self.backend.update, time.time_ns() // 1_000_000, cache(self._evaluate_rows)
        sample_counts = {
            object_id: None if update in evaluation.full_points else evaluation.sample_count
            for object_id, evaluation in self._evaluations.items()
            if update in evaluation.points
        }
        for row, (result, evaluation) in self._iter_open_curves():
            if id(evaluation) in sample_counts:
                values, is_finite = evaluate_rows(sample_counts[id(evaluation)])[row]
                result.diverged = not is_finite
                result.points.append(Point(update, timestamp, values if is_finite else {}, round(result.seconds, 6)))
        if self._best_weights and update != self._evaluation.diagnostic_point:  # all curves then have equal points
            self._best_weights.update_best(self.backend, evaluate_rows(None))

    def _drop_diverged_rows(self) -> None:
        rows = list(dict.fromkeys(row for row, _ in self._iter_open_curves()))
        if len(rows) < len(self._rows) * (_MIN_GPU_OCCUPANCY if self._context.is_cuda else 1):
            self._select_rows(rows)

    def _select_rows(self, rows: list[int]) -> None:
        if len(rows) < len(self._rows):
            self._rows = [self._rows[row] for row in rows]
            if rows:
                self.backend = self.backend.select_rows(rows)
            if self._best_weights:
                self._best_weights.select_rows(rows)

    def get_checkpoint_tensors(self) -> Params:
        """Return the state to continue from or, once the runs have finished, only the weights to export."""
        if self.backend.update == self._context.workload.updates:
            return self._best_weights.weights if self._best_weights else self.backend.get_weights()
        tensors = self.backend.state_dict() | (self._best_weights.state_dict() if self._best_weights else {})
        return self._context.backbone.add_fingerprint(tensors)
