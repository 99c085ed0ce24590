"""Warnings about the results of a sweep."""

from collections.abc import Iterator, Sequence
from typing import Any

from headway_spaces.results.cell_records import CellRecord, group_by_column, group_by_configuration
from headway_spaces.results.ranking import CellRanker, compute_paired_differences
from headway_spaces.results.statistics import compute_mean
from headway_spaces.spec.target import UPDATES_TO_TARGET

_RELATIVE_TOLERANCE = 1e-6  # float32 rounding differs between the evaluation subset and the full split


def find_regressed_runs(cell: CellRecord, sign: int) -> list[Any]:
    """Return the runs in the cell's mean whose selected value is worse than their value at update 0."""
    return [
        run
        for run in cell.scored_runs
        if run.initial_value is not None
        and sign * (cell.scores[run.seed] - run.initial_value) > _RELATIVE_TOLERANCE * abs(run.initial_value)
    ]


def build_result_warnings(cells: Sequence[CellRecord], ranker: CellRanker) -> list[str]:
    return [
        *_warn_regressed_winners(cells, ranker),
        *(_warn_missed_target if ranker.spec.metric == UPDATES_TO_TARGET else _warn_undefined_metric)(cells),
        *_warn_incomplete_seeds(cells),
        *_warn_unconfirmed_better_cells(cells, ranker),
    ]


def _format_cell(cell: CellRecord) -> str:
    items = (cell.configuration | cell.tuned_values).items()
    return ", ".join(f"{name}={value}" for name, value in items if name != "mu_max" or cell.has_momentum)


def _warn_regressed_winners(cells: Sequence[CellRecord], ranker: CellRanker) -> Iterator[str]:
    groups = (*group_by_configuration(cells), *group_by_column(cells))
    winners = dict.fromkeys(filter(None, map(ranker.find_winner, groups)))
    regressions = [(cell, runs) for cell in winners if (runs := find_regressed_runs(cell, ranker.sign))]
    if regressions:
        (cell, runs), other_count = regressions[0], len(regressions) - 1
        initial_mean = compute_mean([run.initial_value for run in runs])
        final_mean = compute_mean([cell.scores[run.seed] for run in runs])
        scope = f" on {len(runs)} of {len(cell.scores)} seeds" if len(cell.scores) > 1 else ""
        suffix = f" This also applies to {other_count:,} more of the table's winners." if other_count else ""
        change = f"{cell.metric} went from {initial_mean:.4g} to {final_mean:.4g}{scope}"
        hint = f"Check the learning curves{', and try a smaller epsilon' if 'epsilon' in cell.values else ''}."
        yield f"The winner at {_format_cell(cell)} is worse than before training: {change}.{suffix} {hint}"


def _warn_undefined_metric(cells: Sequence[CellRecord]) -> Iterator[str]:
    if undefined_cells := [cell for cell in cells if cell.undefined_seeds]:
        first = undefined_cells[0]
        scope = f"in {len(undefined_cells):,} of {len(cells):,} cells, which therefore have no mean and cannot win"
        example = f"The first is {_format_cell(first)}, seed {first.undefined_seeds[0]}."
        yield f"{first.metric} is undefined (NaN or infinite) at the selected point {scope}. {example}"


def _warn_missed_target(cells: Sequence[CellRecord]) -> Iterator[str]:
    if all(cell.is_eliminated for cell in cells) and any(cell.undefined_seeds for cell in cells):
        yield "No cell reached the target on all its seeds, so there is no winner. Relax target, or train longer."
    elif partial_cells := [cell for cell in cells if cell.undefined_seeds and cell.reached_count]:
        first = partial_cells[0]
        scope = f"{len(partial_cells):,} of {len(cells):,} cells reached the target on only some seeds"
        example = f"The first is {_format_cell(first)}, on {first.reached_count:,} of {len(first.runs):,}."
        yield f"{scope}. They rank last, since a mean over those seeds would be biased. {example}"


def _warn_incomplete_seeds(cells: Sequence[CellRecord]) -> Iterator[str]:
    if partial_cells := [cell for cell in cells if 0 < len(cell.scores) < len(cell.runs)]:
        cell = min(partial_cells, key=lambda cell: (len(cell.scores), -len(cell.runs)))
        counts = f"{len(cell.scores):,} of {len(cell.runs):,}"
        yield f"Some runs have not finished, so cells are compared on the seeds that they have all finished: {counts}."


def _warn_unconfirmed_better_cells(cells: Sequence[CellRecord], ranker: CellRanker) -> Iterator[str]:
    """Warn about a better cell that an extension added after `confirm`, and that has too few seeds to win."""
    for group in group_by_configuration(cells):
        if (winner := ranker.find_winner(group)) is None:
            continue
        unconfirmed_cells = [cell for cell in group if 0 < len(cell.scores) < len(winner.scores)]
        for cell in sorted(unconfirmed_cells, key=ranker.get_sort_key)[:1]:
            if ranker.sign * compute_mean(compute_paired_differences(cell, winner)) < 0:
                yield (
                    f"The cell at {_format_cell(cell)} is better than the winner on the seeds that they share, but it "
                    f"cannot win with {len(cell.scores):,} of the winner's {len(winner.scores):,} seeds."
                )
                return
