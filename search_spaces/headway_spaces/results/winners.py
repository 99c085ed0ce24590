"""Builds a result's cells, table, winners and ranking from a sweep's runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headway_spaces.planning.grid import CellValues
from headway_spaces.results import cell_records
from headway_spaces.results.cell_records import CellRecord
from headway_spaces.results.models import CellResult, Entry, Estimate, Fresh, Ranked, RunResult
from headway_spaces.results.published import find_published_values
from headway_spaces.results.ranking import CellRanker, compute_paired_differences
from headway_spaces.results.result_warnings import build_result_warnings, find_regressed_runs
from headway_spaces.results.statistics import compute_ci95, compute_mean
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import RunState

# The state of a group without a winner is the first of these that any cell has, or else DIVERGED.
_GROUP_STATE_PRECEDENCE = tuple(map(RunState, ("running", "pending", "failed", "cancelled", "stopped", "finished")))


@dataclass(frozen=True)
class ResultTables:
    """The fields of a `Result` that are computed from its runs."""

    cells: list[CellResult]
    table: list[Entry]
    best: list[Entry]
    ranking: list[Ranked]
    warnings: list[str]


def build_result_tables(
    spec: Spec, dataset_kinds: Mapping[str, str], cells: Sequence[tuple[CellValues, list[RunResult]]]
) -> ResultTables:
    """Aggregate the runs of `cells`. `spec` is a plan's resolved spec, and `dataset_kinds` is keyed by benchmark."""
    records, ranker = cell_records.build_cell_records(spec, cells), CellRanker(spec)
    configurations = cell_records.group_by_configuration(records)
    benchmark_groups = cell_records.group_by(configurations, lambda group: group[0].values["benchmark"])
    return ResultTables(
        cells=[_build_cell_result(cell, ranker) for cell in records],
        table=[_build_entry(column, ranker, dataset_kinds) for column in cell_records.group_by_column(records)],
        best=[_build_entry(group, ranker, dataset_kinds) for group in configurations],
        ranking=[row for group in benchmark_groups for row in _iter_ranking(group, ranker)],
        warnings=build_result_warnings(records, ranker),
    )


def _get_error(cell: CellRecord) -> str | None:
    if error := next((run.error for run in cell.runs if run.error), None):
        return error
    if cell.undefined_seeds and cell.metric == UPDATES_TO_TARGET:
        return f"Seed {cell.undefined_seeds[0]} did not reach the target."
    if cell.undefined_seeds:
        return f"{cell.metric} is undefined (NaN or infinite) at the selected point of seed {cell.undefined_seeds[0]}."
    return None


def _build_cell_fields(cell: CellRecord, ranker: CellRanker) -> dict[str, Any]:
    return {
        "configuration": cell.configuration,
        **{"mu_max": None, "epsilon": None} | cell.tuned_values,
        "has_momentum": cell.has_momentum,
        "n_reached": cell.reached_count if ranker.spec.target else None,
        "state": cell.state,
        "mean": cell.mean if cell.scores else None,
        "ci95": compute_ci95(list(cell.scores.values()), is_minimized=ranker.sign > 0),
        "error": _get_error(cell),
    }


def _build_cell_result(cell: CellRecord, ranker: CellRanker) -> CellResult:
    fields = _build_cell_fields(cell, ranker)
    return CellResult(**fields, compared_seeds=list(cell.scores), runs=cell.runs, fresh_runs=cell.fresh_runs)


def _build_entry(group: Sequence[CellRecord], ranker: CellRanker, dataset_kinds: Mapping[str, str]) -> Entry:
    winner = ranker.find_winner(group)
    values = (winner or group[0]).values
    group_fields: dict[str, Any] = {
        "n_seeds": len(winner.scores if winner else group[0].runs),
        "diverged": [cell.tuned_values for cell in group if cell.state is RunState.DIVERGED],
        "undefined": [cell.tuned_values for cell in group if cell.undefined_seeds],
        "n_stopped": sum(cell.state is RunState.STOPPED for cell in group),
        "published": find_published_values(values, dataset_kinds[values["benchmark"]], ranker.spec),
    }
    if winner is None:
        fields = _build_empty_fields(group, ranker.spec) | group_fields
        return Entry(**fields, tied_with=[], on_edge=[], metrics={}, run_ids=[])
    return Entry(
        **_build_cell_fields(winner, ranker),
        **group_fields,
        tied_with=[cell.tuned_values for cell in ranker.find_ties(winner, group)],
        fresh=_build_fresh_estimate(winner, ranker),
        on_edge=[name for name in winner.tuned_values if _is_on_edge(name, winner, group)],
        worse_than_initial=bool(find_regressed_runs(winner, ranker.sign)),
        metrics=_estimate_metrics(winner, ranker.spec),
        run_ids=[run.id for run in winner.scored_runs],
    )


def _estimate_metrics(cell: CellRecord, spec: Spec) -> dict[str, Estimate]:
    """Return the mean and interval of each metric that is defined on all the compared seeds."""
    goals = {metric.name: str(metric.goal) for metric in spec.benchmarks[cell.values["benchmark"]].get_metrics(True)}
    goals |= {f"ema_{name}": goal for name, goal in goals.items()} | goals
    goals |= {UPDATES_TO_TARGET: "minimize", cell.metric: str(spec.goal)}
    runs, estimates = cell.scored_runs, {}
    for name in runs[0].metrics:
        values = [run.metrics.get(name) for run in runs]
        if None not in values:
            is_minimized = goals.get(name.removesuffix("_before_finish")) == "minimize"
            estimates[name] = Estimate(mean=compute_mean(values), ci95=compute_ci95(values, is_minimized=is_minimized))
    return estimates


def _iter_ranking(configurations: Sequence[Sequence[CellRecord]], ranker: CellRanker) -> Iterator[Ranked]:
    """Yield the winners of `configurations` in order, followed by the configurations that missed the target."""
    winners = [ranker.find_winner(group) for group in configurations]
    ranked_cells = sorted(filter(None, winners), key=ranker.get_sort_key)
    for rank, cell in enumerate(ranked_cells, 1):
        difference = cell.mean - ranked_cells[0].mean
        interval = compute_ci95(compute_paired_differences(cell, ranked_cells[0])) if rank > 1 else None
        yield Ranked(**_build_cell_fields(cell, ranker), rank=rank, difference=difference, difference_ci95=interval)
    if ranked_cells and ranker.spec.metric == UPDATES_TO_TARGET:
        groups = (group for group, winner in zip(configurations, winners, strict=True) if winner is None)
        rows = (_build_empty_fields(group, ranker.spec) for group in groups)
        missed_rows = sorted(
            (row for row in rows if row["state"] is RunState.FINISHED), key=lambda row: -row["n_reached"]
        )
        for rank, row in enumerate(missed_rows, len(ranked_cells) + 1):
            yield Ranked(**row, rank=rank, difference=None, difference_ci95=None)


def _build_fresh_estimate(winner: CellRecord, ranker: CellRanker) -> Fresh | None:
    if not winner.fresh_runs:
        return None
    cell = replace(winner, runs=winner.fresh_runs)
    cell.scores = {} if cell.is_eliminated else cell.finished_values
    fields = _build_cell_fields(cell, ranker)
    return Fresh(n_seeds=len(cell.scores or cell.runs), **{name: fields[name] for name in ("state", "mean", "ci95")})


def _build_empty_fields(group: Sequence[CellRecord], spec: Spec) -> dict[str, Any]:
    """Return the fields of an entry whose group has no cell with a mean."""
    states = {cell.state for cell in group}
    momenta = {cell.tuned_values.get("mu_max") for cell in group}
    return {
        "configuration": group[0].configuration,
        **dict.fromkeys(group[0].tuned_values),
        "mu_max": momenta.pop() if len(momenta) == 1 else None,
        "epsilon": None,
        "has_momentum": any(cell.has_momentum for cell in group),
        "n_reached": max(cell.reached_count for cell in group) if spec.target else None,
        "state": next((state for state in _GROUP_STATE_PRECEDENCE if state in states), RunState.DIVERGED),
        "mean": None,
        "ci95": None,
        "error": next(filter(None, map(_get_error, group)), None),
    }


def _is_on_edge(name: str, winner: CellRecord, group: Sequence[CellRecord]) -> bool:
    """Return whether `name` is swept, and no cell with a result has a value on one side of the winner's."""
    numeric_cells = [cell for cell in group if type(cell.tuned_values.get(name)) in (int, float)]
    evaluated_values = {cell.tuned_values[name] for cell in numeric_cells if cell.scores or cell.is_eliminated}
    is_swept = len({cell.tuned_values[name] for cell in numeric_cells}) > 1
    boundary_values = (min(evaluated_values, default=None), max(evaluated_values, default=None))
    return is_swept and winner.tuned_values[name] in boundary_values
