"""Orders comparable cells by their mean over seeds, and finds those tied with the winner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from headway_spaces.results.cell_records import CellRecord, group_by
from headway_spaces.results.statistics import compute_optional_mean, find_tied_rows
from headway_spaces.results.target import get_curve_objective
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_workers.benchmarks.base import GOAL_SIGNS


@dataclass(frozen=True)
class CellRanker:
    """Compares cells by the metric and goal of `spec`."""

    spec: Spec

    @property
    def sign(self) -> int:
        return GOAL_SIGNS[str(self.spec.goal)]

    def get_sort_key(self, cell: CellRecord) -> tuple[float, ...]:
        """Return a key that sorts the best cell first."""
        # updates_to_target is quantized to the evaluation points, so equal means are common.
        curve_score = self.compute_curve_score(cell) if self.spec.metric == UPDATES_TO_TARGET else 0
        return self.sign * cell.mean, curve_score, cell.momentum, cell.values.get("epsilon") or 0

    def compute_curve_score(self, cell: CellRecord) -> float:
        """Return the mean selected value of the curve's metric, signed so that lower is better; inf if undefined."""
        metric, goal = get_curve_objective(self.spec)
        mean = compute_optional_mean([run.metrics.get(metric) for run in cell.scored_runs or cell.runs])
        return math.inf if mean is None else GOAL_SIGNS[goal] * mean

    def find_winner(self, group: Sequence[CellRecord]) -> CellRecord | None:
        """Return the best of the cells with the most seeds, since means over different seeds are not comparable."""
        scored_cells = (cell for cell in group if cell.scores)
        return min(scored_cells, key=lambda cell: (-len(cell.scores), self.get_sort_key(cell)), default=None)

    def find_ties(self, winner: CellRecord, group: Sequence[CellRecord]) -> list[CellRecord]:
        """Return the cells tied with `winner`. Each is tested on the shared seeds, among all cells with those seeds."""
        other_cells = sorted((cell for cell in group if cell.scores and cell is not winner), key=self.get_sort_key)
        tied_cells: set[CellRecord] = set()
        for seed_group in group_by(other_cells, lambda cell: frozenset(cell.scores.keys() & winner.scores.keys())):
            seeds = seed_group[0].scores.keys() & winner.scores.keys()
            cells = [winner, *(cell for cell in other_cells if seeds <= cell.scores.keys())]
            rows = find_tied_rows([[cell.scores[seed] for seed in sorted(seeds)] for cell in cells], self.sign)
            tied_cells |= {cells[row] for row in rows}.intersection(seed_group)
        return [cell for cell in other_cells if cell in tied_cells]


def compute_paired_differences(cell: CellRecord, baseline: CellRecord) -> list[float]:
    return [score - baseline.scores[seed] for seed, score in cell.scores.items() if seed in baseline.scores]
