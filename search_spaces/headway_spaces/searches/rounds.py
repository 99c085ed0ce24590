"""Plans the next round of a sweep: the search until it ends, then `widen`, then `confirm`."""

from dataclasses import replace
from pkgutil import resolve_name

from headway_spaces import limits
from headway_spaces.search_registry import SEARCHES
from headway_spaces.searches.base import Round, RunHistory, Search, SweepHistory, build_final_round
from headway_spaces.searches.refinement import confirm_winners, widen_grid
from headway_spaces.states import RunState


def plan_next_round(history: SweepHistory) -> Round:
    """Return the next round, or an empty one if the sweep is complete. Refinements over `MAX_RUNS` are skipped."""
    spec, seeds = history.spec, set(history.spec.seeds or ())

    def is_search_input(run: RunHistory) -> bool:
        """Of the runs that `confirm` adds, a search receives only the diverged ones, which eliminate their cells."""
        return run.seed in seeds or (run.state is RunState.DIVERGED and not run.fresh)

    search_cells = [replace(cell, runs=list(filter(is_search_input, cell.runs))) for cell in history.cells]
    search: Search = resolve_name(f"headway_spaces.searches.{SEARCHES[spec.search]}")
    search_round = search(replace(history, cells=search_cells))
    extra_round = build_final_round(run for cell in history.cells for run in cell.runs if run.seed not in seeds)
    if search_round or extra_round:
        return replace(search_round, targets=search_round.targets | extra_round.targets)
    run_capacity = limits.MAX_RUNS - sum(len(cell.runs) for cell in history.cells)
    for is_enabled, plan_refinement in ((spec.widen, widen_grid), (spec.confirm, confirm_winners)):
        refinement = plan_refinement(history) if is_enabled else Round()
        if refinement and len(refinement.cells) * len(seeds) + sum(map(len, refinement.seeds.values())) <= run_capacity:
            return replace(refinement, paused_run_ids=search_round.paused_run_ids)
    return Round()
