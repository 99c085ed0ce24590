"""Simulated sweeps with known true means: the coverage of intervals and ties, and the size of the tied set.

`pytest -s` prints the values reported in docs/error-bars.md.
"""

import numpy as np
import pytest
import scipy.stats

from headway_spaces.results.models import RunResult
from headway_spaces.results.statistics import compute_ci95, find_tied_rows
from headway_spaces.results.winners import build_result_tables
from support.in_process import plan_spec_dict

SWEEP_COUNT = 1000
RUN_FIELDS = {"state": "finished", "updates": 1, "cached": False, "mlflow_run_id": None, "error": None}
# val_loss of examples/convnet.py under cm after 5 epochs: mu_max 0.5, 0.9, 0.99 by 5 learning rates, on 3 seeds.
CONVNET_LOSSES = [
    [0.4042, 0.4492, 0.4441],
    [0.1485, 0.1876, 0.1577],
    [0.07053, 0.08681, 0.06815],
    [0.04255, 0.05579, 0.04143],
    [0.2907, 0.1026, 0.2594],
    [0.1154, 0.1409, 0.119],
    [0.07186, 0.07217, 0.06307],
    [0.1128, 0.04728, 0.03408],
    [0.0897, 0.156, 0.08423],
    [0.5307, 1.189, 1.175],
    [0.2114, 0.1588, 0.07315],
    [0.09857, 0.1695, 0.06604],
    [0.2812, 0.3358, 0.132],
    [2.935, 6.083, 2.362],
    [2.486, 2.632, 2.447],
]
# Each scenario has the cells' true means, the best first, and the standard deviations of their log errors.
SCENARIOS = {
    "equal": ([1] * 15, [0.2] * 15),
    "typical": ([1, 1.2, 1.4, 1.6, 2, 2.5, 3, 3.5, 4, 5, 6, 10, 30, 50, 55], [0.2] * 11 + [0.05, 1, 1, 0.1]),
    "mostly untrained": ([1] * 3 + [10] * 12, [0.2] * 3 + [0.01] * 12),
    "noisy best": ([1] + [1.05] * 14, [0.4] + [0.2] * 14),
}


def build_best_entry(losses, **fields):
    rates = list(range(1, len(losses) + 1))
    spec = {"benchmark": "quadratic", "optimizer": "sgd", "epsilon": rates, "seeds": len(losses[0])}
    plan, cells = plan_spec_dict(spec | fields), []
    for cell, row in zip(plan.cells, losses, strict=True):
        runs = [RunResult(id=seed, seed=seed, metrics={"loss": loss}, **RUN_FIELDS) for seed, loss in enumerate(row)]
        cells.append((cell.values, runs))
    tables = build_result_tables(plan.spec, {"quadratic": "generated"}, cells)
    return tables.best[0], tables.cells


def simulate_selection(scores):
    """Return [sweep, cell] flags for the winner and its ties, from `scores` of shape [sweep, cell, seed]."""
    is_selected = np.zeros(scores.shape[:2], dtype=bool)
    for flags, matrix in zip(is_selected, scores, strict=True):
        order = np.argsort(matrix.mean(axis=1))
        flags[order[[0, *find_tied_rows(matrix[order].tolist(), 1)]]] = True
    return is_selected


@pytest.mark.parametrize(("sigma", "min_coverage"), [(0.1, 0.935), (0.5, 0.92), (1, 0.88)])
@pytest.mark.parametrize("seed_count", [3, 10])
def test_interval_covers_the_mean_of_a_lognormal_error(sigma, min_coverage, seed_count):
    samples = np.random.default_rng(0).lognormal(-(sigma**2) / 2, sigma, (4 * SWEEP_COUNT, seed_count))
    low, high = np.transpose([compute_ci95(row, is_minimized=True) for row in samples.tolist()])
    coverage = np.mean((low <= 1) & (high >= 1))
    print(f"sigma={sigma} seeds={seed_count} coverage={coverage:.3f}")
    assert min_coverage < coverage < 0.965
    assert low.min() > 0


@pytest.mark.parametrize(
    ("scenario", "seed_count", "min_coverage", "max_size"),
    [
        ("equal", 3, 0.93, 14.5),
        ("equal", 10, 0.93, 14.5),
        ("typical", 3, 0.99, 4),
        ("typical", 10, 0.99, 2),
        ("mostly untrained", 3, 0.92, 3),
        ("mostly untrained", 10, 0.92, 3),
        ("noisy best", 3, 0.86, 14.5),
        ("noisy best", 10, 0.86, 14.5),
    ],
)
def test_tied_set_contains_the_best_cell_and_is_small(scenario, seed_count, min_coverage, max_size):
    means, sigmas = (np.array(values)[:, None] for values in SCENARIOS[scenario])
    rng = np.random.default_rng(0)
    seed_effects = rng.lognormal(0, 0.2, (SWEEP_COUNT, 1, seed_count))
    noise = rng.lognormal(-(sigmas**2) / 2, sigmas, (SWEEP_COUNT, len(means), seed_count))
    is_selected = simulate_selection(means * seed_effects * noise)
    coverage, size = is_selected[:, means[:, 0] == 1].mean(), is_selected.sum(axis=1).mean()
    false_tie_rate = is_selected[:, means[:, 0] >= 10].any(axis=1).mean()
    print(f"{scenario}: seeds={seed_count} coverage={coverage:.3f} size={size:.1f} false_ties={false_tie_rate:.3f}")
    assert coverage > min_coverage
    assert size < max_size
    assert false_tie_rate < 0.01


def test_seed_effects_cancel_in_a_signed_metric():
    """Each seed shifts all cells equally, by far more than the differences between cells."""
    rng = np.random.default_rng(0)
    scores = (
        np.array([[0], [0], [4]]) + rng.normal(-100, 10, (SWEEP_COUNT, 1, 6)) + rng.normal(0, 1, (SWEEP_COUNT, 3, 6))
    )
    is_selected = simulate_selection(scores)
    assert 0.93 < is_selected[:, :2].mean() < 0.97
    assert is_selected[:, 2].mean() < 0.01


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_two_cell_tie_test_matches_paired_t_test(goal):
    outcomes = set()
    for losses in np.random.default_rng(0).normal([[-10], [-9]], 1, (20, 2, 4)):
        expected = scipy.stats.ttest_rel(*losses).pvalue / 2 > 0.05
        assert bool(build_best_entry(losses.tolist(), goal=goal)[0].tied_with) == expected
        outcomes.add(expected)
    assert outcomes == {False, True}


def test_convnet_ties_are_the_next_best_cells_and_intervals_are_positive():
    best, cells = build_best_entry(CONVNET_LOSSES)
    means = np.mean(CONVNET_LOSSES, axis=1)
    tied_means = [means[int(cell["epsilon"]) - 1] for cell in best.tied_with]
    assert tied_means == sorted(means)[1 : len(tied_means) + 1]
    assert 0.075 < tied_means[-1] < 0.125
    assert min(cell.ci95[0] for cell in cells) > 0


def test_one_outlier_seed_does_not_create_ties():
    losses = [[1, 1.1, 0.9], [1.1, 0.9, 1.05], [3, 3.3, 2.9], [4, 4.1, 3.9], [0.5, 0.6, 1e30]]
    assert [cell["epsilon"] for cell in build_best_entry(losses)[0].tied_with] == [2]
