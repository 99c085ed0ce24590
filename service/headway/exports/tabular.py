"""Converts cells and curves to rows, for CSV files and data frames."""

import csv
import io
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import batched, chain
from typing import Any

from headway_spaces.results.models import CellResult, CellSummary, Result
from headway_spaces.results.statistics import compute_optional_mean
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import RunState
from headway_workers.runtime.messages import Point

_RUN_BATCH_SIZE = 500
_OUTCOME_COLUMNS = ("state", "n_seeds", "metric", "mean", "ci95_low", "ci95_high", "best")
_DIAGNOSTIC_COLUMNS = ("error", "sweep_state", "sweep_n_stopped", "warnings")
_POINT_COLUMNS = ("seed", "fresh", "update", "metric", "value", "seconds")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _build_field_columns(cells: Iterable[CellSummary], reserved_columns: Container[str]) -> dict[str, str]:
    """Return the column of each swept field. An optimizer option that is in `reserved_columns` gets a prefix."""
    names = (name for cell in cells for name in cell.swept_values)
    return {name: f"optimizer.{name}" if name in reserved_columns else name for name in names}


def _compute_means(cell: CellResult, metric: str) -> dict[str, float | None]:
    has_missed_target = metric == UPDATES_TO_TARGET and cell.state is RunState.FINISHED and cell.mean is None
    runs = cell.runs if has_missed_target else cell.compared_runs
    names = runs[0].metrics if runs else ()
    return {name: compute_optional_mean([run.metrics.get(name) for run in runs]) for name in names}


def build_cell_rows(result: Result) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the columns, and a row for each cell: its fields, its outcome, each metric's mean, and diagnostics.

    The result's warnings are on the winners' rows, or on the first row if there is no winner.
    """
    best_run_ids = {run_id for entry in result.best for run_id in entry.run_ids}
    means = [_compute_means(cell, result.metric) for cell in result.cells]
    warnings, rows = " ".join(result.warnings) or None, []
    fixed_columns = (*_OUTCOME_COLUMNS, *_DIAGNOSTIC_COLUMNS)
    field_columns = _build_field_columns(result.cells, fixed_columns)
    reserved_columns, metric_names = {*fixed_columns, *field_columns.values()}, chain.from_iterable(means)
    metric_columns = {name: f"metric.{name}" if name in reserved_columns else name for name in metric_names}
    for index, (cell, metrics) in enumerate(zip(result.cells, means, strict=True)):
        low, high = cell.ci95 or (None, None)
        is_best = any(run.id in best_run_ids for run in cell.runs)
        seed_count = len(cell.compared_seeds or cell.runs)
        outcome = [cell.state.value, seed_count, result.metric, cell.mean, low, high, is_best]
        has_warnings = is_best if best_run_ids else index == 0
        error = cell.error and cell.error.partition("\n")[0]
        diagnostics = [error, result.state.value, result.n_stopped, warnings if has_warnings else None]
        row = {field_columns[name]: value for name, value in cell.swept_values.items()}
        row |= zip(fixed_columns, outcome + diagnostics, strict=True)
        row |= {metric_columns[name]: value for name, value in metrics.items()}
        rows.append(row | ({"n_reached": cell.n_reached} if result.target else {}))
    target_columns = ["n_reached"] if result.target else []
    columns = [*field_columns.values(), *_OUTCOME_COLUMNS, *metric_columns.values(), *target_columns]
    return [*columns, *_DIAGNOSTIC_COLUMNS], rows


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def _format_csv(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def render_cells_csv(result: Result) -> str:
    columns, rows = build_cell_rows(result)
    return _format_csv([columns, *(map(row.get, columns) for row in rows)])


def iter_curves_csv(result: Result, get_points: Callable[[list[int]], Mapping[int, Sequence[Point]]]) -> Iterator[str]:
    """Yield CSV text with one row per run, update and metric, in chunks of `_RUN_BATCH_SIZE` runs."""
    field_columns = _build_field_columns(result.cells, ("run", *_POINT_COLUMNS))
    yield _format_csv([["run", *field_columns.values(), *_POINT_COLUMNS]])
    format_name = cache(lambda name: _format_csv([[name]]).removesuffix("\r\n"))
    runs = [(cell, run) for cell in result.cells for run in (*cell.runs, *cell.fresh_runs)]
    for batch in batched(runs, _RUN_BATCH_SIZE, strict=False):
        curves, lines = get_points([run.id for _, run in batch]), []
        for cell, run in batch:
            fields = map(cell.swept_values.get, field_columns)
            prefix = _format_csv([[run.id, *fields, run.seed, run.fresh]]).rstrip("\r\n")
            for point in curves.get(run.id, ()):  # numbers need no quoting, so this bypasses the slower csv.writer
                seconds = "" if point.seconds is None else point.seconds
                lines += [
                    f"{prefix},{point.update},{format_name(name)},{'' if value is None else value},{seconds}\r\n"
                    for name, value in point.values.items()
                ]
        yield "".join(lines)
