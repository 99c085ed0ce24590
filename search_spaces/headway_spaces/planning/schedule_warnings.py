"""Warnings about momentum and learning rate schedules that do not fit the length of a run."""

import math
from collections.abc import Iterator, Sequence

from headway_spaces.errors import format_numbers
from headway_spaces.planning.cells import Cell, build_momentum_schedule
from headway_workers.schedules import LOW_MOMENTUM, MomentumSchedule


def iter_schedule_warnings(cells: Sequence[Cell]) -> Iterator[str]:
    """Yield the warnings for the schedules of `cells`, with duplicates."""
    yield from _warn_unreached_momentum(cells)
    yield from _warn_exceeded_momentum(cells)
    yield from _warn_unreached_learning_rate(cells)


def _warn_unreached_momentum(cells: Sequence[Cell]) -> Iterator[str]:
    # Each group has one schedule shape and run length, and maps each unreached mu_max to its peak momentum.
    groups: dict[str, tuple[MomentumSchedule, int, dict[float, float]]] = {}
    visited_keys = set()
    for cell in (cell for cell in cells if "momentum_schedule" in cell.values):
        schedule, updates = build_momentum_schedule(cell.values), cell.workload.updates
        group_key = repr((schedule.schedule, schedule.finish, updates))
        is_new_schedule = (group_key, schedule.mu_max) not in visited_keys
        if is_new_schedule and (peak := schedule.get_range(updates)[1]) < schedule.mu_max:
            _, _, peaks = groups.setdefault(group_key, (schedule, updates, {}))
            peaks[schedule.mu_max] = peak
        visited_keys.add((group_key, schedule.mu_max))
    for schedule, updates, peaks in groups.values():
        cause = f"In {updates:,} updates the momentum increases only to {max(peaks.values()):.4g}"
        hint = _suggest_schedule_fix(schedule, max(peaks), updates)
        effect = "Cells that are equivalent as a result are trained once and reported as tied."
        yield f"{cause}, so it never reaches mu_max {format_numbers(sorted(peaks))}. {hint} {effect}"


def _warn_exceeded_momentum(cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        values, updates = cell.values, cell.workload.updates
        if (floor := cell.hyperparameters.momentum.schedule.options.get("floor", 0)) > values["mu_max"]:
            yield f"{cell.optimizer.name} uses its floor of {floor} when mu_max is below that value. Lower floor."
        if values.get("momentum_schedule.switch", 0) >= updates and values["mu_max"] < LOW_MOMENTUM:
            yield f"The run ends before two-stage's switch, so mu stays at {LOW_MOMENTUM} for any mu_max. Lower switch."


def _suggest_schedule_fix(momentum: MomentumSchedule, mu_max: float, updates: int) -> str:
    fixes = []
    if momentum.finish > updates // 5:
        fixes.append(f"finish: {updates // 20} (currently {momentum.finish:,})")
    if momentum.schedule.name == "sutskever":
        step_count = math.ceil(0.5 / (1 - mu_max) - 1 - 1e-9)
        if step_count >= updates * 0.9:
            return f"Even period: 1 requires {step_count:,} updates: train longer, or use momentum_schedule: linear."
        fixes.append(f"momentum_schedule: {{name: sutskever, period: {max(1, updates // (6 * max(step_count, 1)))}}}")
    elif momentum.schedule.name == "two-stage":
        fixes.append(f"momentum_schedule: {{name: two-stage, switch: {updates // 50}}}")
    return f"Try {' and '.join(fixes)}." if fixes else "Train longer, or use a schedule that increases faster."


def _warn_unreached_learning_rate(cells: Sequence[Cell]) -> Iterator[str]:
    for cell in cells:
        rate, updates = cell.hyperparameters.rate, cell.workload.updates
        if rate.warmup > updates:
            yield f"warmup ({rate.warmup:,}) is longer than the run ({updates:,} updates), so epsilon is never reached."
        if rate.schedule.name == "step" and (last_step := rate.schedule.options["at_updates"][-1]) >= updates:
            hint = "Move the steps, or use epsilon_schedule: constant."
            yield f"The run ends at update {updates:,}, before epsilon_schedule's step at update {last_step:,}. {hint}"
