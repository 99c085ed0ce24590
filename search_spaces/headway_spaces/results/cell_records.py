"""Groups runs into cells, and determines which cells are comparable and on which seeds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from headway_spaces.planning.grid import CellValues
from headway_spaces.results.cell_fields import has_momentum, split_result_fields
from headway_spaces.results.statistics import compute_mean
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import RunState

# A cell's state is the first of these that any of its runs has.
_STATE_PRECEDENCE = (RunState.DIVERGED, RunState.FAILED, RunState.CANCELLED, RunState.RUNNING, RunState.STOPPED)


class RunRecord(Protocol):
    """The fields of a run that ranking reads."""

    @property
    def id(self) -> int: ...
    @property
    def seed(self) -> int: ...
    @property
    def state(self) -> RunState: ...
    @property
    def metrics(self) -> Mapping[str, float | None]: ...
    @property
    def fresh(self) -> bool: ...


@dataclass(eq=False)
class CellRecord:
    """A cell with its runs and the per-seed scores that ranking compares."""

    values: CellValues
    configuration: CellValues
    tuned_values: CellValues
    runs: list[Any]  # RunRecords, in order of id
    fresh_runs: list[Any]  # runs whose seeds were added after the cell was selected as a winner
    metric: str
    has_momentum: bool
    scores: dict[int, float] = field(default_factory=dict)  # by seed; only the seeds that the cell is compared on

    @cached_property
    def state(self) -> RunState:
        states = {run.state for run in self.runs}
        if len(states) == 1:
            return states.pop()
        return next((state for state in _STATE_PRECEDENCE if state in states), RunState.RUNNING)

    @cached_property
    def finished_values(self) -> dict[int, Any]:
        """The metric of each finished run, by seed; None where the metric is undefined."""
        return {run.seed: run.metrics.get(self.metric) for run in self.runs if run.state is RunState.FINISHED}

    @cached_property
    def undefined_seeds(self) -> list[int]:
        return [seed for seed, value in self.finished_values.items() if value is None]

    @cached_property
    def is_eliminated(self) -> bool:
        """Whether the cell is excluded from selection, regardless of its unfinished runs."""
        states = {run.state for run in self.runs}
        return bool(self.undefined_seeds) or RunState.DIVERGED in states or RunState.STOPPED in states

    @cached_property
    def mean(self) -> float:
        return compute_mean(list(self.scores.values()))

    @property
    def scored_runs(self) -> list[Any]:
        return [run for run in self.runs if run.seed in self.scores]

    @property
    def reached_count(self) -> int:
        """The number of runs that reached the target, among the compared runs if there are any."""
        return sum(run.metrics.get(UPDATES_TO_TARGET) is not None for run in self.scored_runs or self.runs)

    @property
    def momentum(self) -> float:
        return float(self.values["mu_max"])


def build_cell_records(spec: Spec, cells: Sequence[tuple[CellValues, Sequence[RunRecord]]]) -> list[CellRecord]:
    """Return one record per cell, scored on the seeds that all comparable cells of its benchmark have finished."""
    split_values = split_result_fields(spec, [values for values, _ in cells])
    records = []
    for (values, runs), (configuration, tuned_values) in zip(cells, split_values, strict=True):
        ranked_runs, fresh_runs = [run for run in runs if not run.fresh], [run for run in runs if run.fresh]
        fields = values, configuration, tuned_values, ranked_runs, fresh_runs
        records.append(CellRecord(*fields, str(spec.metric), has_momentum(spec, values)))
    spec_seeds = set(spec.seeds or ())
    for group in group_by(records, lambda cell: cell.values["benchmark"]):
        comparable_cells = _select_comparable_cells(group, spec_seeds)
        runs = [run for cell in comparable_cells for run in cell.runs]
        incomplete_seeds = {run.seed for run in runs if run.state is not RunState.FINISHED}
        for cell in comparable_cells:
            cell.scores = {seed: value for seed, value in cell.finished_values.items() if seed not in incomplete_seeds}
    return records


def _select_comparable_cells(cells: Sequence[CellRecord], spec_seeds: set[int]) -> list[CellRecord]:
    """Return the cells that have finished the seeds they were created with, or else those that share a finished seed.

    A partially trained new cell is excluded, since it would restrict every mean to the seeds that it has finished.
    """
    candidates = [cell for cell in cells if cell.finished_values and not cell.is_eliminated]
    complete_cells = [cell for cell in candidates if _has_finished_initial_seeds(cell, spec_seeds)]
    if complete_cells or not candidates:
        return complete_cells
    cell_counts = Counter(seed for cell in candidates for seed in cell.finished_values)
    shared_seed = min(cell_counts, key=lambda seed: (-cell_counts[seed], seed))
    return [cell for cell in candidates if shared_seed in cell.finished_values]


def _has_finished_initial_seeds(cell: CellRecord, spec_seeds: set[int]) -> bool:
    """Return whether the runs created with `cell` have finished. Those runs have consecutive ids."""
    initial_runs = (run for index, run in enumerate(cell.runs) if run.id - cell.runs[0].id == index)
    return all(run.state is RunState.FINISHED for run in initial_runs if run.seed in spec_seeds)


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group `items` by `key`, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def group_by_configuration(cells: Iterable[CellRecord]) -> list[list[CellRecord]]:
    return group_by(cells, lambda cell: repr(cell.configuration))


def group_by_column(cells: Iterable[CellRecord]) -> list[list[CellRecord]]:
    """Return one group for each configuration and mu_max."""
    groups = group_by_configuration(cells)
    return [column for group in groups for column in group_by(group, lambda cell: cell.momentum)]
