"""Race search: early stopping of learning rates within a bracket, which is one configuration and mu_max.

The top-ranked cell trains to completion first. Every other cell then trains until its forecast cannot outperform the
best finished cell. Each call replays the race from the stored curves, so a restart or an extension yields the same
decisions as a new race. docs/racing.md states the rule and its accuracy.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from headway_spaces.planning.configurations import split_cell_values
from headway_spaces.planning.grid import get_series_key
from headway_spaces.planning.rungs import compute_rungs, find_unraceable_reason, get_common_points
from headway_spaces.results.cell_records import group_by
from headway_spaces.searches.base import CellHistory, Curve, Round, SweepHistory, build_final_round
from headway_spaces.searches.forecast import ROUNDING_TOLERANCE, get_log_weight
from headway_spaces.searches.race_candidates import Bracket, Candidate
from headway_spaces.spec.model import Spec
from headway_workers.optimizers.user_defined import PLUGIN_RULE, TRIAL_RULE

# Thresholds on differences of log errors, which approximate relative differences.
# Evaluate any change to these constants with benchmarks/race_accuracy.py.
MIN_IMPROVEMENT = 0.04  # forecast improvement over the best finished cell that is required to continue training
MIN_ADVANTAGE = 0.02  # improvement over that cell at the same update that a larger epsilon requires, without noise
RANKING_TOLERANCE = 0.02  # within this tolerance the largest epsilon ranks first, since it leaves a plateau earliest
MIN_PROGRESS = 0.1  # a smaller decrease from the first points of the best and smaller epsilons indicates a plateau
MAX_NOISE = 0.065  # a noisier curve is not used to stop any cell

REFERENCE_NOISE_FACTOR = 4
CANDIDATE_NOISE_FACTOR = 3
GRACE_FRACTION = 0.2  # initial fraction of the run in which the next larger epsilon is not stopped for a higher error
CELLS_PER_TOP_CELL = 8  # a large bracket advances several cells at once, which bounds its number of rounds
MAX_REFERENCES = 8  # per cell, so that the cost of a round is linear in the number of cells


def plan_race_round(history: SweepHistory) -> Round:
    """Return the next round of all brackets, or an empty round once every bracket is decided."""
    spec, brackets = history.spec, defaultdict(list)
    split_values = split_cell_values([cell.values for cell in history.cells], spec.tune)
    lengths: dict[int, int] = {}  # by run id
    for cell, (configuration, _) in zip(history.cells, split_values, strict=True):
        column, length = None if spec.across_mu_max else cell.values["mu_max"], _get_planned_length(cell, spec)
        brackets[repr(configuration), column, length].append(cell)
        lengths |= {run.id: length for run in cell.runs}
    raw_curves = history.get_curves(run for cell in history.cells for run in cell.runs if run.updates)
    curves = {run_id: _negate_if_maximized(curve, spec) for run_id, curve in raw_curves.items()}
    rounds = [_replay_bracket(history, cells, curves) for cells in brackets.values()]
    targets = {run_id: update for bracket_round in rounds for run_id, update in bracket_round.targets.items()}
    paused_run_ids = {run_id for bracket_round in rounds for run_id in bracket_round.paused_run_ids}
    # Only runs at the same update can share a stack, so later targets are deferred. This does not affect decisions.
    min_fraction = min((update / lengths[run_id] for run_id, update in targets.items()), default=0)
    targets = {run_id: update for run_id, update in targets.items() if update / lengths[run_id] == min_fraction}
    return Round(targets, paused_run_ids)


def _get_planned_length(cell: CellHistory, spec: Spec) -> int:
    """Return the length that the spec requests. A finished trial's `run.length` is its last update."""
    if spec.benchmarks[cell.values["benchmark"]].trial_fields is None:
        return cell.runs[0].length
    return int(cell.values["updates"])


def _negate_if_maximized(curve: Curve, spec: Spec) -> Curve:
    if spec.goal == "minimize":
        return curve
    return {update: None if value is None else -value for update, value in curve.items()}


def _get_epsilon(cell: CellHistory) -> float:
    return float(cell.values.get("epsilon", 1))  # without a learning rate, a series has one cell


def _replay_bracket(history: SweepHistory, cells: Sequence[CellHistory], curves: Mapping[int, Curve]) -> Round:
    spec = history.spec
    cells = sorted(cells, key=lambda cell: (cell.values["mu_max"], _get_epsilon(cell), repr(cell.values)))
    # Rungs do not depend on epsilon, so one cell of each series is sufficient.
    series_values = {get_series_key(cell.values): cell.values for cell in cells}
    planned_cells = list(map(history.build_cell, series_values.values()))
    if any(find_unraceable_reason(cell, spec) for cell in planned_cells):
        return build_final_round(run for cell in cells for run in cell.runs)
    workload, rule_names = planned_cells[0].workload, {cell.workload.rule.name for cell in planned_cells}
    bracket = Bracket(
        updates=None if workload.is_trial else get_common_points(planned_cells),
        rungs=compute_rungs(planned_cells, spec),
        log_weight=get_log_weight(spec.goal),
        window_size=spec.select["mean_of_last"] if isinstance(spec.select, dict) else 1,
        diagnostic_point=workload.evaluation.diagnostic_point,
        is_step_proportional=rule_names.isdisjoint({PLUGIN_RULE.name, TRIAL_RULE.name}),
    )
    candidates, seeds = [], set(spec.seeds or ())
    for cell in cells:
        runs = [run for run in cell.runs if run.seed in seeds]
        run_curves, has_extra_runs = [curves.get(run.id, {}) for run in runs], len(runs) < len(cell.runs)
        series, epsilon = get_series_key(cell.values), _get_epsilon(cell)
        candidates.append(Candidate(bracket, series, epsilon, runs, run_curves, has_extra_runs, bracket.rungs[0]))
    run_ids = {run.id for candidate in candidates for run in candidate.runs}
    active_cells, next_rungs = candidates, dict(pairwise(bracket.rungs))
    while active_cells:
        if targets := dict(target for candidate in active_cells for target in candidate.get_targets().items()):
            return Round(targets, run_ids - {run.id for candidate in active_cells for run in candidate.runs})
        selected_cells = _select_candidates([candidate for candidate in candidates if not candidate.has_failed])
        successors = {cell: replace(cell, update=next_rungs[cell.update]) for cell in selected_cells}
        active_cells = list(successors.values())
        candidates = [successors.get(candidate, candidate) for candidate in candidates]
    return Round(paused_run_ids=run_ids)  # paused runs are excluded from the remaining work while other brackets train


def _select_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the cells that train to their next rung. `candidates` are in order of mu_max, then epsilon."""
    unfinished_cells = [candidate for candidate in candidates if not candidate.is_finished]
    top_count = max(len(candidates) // CELLS_PER_TOP_CELL, 1)
    if ranking := _rank_candidates([cell for cell in candidates if cell.is_finished], ROUNDING_TOLERANCE):
        return _filter_candidates(candidates, ranking[0], top_count)
    return _rank_candidates(unfinished_cells[::-1], RANKING_TOLERANCE)[:top_count] or unfinished_cells


def _rank_candidates(candidates: Sequence[Candidate], tolerance: float) -> list[Candidate]:
    """Sort the cells that have a score, best first. Those within `tolerance` of the best keep their order."""
    scores = {candidate: candidate.score for candidate in candidates if candidate.score is not None}
    if not scores:
        return []
    min_score = min(scores.values())
    threshold = min_score + abs(min_score) * math.expm1(tolerance / candidates[0].bracket.log_weight)
    return sorted(scores, key=lambda candidate: max(scores[candidate], threshold))


def _filter_candidates(candidates: Sequence[Candidate], best: Candidate, top_count: int) -> list[Candidate]:
    """Return the unfinished cells that may still outperform `best`, the best finished cell."""
    if not best.curve.errors or not best.score:
        return [candidate for candidate in candidates if not candidate.is_finished]
    final_error = best.curve.sign * best.bracket.log_weight * math.log(abs(best.score))
    target = max(best.curve.errors[-1], final_error) - MIN_IMPROVEMENT
    groups = group_by(candidates, lambda candidate: candidate.series)
    return [candidate for series in groups for candidate in _filter_series(series, best, target, top_count)]


def _filter_series(series: Sequence[Candidate], best: Candidate, target: float, top_count: int) -> Iterator[Candidate]:
    """Yield the unfinished cells of `series` that may reach `target`. Each epsilon is compared with the pivot's.

    The pivot is `best` or, in a series of another mu_max or other tuned value, the cell with the lowest score.
    """
    has_best, length = series[0].series == best.series, best.bracket.length
    pivot = best if has_best else next(iter(_rank_candidates(series, ROUNDING_TOLERANCE)), series[0])
    pivot_index = series.index(pivot)
    sides = (series[:pivot_index][::-1], series[pivot_index + 1 :])
    neighbors = {pivot}.union(*([cell for cell in side if not cell.is_finished][:top_count] for side in sides))
    first_errors = [cell.curve.errors[0] for cell in (best, *sides[0]) if cell.curve.errors]
    is_on_plateau = max(first_errors) - best.curve.errors[-1] < MIN_PROGRESS

    def may_reach_target(index: int, candidate: Candidate) -> bool:
        curve, is_neighbor = candidate.curve, candidate in neighbors
        if len(curve.errors) < 2 or not best.curve.has_comparable_point(curve) or curve.errors[-1] < target:
            return True
        if (is_neighbor or index > pivot_index) and curve.extrapolate_power_law(length) < target:
            return True
        if index < pivot_index:
            references = series[pivot_index : index : -math.ceil((pivot_index - index) / MAX_REFERENCES)]
            return not any(_is_too_slow(candidate, reference, target) for reference in (best, *references))
        if not has_best and curve.extrapolate_exponential(length) < target:  # high momentum has a delayed, fast decay
            return True
        if index == pivot_index and not _is_too_slow(candidate, best, target):
            return True
        return _may_outperform_best(candidate, best, is_neighbor, is_on_plateau)

    return (cell for index, cell in enumerate(series) if not cell.is_finished and may_reach_target(index, cell))


def _may_outperform_best(candidate: Candidate, best: Candidate, is_neighbor: bool, is_on_plateau: bool) -> bool:
    """Return whether a larger learning rate may outperform `best`, allowing for early oscillation or a plateau."""
    curve = candidate.curve
    if best.curve.noise > MAX_NOISE:
        return True
    is_worse = curve.errors[-1] > best.curve.errors[-1] + MIN_IMPROVEMENT
    if is_neighbor and is_worse and candidate.update < GRACE_FRACTION * best.bracket.length:
        return True
    margin = REFERENCE_NOISE_FACTOR * best.curve.noise + CANDIDATE_NOISE_FACTOR * curve.recent_noise
    required_advantage = -MIN_IMPROVEMENT if is_on_plateau else MIN_ADVANTAGE
    return curve.recent_minimum - margin < best.curve.get_error(curve.updates[-1]) - required_advantage


def _is_too_slow(candidate: Candidate, reference: Candidate, target: float) -> bool:
    """Return whether a smaller learning rate converges too slowly to reach `target`.

    A smaller learning rate follows the curve of a larger one more slowly and with less noise. If it is k times slower,
    its final error is estimated as the error of `reference` after 1 / k of the run, minus a noise margin.
    """
    curve = reference.curve
    if curve.noise > MAX_NOISE or not curve.has_comparable_point(candidate.curve):
        return False
    is_proportional = reference.series == candidate.series and reference.bracket.is_step_proportional
    rate_ratio = reference.epsilon / candidate.epsilon if is_proportional else None
    update = reference.bracket.length / curve.compute_slowdown(candidate.curve, rate_ratio)
    optimistic_error = curve.get_minimum_until(update) - REFERENCE_NOISE_FACTOR * curve.noise
    return update <= reference.update and optimistic_error >= target
