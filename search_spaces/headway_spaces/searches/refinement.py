"""Refinements that follow a search: `widen` extends the learning rate grid, and `confirm` adds seeds to break ties."""

from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

from headway_spaces.planning.exclusion_rules import is_widening_excluded
from headway_spaces.planning.grid import CellValues
from headway_spaces.results.cell_records import CellRecord, build_cell_records, group_by_column, group_by_configuration
from headway_spaces.results.ranking import CellRanker
from headway_spaces.searches.base import CellHistory, Round, SweepHistory
from headway_spaces.states import RunState

MAX_WIDENINGS = 4  # learning rates added for each configuration and mu_max
_MIN_STEP_RATIO, _DEFAULT_STEP_RATIO, _MAX_STEP_RATIO = 1.5, 3.0, 10.0
_SINGLE_SEED_CANDIDATE_COUNT = 3  # the number of top cells to confirm with one seed, since the tie test requires two


def _build_records(history: SweepHistory) -> dict[CellRecord, CellHistory]:
    records = build_cell_records(history.spec, [(cell.values, cell.runs) for cell in history.cells])
    return dict(zip(records, history.cells, strict=True))


def widen_grid(history: SweepHistory) -> Round:
    """Return a round that adds a learning rate beyond each winner that is on the edge of its grid."""
    records, ranker = _build_records(history), CellRanker(history.spec)
    new_cells: list[CellValues] = []
    for column in group_by_column(records):
        remaining_count = MAX_WIDENINGS - sum(records[cell].is_widened for cell in column)
        new_cells += islice(_iter_outer_cells(column, ranker), max(remaining_count, 0))
    return Round(cells=new_cells, is_widening=True)


def _iter_outer_cells(column: Sequence[CellRecord], ranker: CellRanker) -> Iterator[CellValues]:
    """Extrapolate the grid by its outermost step. If every cell diverged, yield only a lower learning rate."""
    if any("epsilon" not in cell.values for cell in column):
        return  # a plug-in without a learning rate
    rates = sorted({cell.values["epsilon"] for cell in column})
    winner = ranker.find_winner(column)
    if winner is None and any(cell.state is not RunState.DIVERGED for cell in column):
        return  # an undefined metric or a failure does not indicate a direction
    values = (winner or min(column, key=lambda cell: cell.values["epsilon"])).values
    for direction in (-1, 1) if winner else (-1,):
        edge_rate, *inner_rates = rates if direction < 0 else rates[::-1]
        if values["epsilon"] == edge_rate:
            ratio = (edge_rate / inner_rates[0]) ** direction if inner_rates else _DEFAULT_STEP_RATIO
            rate = float(f"{edge_rate * min(max(ratio, _MIN_STEP_RATIO), _MAX_STEP_RATIO) ** direction:.6g}")
            if 0 < rate < float("inf") and not is_widening_excluded(ranker.spec, values, rate):
                yield values | {"epsilon": rate}


def confirm_winners(history: SweepHistory) -> Round:
    """Return a round that adds the same seeds to every candidate, so that comparisons stay paired."""
    records, ranker, spec = _build_records(history), CellRanker(history.spec), history.spec
    spec_seeds = list(spec.seeds or ())
    runs = [run for cell in history.cells for run in cell.runs]
    added_seeds = sorted({run.seed for run in runs if not run.fresh}.difference(spec_seeds))
    used_seeds = {run.seed for run in runs}
    unused_seeds = (seed for seed in count() if seed not in used_seeds)
    target_seeds = list(islice(chain(spec_seeds, added_seeds, unused_seeds), spec.confirm))
    new_seeds = {}
    for group in group_by_configuration(records):
        for cell in _select_candidates(group, ranker, spec_seeds):
            cell_seeds = {run.seed for run in cell.runs}
            if missing_seeds := [seed for seed in target_seeds if seed not in cell_seeds]:
                new_seeds[records[cell].id] = missing_seeds
    return Round(seeds=new_seeds)


def _select_candidates(group: Sequence[CellRecord], ranker: CellRanker, seeds: Sequence[int]) -> list[CellRecord]:
    if (winner := ranker.find_winner(group)) is None:
        return []
    cells = [cell for cell in group if cell.scores]
    cells.sort(key=lambda cell: ranker.sign * sum(cell.scores.get(seed, 0) for seed in seeds))
    top_cells = cells[:_SINGLE_SEED_CANDIDATE_COUNT] if len(seeds) == 1 else []
    candidates = {winner, *ranker.find_ties(winner, group), *top_cells}
    # Only the cells with the most seeds can win, so include every cell that outranks a candidate at its mu_max.
    last_indices = {cell.momentum: index for index, cell in enumerate(cells) if cell in candidates}
    return [cell for index, cell in enumerate(cells) if index <= last_indices.get(cell.momentum, -1)]
