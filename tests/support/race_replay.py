"""Replays a race on the curves of a fully trained grid, and compares its table with the grid's."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from headway_spaces.searches.base import CellHistory, RunHistory, SweepHistory
from headway_spaces.searches.race import plan_race_round
from headway_spaces.states import RunState


def get_cell_key(cell):
    return cell.values["optimizer"], cell.values["mu_max"], cell.values["epsilon"]


@dataclass(frozen=True)
class Replay:
    """The training that a replayed race performed."""

    updates: dict  # the update that each cell was trained to, by its key
    round_count: int
    update_fraction: float  # the fraction of the grid's updates that the race trained


@dataclass(frozen=True)
class EntryError:
    """The difference between a table entry of the race and the same entry of the grid."""

    key: tuple
    grid_value: float
    gap: float
    seed_deviation: float  # the sample standard deviation of the grid's winner over all recorded seeds; 0 with one

    def compute_relative_gap(self, origin=0.0):
        distance = abs(self.grid_value - origin)
        return self.gap / distance if distance else math.inf if self.gap else 0.0

    def is_miss(self, origin=0.0):
        return self.compute_relative_gap(origin) > 0.05 and self.gap > self.seed_deviation


def replay_race(plan, curves, initial_updates=None):
    """Run the race of `plan` to its end. `curves[key][seed_index]` maps each update to the metric's value.

    A curve that ends early belongs to a run that diverged at its next point. `initial_updates` gives, by key, the
    updates that cells have been trained to before the race starts.
    """
    cells, seed_count = {get_cell_key(cell): cell for cell in plan.cells}, len(plan.seeds)
    run_keys = [(key, seed_index) for key in cells for seed_index in range(seed_count)]
    run_curves = [curves[key][seed_index] for key, seed_index in run_keys]
    points = plan.cells[0].workload.evaluation.points
    length, last_updates = points[-1], [next((t for t in points if t not in curve), points[-1]) for curve in run_curves]
    targets = {run_id: (initial_updates or {}).get(key, 0) for run_id, (key, _) in enumerate(run_keys)}

    def build_run(run_id):
        updates, state = min(targets[run_id], last_updates[run_id]), RunState.RUNNING
        if updates == last_updates[run_id]:
            state = RunState.FINISHED if updates in run_curves[run_id] else RunState.DIVERGED
        return RunHistory(run_id, plan.seeds[run_id % seed_count], state, updates, length, {}, False)

    def get_curves(runs):
        return {run.id: {t: value for t, value in run_curves[run.id].items() if t <= run.updates} for run in runs}

    def get_cell(values):
        return cells[values["optimizer"], values["mu_max"], values["epsilon"]]

    def build_history():
        cell_histories = [
            CellHistory(index, cell.values, [build_run(index * seed_count + i) for i in range(seed_count)], False)
            for index, cell in enumerate(plan.cells)
        ]
        return SweepHistory(plan.spec, cell_histories, get_curves, get_cell)

    round_count = 0
    while next_round := plan_race_round(build_history()):
        assert all(update > targets[run_id] for run_id, update in next_round.targets.items())
        targets |= next_round.targets
        round_count += 1
    fraction = sum(build_run(run_id).updates for run_id in targets) / sum(last_updates)
    return Replay({key: targets[index * seed_count] for index, key in enumerate(cells)}, round_count, fraction)


def compare_tables(plan, curves, replay):
    """Return an `EntryError` for each optimizer and mu_max, or for each optimizer under `across_mu_max`."""
    length, sign = plan.cells[0].workload.updates, 1 if plan.spec.goal == "minimize" else -1
    entries = defaultdict(dict)
    for key in replay.updates:
        final_values = [curve.get(length) for curve in curves[key][: len(plan.seeds)]]
        if None not in final_values:
            entries[key[: 1 if plan.spec.across_mu_max else 2]][key] = sign * statistics.fmean(final_values)
    errors = []
    for entry_key, scores in entries.items():
        winner = min(scores, key=scores.get)
        race_score = min((score for key, score in scores.items() if replay.updates[key] == length), default=math.inf)
        final_values = [curve[length] for curve in curves[winner] if curve.get(length) is not None]
        deviation = statistics.stdev(final_values) if len(final_values) > 1 else 0.0
        errors.append(EntryError(entry_key, sign * scores[winner], race_score - scores[winner], deviation))
    return errors


def record_curves(harness, spec):
    """Train the full grid of `spec`. Return [key, [{update: {metric: value}} for each seed]] for each cell."""
    result = harness.run_sweep(spec | {"search": "grid"})
    assert result.state == "succeeded", result.error
    return [
        [
            (cell.configuration["optimizer"], cell.mu_max, cell.epsilon),
            [{point.update: point.values for point in harness.get_curve(run) if point.values} for run in cell.runs],
        ]
        for cell in result.cells
    ]


def select_metric(recording, metric):
    """Convert the result of `record_curves`, or its JSON, to the `curves` of `replay_race`."""
    return {
        tuple(key): [{int(update): values.get(metric) for update, values in run.items()} for run in runs]
        for key, runs in recording
    }
