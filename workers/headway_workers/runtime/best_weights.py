"""Tracks each run's weights at its best evaluation point, for `select: best`."""

import math
from collections.abc import Sequence

import torch

from headway_workers.benchmarks.base import GOAL_SIGNS
from headway_workers.configs import BestPoint
from headway_workers.core.backends.base import Backend, RunEvaluation
from headway_workers.core.state.rows import get_row, stack_rows
from headway_workers.core.task import Params

_WEIGHTS_PREFIX, _SCORES_KEY = "best/", "best_score"  # checkpoint keys


class BestWeights:
    """The best weights and scores by row. The constructor pops their keys from `state`, leaving the backend's keys."""

    def __init__(self, criterion: BestPoint, run_count: int, state: Params | None) -> None:
        self._criterion, state = criterion, {} if state is None else state
        self._scores = state.pop(_SCORES_KEY, torch.full((run_count,), math.inf, dtype=torch.float64))
        keys = [key for key in state if key.startswith(_WEIGHTS_PREFIX)]
        self.weights = {key.removeprefix(_WEIGHTS_PREFIX): state.pop(key) for key in keys}

    def update_best(self, backend: Backend, evaluations: Sequence[RunEvaluation]) -> None:
        """Store the weights of the runs that have improved. Ties are resolved in favor of the earliest point."""
        values = (evaluation.values.get(self._criterion.metric) for evaluation in evaluations)
        scores = self._scores.new_tensor([math.nan if value is None else value for value in values])
        scores *= GOAL_SIGNS[self._criterion.goal]  # lower is better
        has_improved = scores < self._scores
        self._scores = scores.where(has_improved, self._scores)
        if has_improved.all() or not self.weights:
            self.weights = {name: tensor.to("cpu", copy=True) for name, tensor in backend.get_weights().items()}
        elif has_improved.any():
            weights = {name: tensor.cpu() for name, tensor in backend.get_weights().items()}
            sources = (weights if is_better else self.weights for is_better in has_improved.tolist())
            self.weights = stack_rows(get_row(source, row) for row, source in enumerate(sources))

    def select_rows(self, rows: list[int]) -> None:
        self._scores, self.weights = self._scores[rows], {name: tensor[rows] for name, tensor in self.weights.items()}

    def state_dict(self) -> Params:
        return {_SCORES_KEY: self._scores} | {_WEIGHTS_PREFIX + name: tensor for name, tensor in self.weights.items()}
