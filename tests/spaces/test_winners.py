"""Winners, ties, intervals, rankings and published values, computed from fixed scores."""

import json
import random

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from headway_spaces.results.models import RunResult
from headway_spaces.results.winners import build_result_tables
from support.in_process import plan_spec_dict


def build_run(seed, score, metric):
    state = score if isinstance(score, str) else "finished"
    metrics = {metric: score} if state == "finished" else {}
    return RunResult(
        id=seed, seed=seed, state=state, updates=1, cached=False, metrics=metrics, mlflow_run_id=None, error=None
    )


def build_tables(spec, scores, shuffle_seed=None):
    """Build the result tables from `scores[cell][seed]`: a finished run's value, or an unfinished run's state."""
    plan = plan_spec_dict({"benchmark": "quadratic", "optimizer": "nag", "mu_max": 0.9} | spec)
    cells = [
        (cell.values, [build_run(seed, score, plan.spec.metric) for seed, score in enumerate(cell_scores)])
        for cell, cell_scores in zip(plan.cells, scores, strict=True)
    ]
    if shuffle_seed is not None:
        random.Random(shuffle_seed).shuffle(cells)
    return build_result_tables(
        plan.spec, {cell.values["benchmark"]: cell.workload.dataset.kind for cell in plan.cells}, cells
    )


def test_winner_has_best_mean_and_signed_metric_has_t_interval():
    (best,) = build_tables({"epsilon": [1, 2, 3]}, [[-2.5, 5, 5], [-2, 3, 4.5], [29, 29.1, 29.2]]).best
    assert (best.epsilon, best.n_seeds, best.on_edge) == (2, 3, [])
    assert best.ci95 == pytest.approx(tuple(scipy.stats.ttest_1samp([-2, 3, 4.5], 0).confidence_interval()))
    assert best.tied_with == [{"mu_max": 0.9, "epsilon": 1}]


def test_exact_tie_is_broken_by_smaller_momentum_then_learning_rate():
    (best,) = build_tables({"mu_max": [0.9, 0.5], "epsilon": [2, 1]}, [[1], [1], [1], [1.001]]).best
    assert (best.mu_max, best.epsilon, best.ci95, best.on_edge) == (0.5, 2, None, ["mu_max", "epsilon"])
    assert best.tied_with == [{"mu_max": 0.9, "epsilon": 1}, {"mu_max": 0.9, "epsilon": 2}]


def test_cell_with_diverged_seed_is_excluded_and_listed():
    tables = build_tables({"epsilon": [1, 2]}, [[0.001, "diverged", 0.001], [7, 8, 9]])
    assert (tables.cells[0].state, tables.cells[0].mean, tables.cells[0].ci95) == ("diverged", None, None)
    assert (tables.best[0].epsilon, tables.best[0].diverged) == (2, [{"mu_max": 0.9, "epsilon": 1}])


def test_entry_state_is_running_after_an_early_divergence():
    (best,) = build_tables({"epsilon": [1, 2]}, [["diverged", "running"], ["running", "running"]]).best
    assert (best.state, best.epsilon, best.mean) == ("running", None, None)


def test_interval_of_a_positive_error_is_multiplicative():
    values = [0.02, 0.05, 0.12]
    (best,) = build_tables({"epsilon": 1}, [values]).best
    log_low, log_high = scipy.stats.ttest_1samp(np.log(values), 0).confidence_interval()
    factor = np.exp((log_high - log_low) / 2)
    assert best.ci95 == best.metrics["loss"].ci95 == pytest.approx((np.mean(values) / factor, np.mean(values) * factor))


def test_interval_of_an_error_that_reaches_zero_is_clamped():
    (best,) = build_tables({"epsilon": 1}, [[0, 0, 0.3]]).best
    assert best.ci95 == pytest.approx((0, scipy.stats.ttest_1samp([0, 0, 0.3], 0).confidence_interval().high))


def test_unfinished_sweep_is_compared_on_common_seeds():
    tables = build_tables(
        {"epsilon": [1, 2, 3]}, [[2, 0.1, "cancelled"], [1, "cancelled", "cancelled"], ["cancelled"] * 3]
    )
    assert [cell.mean for cell in tables.cells] == [2, 1, None]
    assert (tables.best[0].epsilon, tables.best[0].n_seeds) == (2, 1)
    assert "1 of 3" in tables.warnings[0]


def test_cell_with_an_undefined_seed_is_not_selected():
    tables = build_tables({"epsilon": [1, 2]}, [[0.001, None], [7, 8]])
    assert (tables.cells[0].state, tables.cells[0].mean) == ("finished", None)
    assert "undefined" in tables.cells[0].error
    assert (tables.best[0].epsilon, tables.best[0].undefined) == (2, [{"mu_max": 0.9, "epsilon": 1}])


def test_better_cell_with_fewer_seeds_than_the_winner_is_reported():
    tables = build_tables({"epsilon": [1, 2], "seeds": 1, "confirm": 3}, [[2, 2.1, 2.2], [1]])
    assert tables.best[0].epsilon == 1
    (warning,) = tables.warnings
    assert "epsilon=2.0 is better than the winner" in warning


def test_entry_state_is_diverged_if_all_cells_diverge():
    tables = build_tables({"epsilon": [1, 2]}, [["diverged"], ["diverged"]])
    assert [(entry.state, entry.epsilon) for entry in (*tables.best, *tables.table)] == [("diverged", None)] * 2
    assert tables.ranking == []


def test_extreme_scores_serialize_to_strict_json():
    (best,) = build_tables({"epsilon": 1}, [[1.7e308, 1e-3, 1.7e308]]).best
    assert json.loads(best.model_dump_json(), parse_constant=pytest.fail)["mean"] == pytest.approx(1.7e308 / 3 * 2)


def test_tune_selects_the_winner_over_additional_axes():
    spec, scores = {"epsilon": [1, 2], "weight_decay": [0, 0.1]}, [[4], [3], [1], [2]]
    entries = build_tables(spec, scores).best
    assert [(entry.configuration, entry.epsilon) for entry in entries] == [
        ({"optimizer": "nag", "weight_decay": 0}, 2),
        ({"optimizer": "nag", "weight_decay": 0.1}, 1),
    ]
    (best,) = build_tables(spec | {"tune": ["mu_max", "lr", "weight_decay"]}, scores).best
    assert (best.configuration, best.epsilon, best.weight_decay) == ({"optimizer": "nag"}, 1, 0.1)


def test_configuration_contains_only_fields_swept_for_its_optimizer():
    schedules = ["constant", {"name": "sutskever", "period": [1, 2]}]
    tables = build_tables({"optimizer": ["sgd", "nag"], "epsilon": 1, "momentum_schedule": schedules}, [[1]] * 4)
    assert [entry.configuration for entry in tables.best] == [
        {"optimizer": "sgd"},
        {"optimizer": "nag", "momentum_schedule": "constant"},
        {"optimizer": "nag", "momentum_schedule": "sutskever", "momentum_schedule.period": 1},
        {"optimizer": "nag", "momentum_schedule": "sutskever", "momentum_schedule.period": 2},
    ]


def test_ranking_has_paired_intervals():
    cm_scores, nag_scores = [10.3, 20.1, 30.4], [10, 20, 30]
    first, second = build_tables({"optimizer": ["cm", "nag"], "epsilon": 1}, [cm_scores, nag_scores]).ranking
    assert (first.configuration, first.rank, second.rank) == ({"optimizer": "nag"}, 1, 2)
    expected = scipy.stats.ttest_rel(cm_scores, nag_scores).confidence_interval()
    assert second.difference_ci95 == pytest.approx(tuple(expected))


@given(
    st.lists(st.lists(st.sampled_from([0, 1, 2.5, "diverged"]), min_size=2, max_size=2), min_size=4, max_size=4),
    st.integers(),
)
def test_winner_is_independent_of_cell_order(scores, shuffle_seed):
    spec = {"mu_max": [0.5, 0.9], "epsilon": [1, 2]}
    (best,), (shuffled_best,) = build_tables(spec, scores).best, build_tables(spec, scores, shuffle_seed).best
    means = [np.mean(cell) for cell in scores if "diverged" not in cell]
    assert best.mean == (min(means) if means else None)
    assert (best.mu_max, best.epsilon, best.tied_with) == (
        shuffled_best.mu_max,
        shuffled_best.epsilon,
        shuffled_best.tied_with,
    )


def test_published_values_list_protocol_differences():
    (reference,) = build_tables({"benchmark": "addition", "mu_max": 0.995, "epsilon": 1e-5}, [[0.1]]).table[0].published
    assert (reference.value, reference.differs) == (0.00025, [])
    spec = {"benchmark": "curves", "mu_max": 0.999, "epsilon": 0.01, "init_scale": [1, 4], "updates": 500_000}
    unscaled_values, scaled_values = (entry.published for entry in build_tables(spec, [[1], [2]]).table)
    references = [*unscaled_values, *scaled_values]
    assert [(reference.metric, reference.value, reference.source[-7:]) for reference in references] == [
        ("train_error", 0.074, "Table 1"),
        ("train_error_before_finish", 0.096, "Table 2"),
        ("train_error", 0.35, "Table 3"),
    ]
    assert unscaled_values[0].differs == scaled_values[0].differs == ["data", "length"]
