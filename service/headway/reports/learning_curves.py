"""Learning curves: the mean over seeds, with a band from the minimum to the maximum."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from headway.reports.formatting import (
    format_cell_label,
    format_field_value,
    format_label,
    replace_unprintable,
    wrap_chart_text,
)
from headway.reports.panels import Panel
from headway.reports.scales import MAX_PLOTTED_VALUE, compute_axis_limits, is_logarithmic, set_plain_ticks
from headway_spaces.results.alignment import align_curves
from headway_spaces.results.cell_records import group_by
from headway_spaces.results.models import CellResult, Result
from headway_spaces.results.statistics import compute_optional_mean
from headway_spaces.results.target import get_curve_objective
from headway_spaces.states import RunState
from headway_workers.benchmarks.base import GOAL_SIGNS
from headway_workers.runtime.messages import Point

CurvesByRunId = Mapping[int, Sequence[Point]]
PointLoader = Callable[[Sequence[int]], CurvesByRunId]
LabeledCells = list[tuple[str, CellResult]]

# The Okabe-Ito palette, which is distinguishable with color blindness. Each line also has a distinct style.
_LINE_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
_LINE_STYLES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (2.5, 2.5)))


def rank_cells(panel: Panel, result: Result) -> list[CellResult]:
    """Return the cells that have a value, winner first. Cells without a mean are sorted by progress, then by value."""
    metric, goal = get_curve_objective(result)

    def get_latest_mean(cell: CellResult) -> float | None:
        return compute_optional_mean([run.metrics.get(metric) for run in cell.runs])

    def get_sort_key(cell: CellResult) -> tuple[float, ...]:
        if cell.mean is not None:
            score = GOAL_SIGNS[result.goal] * cell.mean
            return 0, not panel.is_winner(cell), -len(cell.compared_seeds), score, cell.mu_max or 0, cell.epsilon or 0
        return 1, -min(run.updates for run in cell.runs), GOAL_SIGNS[goal] * (get_latest_mean(cell) or 0)

    scored_cells = (cell for cell in panel.cells if cell.mean is not None or get_latest_mean(cell) is not None)
    return sorted(scored_cells, key=get_sort_key)


def select_column_winners(panel: Panel, result: Result) -> LabeledCells:
    """Return (label, cell) for the best cell of each mu_max or, if there is only one mu_max, for its best cells."""
    ranked_cells = rank_cells(panel, result)
    columns = group_by(ranked_cells, lambda cell: cell.mu_max)
    selected_cells = [column[0] for column in columns] if len(columns) > 1 else ranked_cells
    return [(format_label(cell.displayed_values), cell) for cell in selected_cells[: len(_LINE_COLORS)]]


def select_overview_cells(panels: Sequence[Panel], result: Result) -> LabeledCells:
    """Return (label, cell) for the best cell of each of the top configurations."""
    winners = (cell for panel in panels[: len(_LINE_COLORS)] for cell in rank_cells(panel, result)[:1])
    return [(format_cell_label(cell), cell) for cell in winners]


@dataclass(frozen=True)
class _Series:
    """The curves of one cell's seeds."""

    label: str
    updates: list[int]  # within the range that all the seeds cover
    values: np.ndarray  # [update, seed]; NaN, which leaves a gap, where any seed is undefined
    tails: list[np.ndarray]  # [point, (update, value)], for each finished run that continues after `updates`

    def list_defined_values(self) -> list[float]:
        values = np.concatenate([self.values.ravel(), *(tail[:, 1] for tail in self.tails)])
        return list(values[~np.isnan(values)])


def _build_series(label: str, cell: CellResult, curves: CurvesByRunId, metric: str) -> _Series:
    runs = cell.compared_runs or cell.runs
    run_curves = [
        {point.update: point.values[metric] for point in curves.get(run.id, ()) if metric in point.values}
        for run in runs
    ]
    updates, values = align_curves(run_curves)
    values[np.isnan(values).any(axis=1)] = np.nan
    end_update, tails = max(updates, default=0), []
    if all(run.state is RunState.FINISHED for run in runs):  # the seeds of a trial may end at different updates
        for curve in (curve for curve in run_curves if max(curve, default=0) > end_update):
            start_index = max(bisect_right(list(curve), end_update) - 1, 0)
            tails.append(np.array(list(curve.items())[start_index:], dtype=float))
    clip_values = partial(np.clip, min=-MAX_PLOTTED_VALUE, max=MAX_PLOTTED_VALUE)
    return _Series(label, updates, clip_values(values), list(map(clip_values, tails)))


def _find_isolated_points(means: np.ndarray) -> list[int]:
    """Return the indices of the defined values with no defined neighbor, which a line alone would not show."""
    is_defined = np.pad(~np.isnan(means), 1)
    return np.flatnonzero(is_defined[1:-1] & ~is_defined[:-2] & ~is_defined[2:]).tolist()


def draw_curves(figure: Figure, title: str, cells: LabeledCells, result: Result, get_points: PointLoader) -> None:
    """Draw one learning curve for each (label, cell) of `cells`."""
    axes, curves = figure.subplots(), get_points([run.id for _, cell in cells for run in cell.runs])
    metric, goal = get_curve_objective(result)
    axes.set(xlabel="update", ylabel=replace_unprintable(metric))
    axes.set_title(wrap_chart_text(title))
    all_series = (_build_series(label, cell, curves, metric) for label, cell in cells)
    if not (plotted_series := [series for series in all_series if series.list_defined_values()]):
        axes.text(0.5, 0.5, "no data", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    all_values = [value for series in plotted_series for value in series.list_defined_values()]
    target = result.target if result.target and result.target.metric == metric else None
    all_values += [target.value] if target else []
    winner_max = max(plotted_series[0].list_defined_values())  # the limits clip the diverging curves of other cells
    low, high = compute_axis_limits(all_values, 30 * winner_max if goal == "minimize" and winner_max > 0 else None)
    if is_log_scale := is_logarithmic(low, high):
        axes.set_yscale("log")
    margin = (high / low) ** 0.04 if is_log_scale else 0.04 * (high - low)
    axes.set_ylim(*((low / margin, high * margin) if is_log_scale else (low - margin, high + margin)))
    set_plain_ticks(axes.yaxis, low, high)
    lines = []
    for series, color, line_style in zip(plotted_series, _LINE_COLORS, _LINE_STYLES, strict=False):
        updates, values = series.updates, series.values
        isolated_indices = _find_isolated_points(means := values.mean(1))
        marker = "o" if isolated_indices else ""
        lines += axes.plot(updates, means, color=color, linestyle=line_style, marker=marker, markevery=isolated_indices)
        axes.fill_between(updates, values.min(1), values.max(1), color=color, alpha=0.18, linewidth=0)
        for tail in series.tails:
            axes.plot(*tail.T, color=color, linestyle=line_style, linewidth=0.7, marker=".", markevery=[-1])
    names = [wrap_chart_text(series.label) for series in plotted_series]
    if target:
        lines.append(axes.axhline(target.value, color="#777777", linewidth=0.8))
        names.append(f"target {format_field_value(target.value)}")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(color="#e4e4e4")
    column_count = 2 if max(map(len, names)) <= 30 else 1
    figure.legend(lines, names, loc="outside lower center", ncols=column_count, handlelength=3)
