"""Grid search: every run trains to its last update, in one round."""

from headway_spaces.searches.base import Round, SweepHistory, build_final_round


def plan_grid_round(history: SweepHistory) -> Round:
    return build_final_round(run for cell in history.cells for run in cell.runs)
