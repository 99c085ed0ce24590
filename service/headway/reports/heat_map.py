"""Heat map of one configuration's cells by two tuned fields. Markers, not color alone, show each cell's outcome."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headway.reports.formatting import format_field_value, replace_unprintable, wrap_chart_text
from headway.reports.heat_map_axes import FieldAxis, select_field_axes
from headway.reports.panels import Panel
from headway.reports.scales import MAX_PLOTTED_VALUE, compute_axis_limits, is_logarithmic, set_plain_ticks
from headway_spaces.results.models import CellResult, Result
from headway_spaces.search_registry import SAMPLING_SEARCHES
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import RunState
from headway_workers.benchmarks.base import GOAL_SIGNS

# Marker by category. If several cells have the same coordinates, the first category is shown.
_MARKERS = {
    "winner": "*",
    "tied": "o",
    "finished": "",
    "training": ".",
    "stopped": "s",
    "failed": "^",
    "undefined": "D",
    "not reached": "v",
    "diverged": "X",
}
_STATE_CATEGORIES = {RunState.PENDING: "training", RunState.RUNNING: "training", RunState.CANCELLED: "stopped"}
_NO_VALUE_COLOR = "#ececec"
_MAX_ANNOTATED_COLUMNS, _MAX_ANNOTATED_ROWS = 8, 10  # larger grids omit the numeric labels


def classify_cells(panel: Panel, result: Result, x_axis: FieldAxis, y_axis: FieldAxis) -> list[tuple[CellResult, str]]:
    """Return the best cell at each pair of coordinates, with its key in `_MARKERS`."""
    tied_keys, categories, sign = set(map(repr, panel.best.tied_with)), list(_MARKERS), GOAL_SIGNS[result.goal]
    undefined_keys = set(map(repr, panel.best.undefined))

    def classify_cell(cell: CellResult) -> str:
        if panel.is_winner(cell):
            return "winner"
        if cell.mean is not None:  # even if the runs of additional seeds are unfinished
            return "tied" if tied_keys and repr(cell.tuned_values) in tied_keys else "finished"
        if cell.state is not RunState.DIVERGED and repr(cell.tuned_values) in undefined_keys:
            return "not reached" if result.metric == UPDATES_TO_TARGET else "undefined"
        return _STATE_CATEGORIES.get(cell.state, cell.state.value)

    cells = [(cell, classify_cell(cell)) for cell in panel.cells]
    cells.sort(key=lambda pair: (categories.index(pair[1]), sign * (pair[0].mean or 0)), reverse=True)
    return list({(x_axis.get_index(pair[0]), y_axis.get_index(pair[0])): pair for pair in cells}.values())


def _build_color_scale(figure: Figure, axes: Axes, means: Sequence[float], result: Result) -> ScalarMappable:
    """Build the scale and its color bar. Brighter is better; clipping at 10x the median keeps good cells distinct."""
    is_minimized = result.goal == "minimize"
    median = float(np.median(np.clip(means, -MAX_PLOTTED_VALUE, MAX_PLOTTED_VALUE))) if means else 0
    low, high = compute_axis_limits(means or [0], 10 * median if is_minimized and median > 0 else None)
    if len(set(means)) == 1:  # a race may finish only its winner
        low, high = ((low + high) / 2, high) if is_minimized else (low, (low + high) / 2)
    norm = LogNorm(low, high, clip=True) if is_logarithmic(low, high) else Normalize(low, high, clip=True)
    colormap = colormaps["cividis_r" if is_minimized else "cividis"].with_extremes(bad=_NO_VALUE_COLOR)
    scale = ScalarMappable(norm, colormap)
    if means:
        extend = "max" if max(means) > high else "neither"
        colorbar = figure.colorbar(scale, ax=axes, label=replace_unprintable(result.metric), extend=extend)
        set_plain_ticks(colorbar.ax.yaxis, low, high)
    return scale


CellLocator = Callable[[CellResult], tuple[float, float]]


def _draw_grid(
    axes: Axes, cells: Sequence[CellResult], scale: ScalarMappable, x_axis: FieldAxis, y_axis: FieldAxis
) -> tuple[CellLocator, float]:
    """Draw the cells of a grid. Return a function from a cell to its marker coordinates, and the marker size."""
    column_count, row_count = len(x_axis.values), len(y_axis.values)
    colors = np.ones((row_count, column_count, 4))
    means = np.clip([np.nan if cell.mean is None else cell.mean for cell in cells], scale.norm.vmin, scale.norm.vmax)
    indices = list(map(y_axis.get_index, cells)), list(map(x_axis.get_index, cells))
    colors[indices] = scale.to_rgba(np.ma.masked_invalid(means))
    axes.imshow(colors, origin="lower", aspect="auto", interpolation="nearest")
    is_crowded = column_count > 6 or column_count * max(len(format_field_value(value)) for value in x_axis.values) > 48
    x_axis.set_index_ticks(axes.xaxis, rotation=45 if is_crowded else 0)
    y_axis.set_index_ticks(axes.yaxis)
    is_annotated = column_count <= _MAX_ANNOTATED_COLUMNS and row_count <= _MAX_ANNOTATED_ROWS
    for cell, y, x in zip(cells, *indices, strict=True):
        if is_annotated and cell.mean is not None:
            text_color = "black" if colors[y, x, :3] @ (0.3, 0.59, 0.11) > 0.5 else "white"
            digit_count = 4 if column_count <= 5 and 1e-3 < abs(cell.mean) < 1e4 else 3 if column_count <= 6 else 2
            label = f"{cell.mean:.{digit_count}g}"
            axes.text(x, y - 0.2, label, ha="center", va="center", fontsize=8, color=text_color)

    def locate_cell(cell: CellResult) -> tuple[float, float]:
        label_offset = 0.16 if is_annotated and cell.mean is not None else 0
        return x_axis.get_index(cell), y_axis.get_index(cell) + label_offset

    return locate_cell, min(9.0, 200 / max(column_count, 1.5 * row_count))


def _draw_scatter(
    axes: Axes, cells: Sequence[CellResult], scale: ScalarMappable, x_axis: FieldAxis, y_axis: FieldAxis
) -> tuple[CellLocator, float]:
    """Like `_draw_grid`, for sampled cells. The axes use the scales of the sampling distributions."""

    def locate_cell(cell: CellResult) -> tuple[float, float]:
        return x_axis.get_coordinate(cell), y_axis.get_coordinate(cell)

    if scored_cells := [cell for cell in cells if cell.mean is not None]:
        colors = scale.to_rgba(np.clip([cell.mean or 0 for cell in scored_cells], scale.norm.vmin, scale.norm.vmax))
        point_size = 190 if len(cells) < 200 else 25
        x, y = np.transpose(list(map(locate_cell, scored_cells)))
        axes.scatter(x, y, s=point_size, c=colors, edgecolors="#555", linewidths=0.4)
    x_axis.set_coordinate_ticks(axes.xaxis)
    y_axis.set_coordinate_ticks(axes.yaxis)
    axes.margins(0.08)
    return locate_cell, 7.0


def _draw_markers(axes: Axes, category: str, points: Sequence[tuple[float, float]], size: float) -> Line2D:
    """Draw the markers of one category, and return its legend handle."""
    is_winner = category == "winner"
    face_color = "black" if category in ("diverged", "failed", "training") else "white"
    style: dict[str, Any] = {"marker": _MARKERS[category], "linestyle": "", "mfc": face_color, "mec": "black"}
    (line,) = axes.plot(*np.transpose(points), **style, clip_on=False, rasterized=len(points) > 500)
    line.set(markersize=size, markeredgewidth=0.8 if size > 4 else 0.2)
    if is_winner:
        line.set(markersize=14, markeredgewidth=0.8, zorder=4)
    return Line2D([], [], label=category, markersize=12 if is_winner else 7, **style)


def draw_heat_map(figure: Figure, panel: Panel, result: Result) -> None:
    """Draw the cells of `panel` as a grid or, for a sampling search, as a scatter plot."""
    x_axis, y_axis, hidden_axes = select_field_axes(panel.cells)
    axes, classified_cells = figure.subplots(), classify_cells(panel, result, x_axis, y_axis)
    cells, is_sampled = [cell for cell, _ in classified_cells], result.search in SAMPLING_SEARCHES
    scale = _build_color_scale(figure, axes, [cell.mean for cell in cells if cell.mean is not None], result)
    locate_cell, marker_size = (_draw_scatter if is_sampled else _draw_grid)(axes, cells, scale, x_axis, y_axis)
    handles = []
    for category, marker in _MARKERS.items():
        if marker and (points := [locate_cell(cell) for cell, name in classified_cells if name == category]):
            handles.append(_draw_markers(axes, category, points, marker_size))
    extra_fields = ", ".join(axis.label for axis in hidden_axes)
    axes.set(xlabel=x_axis.label, ylabel=y_axis.label)
    suffix = f" (best over {extra_fields})" if extra_fields and not is_sampled else ""
    axes.set_title(wrap_chart_text(panel.name + suffix))
    if handles:
        ncols = min(len(handles), 5)
        figure.legend(handles=handles, loc="outside lower center", ncols=ncols, handletextpad=0.2, columnspacing=1)
