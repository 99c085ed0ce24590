"""Finds the cells whose runs are identical up to some update, so that this prefix is trained only once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from headway_spaces.planning.cells import Cell
from headway_workers.configs import Evaluation, Workload
from headway_workers.optimizers import RULES
from headway_workers.schedules import BUILT_IN_RATE_SCHEDULES, LearningRateSchedule, MomentumSchedule

_MIN_SEGMENT_FRACTION = 0.01  # of the shortest run; a shorter shared segment does not repay its checkpoint
_MAX_FAMILY_SIZE = 256
_MIN_CHUNK_UPDATES, _MAX_CHUNK_UPDATES = 2**11, 2**20
_COMPARISON_COST_UPDATES = 100  # charged for each comparison, even a cached one
_MAX_COMPARED_UPDATES = 5 * 10**7  # per call, about a second; beyond it, the remaining prefixes are not shared


class Prefix(NamedTuple):
    """The updates before `end_update`, which a cell has in common with the cell at `cell_index`."""

    end_update: int
    cell_index: int


class _Schedule(NamedTuple):
    schedule: MomentumSchedule | LearningRateSchedule
    update_count: int

    def compute_values(self, start: int, stop: int) -> np.ndarray:
        return self.schedule.compute_values(np.arange(start, stop, dtype=float), self.update_count)


class _ScheduleIds(NamedTuple):
    momentum: int
    rate: int
    update_count: int


class _ScheduleComparator:
    """Compares schedules, which it identifies by id, with a limit on the total work."""

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._schedules: dict[int, _Schedule] = {}
        self._lengths: dict[tuple[int, int], int] = {}
        self.remaining_updates = _MAX_COMPARED_UPDATES

    def register_schedules(self, cell: Cell) -> _ScheduleIds:
        run, update_count = cell.hyperparameters, cell.workload.updates
        schedule_ids = []
        for schedule in (run.momentum, replace(run.rate, epsilon=1.0)):
            schedule_ids.append(schedule_id := self._ids.setdefault(repr((schedule, update_count)), len(self._ids)))
            self._schedules[schedule_id] = _Schedule(schedule, update_count)
        return _ScheduleIds(schedule_ids[0], schedule_ids[1], update_count)

    def count_common_updates(self, first: _ScheduleIds, second: _ScheduleIds) -> int:
        self.remaining_updates -= _COMPARISON_COST_UPDATES
        max_count = min(first.update_count, second.update_count) - 1  # a final checkpoint has no optimizer state
        pairs = [(first.momentum, second.momentum), (first.rate, second.rate)]
        for pair in pairs:
            if pair not in self._lengths:
                self._lengths[pair] = max_count if pair[0] == pair[1] else self._count_equal_values(*pair, max_count)
        return min(self._lengths[pair] for pair in pairs)

    def _count_equal_values(self, first_id: int, second_id: int, max_count: int) -> int:
        first, second, count = self._schedules[first_id], self._schedules[second_id], 0
        while count < max_count and self.remaining_updates > 0:
            chunk_size = min(max(count, _MIN_CHUNK_UPDATES), _MAX_CHUNK_UPDATES)
            stop = min(count + chunk_size, max_count)
            self.remaining_updates -= chunk_size
            differences = np.flatnonzero(first.compute_values(count, stop) != second.compute_values(count, stop))
            if len(differences):
                return count + int(differences[0])
            count = stop
        return count


def _get_workload_key(workload: Workload) -> str | None:
    """Return what workloads must have in common to share a prefix, or None if `workload` shares none."""
    if workload.is_trial or not RULES[workload.rule.name].is_first_order:
        return None
    if workload.evaluation.best_point or workload.gradient_lags:  # the checkpoint depends on the evaluation points
        return repr(workload)
    return repr(replace(workload, updates=0, evaluation=Evaluation((), (), 0)))


def _group_families(cells: Sequence[Cell]) -> Iterator[list[int]]:
    """Yield the indices of the cells that differ only in their schedules and length, and have one initial momentum."""
    workloads = {id(cell.workload): cell.workload for cell in cells}
    workload_keys = {object_id: _get_workload_key(workload) for object_id, workload in workloads.items()}
    initial_momenta: dict[tuple[int, int], float] = {}
    families = defaultdict(list)
    for index, cell in enumerate(cells):
        run, update_count = cell.hyperparameters, cell.workload.updates
        if (workload_key := workload_keys[id(cell.workload)]) is None:
            continue
        if (momentum_key := (id(run.momentum), update_count)) not in initial_momenta:
            initial_momenta[momentum_key] = _Schedule(run.momentum, update_count).compute_values(0, 1)[0]
        # Only a worker can evaluate a schedule plug-in.
        rate_key = run.rate.epsilon if run.rate.schedule.name in BUILT_IN_RATE_SCHEDULES else (run.rate, update_count)
        run_key = repr(vars(run) | {"momentum": initial_momenta[momentum_key], "rate": rate_key})
        families[workload_key, run_key].append(index)
    return (family for family in families.values() if 1 < len(family) <= _MAX_FAMILY_SIZE)


def find_shared_prefixes(cells: Sequence[Cell]) -> dict[int, list[Prefix]]:
    """Return the prefixes of each cell that shares any, by cell index, in ascending order of `end_update`.

    Runs of one seed whose cells have an equal `Prefix` are in the same state at every update up to its `end_update`.
    """
    prefixes, comparator = dict[int, list[Prefix]](), _ScheduleComparator()
    find_prefixes = cache(partial(_find_family_prefixes, comparator))  # the families of a grid have equal schedules
    for family in _group_families(cells):
        family_prefixes = find_prefixes(tuple(comparator.register_schedules(cells[index]) for index in family))
        convert_prefix = cache(lambda prefix, family=family: Prefix(prefix.end_update, family[prefix.cell_index]))
        prefixes |= {family[index]: list(map(convert_prefix, items)) for index, items in family_prefixes.items()}
    return prefixes


def count_shared_updates(cells: Sequence[Cell]) -> dict[int, int]:
    """Return how many updates of each cell's runs another of `cells` computes, by cell index."""
    counts, computed_prefixes = {}, set[Prefix]()
    for index, prefixes in find_shared_prefixes(cells).items():
        counts[index] = max((prefix.end_update for prefix in prefixes if prefix in computed_prefixes), default=0)
        computed_prefixes.update(prefixes)
    return counts


def _find_family_prefixes(comparator: _ScheduleComparator, family: Sequence[_ScheduleIds]) -> dict[int, list[Prefix]]:
    """Like `find_shared_prefixes`, with indices into `family`."""
    prefixes, pending_groups = defaultdict(list), [(list(range(len(family))), 0)]
    while pending_groups and comparator.remaining_updates > 0:
        (*others, pivot), start_update = pending_groups.pop()  # the last cell usually has the longest prefixes
        lengths = {index: comparator.count_common_updates(family[pivot], family[index]) for index in others}
        for end_update in sorted(set(lengths.values())):
            members = [pivot, *(index for index in others if lengths[index] >= end_update)]
            min_length = min(family[index].update_count for index in members)
            if end_update - start_update > max(_MIN_SEGMENT_FRACTION * min_length, 1):
                start_update = end_update
                for index in members:
                    prefixes[index].append(Prefix(end_update, pivot))
            if len(branch := [index for index in others if lengths[index] == end_update]) > 1:
                pending_groups.append((branch, start_update))
    return prefixes
