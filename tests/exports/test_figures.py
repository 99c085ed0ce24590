"""The contents of the charts, read back from Matplotlib's artists."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from headway.reports.charts import build_chart_set
from support.quadratic import QUADRATIC_SPEC

NOISY_SPEC = QUADRATIC_SPEC | {"benchmark": {"name": "quadratic", "noise": 0.3}, "optimizer": "nag", "seeds": 3}


def draw_chart(harness, result, chart_index):
    charts = build_chart_set(result, harness.service.get_points).build_configuration_charts(1)
    charts[chart_index].draw(figure := Figure())
    return figure, figure.axes[0]


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_heat_map_marks_cell_categories_and_winner_is_brightest(harness, goal):
    epsilons, momenta = [1e-4, 1e-3, 0.1, 0.11, 1e30], [0.5, 0.9]
    result = harness.run_sweep(NOISY_SPEC | {"mu_max": momenta, "epsilon": epsilons, "search": "race", "goal": goal})
    figure, axes = draw_chart(harness, result, 0)
    categories = {handle.get_marker(): handle.get_label() for handle in figure.legends[0].legend_handles}
    marked_cells = {
        categories[line.get_marker()]: {(momenta[round(y)], epsilons[round(x)]) for x, y in line.get_xydata()}
        for line in axes.lines
    }
    (winner,) = result.best
    expected = {
        state: {(cell.mu_max, cell.epsilon) for cell in result.cells if cell.state == state}
        for state in ("stopped", "diverged")
    }
    expected |= {
        "winner": {(winner.mu_max, winner.epsilon)},
        "tied": {(tie["mu_max"], tie["epsilon"]) for tie in winner.tied_with},
    }
    assert marked_cells == {category: cells for category, cells in expected.items() if cells}
    assert goal == "maximize" or len(marked_cells) == 4
    brightness_by_mean = {
        cell.mean: axes.images[0].get_array()[momenta.index(cell.mu_max), epsilons.index(cell.epsilon), :3].sum()
        for cell in result.cells
        if cell.mean
    }
    assert max(brightness_by_mean, key=brightness_by_mean.get) == winner.mean


def test_curve_is_mean_over_seeds_with_min_max_band(harness):
    result = harness.run_sweep(NOISY_SPEC | {"mu_max": 0.5, "epsilon": 0.1})
    losses = np.array([[point.values["loss"] for point in harness.get_curve(run)] for run in result.cells[0].runs])
    _, axes = draw_chart(harness, result, 1)
    assert axes.lines[0].get_ydata() == pytest.approx(losses.mean(0))
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*losses.min(0), *losses.max(0)}
