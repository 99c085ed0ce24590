"""TPE search: samples cells from ranges, one round at a time, with Optuna's tree-structured Parzen estimator."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse, islice
from typing import Any

import numpy as np

from headway_spaces.planning.grid import CellValues, build_subgrids
from headway_spaces.planning.sample_spaces import SampleSpace, build_sample_spaces
from headway_spaces.results.statistics import compute_optional_mean
from headway_spaces.searches.base import CellHistory, Round, SweepHistory
from headway_spaces.searches.grid import plan_grid_round
from headway_spaces.states import RunState
from headway_workers.benchmarks.base import GOAL_SIGNS

_ROUND_COUNT = 6  # excluding the first round; more rounds would adapt earlier, but would reduce the stack width
_MAX_SUGGESTIONS = 50  # per fit, since each suggestion is slower than the previous one


def plan_tpe_round(history: SweepHistory) -> Round:
    """Return a round that trains the open runs or, if there are none, adds the next suggested cells."""
    if grid_round := plan_grid_round(history):
        return grid_round
    cells: list[CellValues] = []
    for space in build_sample_spaces(history.spec, build_subgrids(history.spec.axes)):
        space_cells = [cell for cell in history.cells if space.get_fractions(cell.values) is not None]
        round_size = min(math.ceil(space.budget * 2 / 3 / _ROUND_COUNT), _MAX_SUGGESTIONS)
        if (cell_count := min(space.budget - len(space_cells), round_size)) > 0:
            existing_keys = {repr(cell.values) for cell in history.cells} | set(map(repr, cells))
            candidates = islice(_iter_suggestions(space, space_cells, history), 2 * cell_count)
            suggestions = filterfalse(space.is_excluded, candidates)
            cells += islice(_iter_unique_cells(chain(suggestions, space.iter_samples()), existing_keys), cell_count)
    return Round(cells=cells)


def _iter_unique_cells(candidates: Iterator[CellValues], existing_keys: set[str]) -> Iterator[CellValues]:
    for values in candidates:
        if repr(values) not in existing_keys:
            existing_keys.add(repr(values))
            yield values


def _iter_suggestions(space: SampleSpace, cells: Sequence[CellHistory], history: SweepHistory) -> Iterator[CellValues]:
    """Yield suggestions from a study that is rebuilt from the stored results, so a restart does not affect them."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = int(np.random.default_rng([*space.seed, len(cells)]).integers(2**32))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, constant_liar=True))
    distributions: dict[str, Any] = dict.fromkeys(space.distributions, optuna.distributions.FloatDistribution(0, 1))
    sign, metric = GOAL_SIGNS[str(history.spec.goal)], str(history.spec.metric)
    for cell in cells:
        values = [run.metrics.get(metric) if run.state is RunState.FINISHED else None for run in cell.runs]
        cell_mean = compute_optional_mean(values)
        score = math.inf if cell_mean is None else sign * cell_mean  # a diverged, failed or undefined cell ranks last
        params = space.get_fractions(cell.values)
        study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=score))
    while True:
        yield space.get_cell(study.ask(distributions).params)
