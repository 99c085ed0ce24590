"""Curves, validation splits, score selection and diagnostics."""

import numpy as np
import pytest
import torch

from support import oracles
from support.in_process import build_stack, get_run_params
from support.toy_benchmarks import build_network, generate_samples

EIGENVALUES = [0.05, 1.0]
QUADRATIC_SPEC = {"benchmark": {"name": "quadratic", "eigenvalues": EIGENVALUES}, "precision": "float64", "updates": 40}


def test_curve_reports_loss_at_theta_and_schedule_values(harness):
    schedule = {"name": "sutskever", "period": 2}
    spec = QUADRATIC_SPEC | {
        "optimizer": "nag",
        "mu_max": 0.95,
        "epsilon": 0.2,
        "momentum_schedule": schedule,
        "warmup": 20,
    }
    curve = harness.get_curve(harness.run_sweep(spec | {"eval_every": 15, "eval_at": [4]}).cells[0].runs[0])
    losses = oracles.compute_quadratic_curve(EIGENVALUES, "nag", 0.95, 0.2, 40, schedule, warmup=20)
    assert [point.update for point in curve] == [4, 15, 30, 40]
    for point in curve:
        t = point.update - 1
        expected = {
            "loss": losses[t],
            "mu": oracles.compute_momentum(schedule, t, 0.95, 40),
            "epsilon": min(0.01 * (t + 1), 0.2),
        }
        assert point.values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("select", "compute_score"),
    [("last", lambda losses: losses[-1]), ("best", min), ({"mean_of_last": 25}, lambda losses: np.mean(losses[-25:]))],
    ids=["last", "best", "mean_of_last"],
)
def test_select_determines_score_and_winner(harness, select, compute_score):
    grid = {"optimizer": "cm", "mu_max": [0.3, 0.6, 0.8, 0.97], "epsilon": [0.5, 1.7]}
    result = harness.run_sweep(QUADRATIC_SPEC | grid | {"eval_every": 1, "select": select})
    expected = {
        (cell.mu_max, cell.epsilon): compute_score(
            oracles.compute_quadratic_curve(EIGENVALUES, "cm", cell.mu_max, cell.epsilon, 40)
        )
        for cell in result.cells
    }
    assert {(cell.mu_max, cell.epsilon): cell.mean for cell in result.cells} == pytest.approx(expected)
    assert (result.best[0].mu_max, result.best[0].epsilon) == min(expected, key=expected.get)
    assert result.select == select


def test_validation_samples_are_held_out_and_determine_val_metrics(toy_benchmarks):
    stack = build_stack({"benchmark": "toy", "validation": 0.2, "precision": "float64"})
    data, all_inputs = stack.context.data, generate_samples(100, 0).inputs
    train_inputs = torch.cat(
        [data.build_batches(*draws)[0][0] for draws in zip(*data.draw_batches([0], 0, 5), strict=True)]
    )
    val_split = data.splits["val"]
    assert len(val_split) == 20
    assert sorted(torch.cat([train_inputs, val_split.inputs])[:, 0].tolist()) == sorted(all_inputs[:, 0].tolist())
    model = build_network().double().eval()
    model.load_state_dict(get_run_params(stack), strict=False)
    ((values, _),) = stack.evaluate(use_full_splits=True)
    outputs = model(val_split.inputs).detach()
    assert values["val_loss"] == pytest.approx(torch.nn.functional.cross_entropy(outputs, val_split.targets))
    assert values["val_accuracy"] == pytest.approx((outputs.argmax(1) == val_split.targets).float().mean())


def test_accuracy_metric_is_maximized(toy_benchmarks, harness):
    spec = {"benchmark": "toy", "epsilon": [1e-6, 0.05], "validation": 0.3, "metric": "val_accuracy", "updates": 80}
    result = harness.run_sweep(spec)
    assert result.goal == "maximize"
    assert result.best[0].epsilon == 0.05
    assert result.best[0].mean > result.cells[0].mean


def test_before_finish_reports_loss_before_momentum_reduction(harness):
    spec = QUADRATIC_SPEC | {"optimizer": "cm", "mu_max": 0.99, "epsilon": 0.1, "finish": 13}
    assert "loss_before_finish" not in harness.run_sweep(spec).best[0].metrics
    metrics = harness.run_sweep(spec | {"diagnostics": {"before_finish": True}}).best[0].metrics
    losses = oracles.compute_quadratic_curve(EIGENVALUES, "cm", 0.99, 0.1, 40, finish=13)
    assert (metrics["loss_before_finish"].mean, metrics["loss"].mean) == pytest.approx((losses[26], losses[-1]))


def test_gradient_correlation_decays_to_stationary_value(harness):
    """Once SGD is stationary, gradients k apart have correlation -eps lambda (1 - eps lambda)^(k - 1) / 2."""
    benchmark = {"name": "quadratic", "eigenvalues": [1.0] * 3000, "noise": 1e-3}
    spec = {"benchmark": benchmark, "optimizer": "sgd", "epsilon": 0.4, "updates": 200, "eval_at": [2, 5, 40]}
    result = harness.run_sweep(spec | {"diagnostics": {"gradient_lags": [1, 3]}})
    first_point, early_point, _, late_point = harness.get_curve(result.cells[0].runs[0])
    assert "gradient_correlation_3" not in first_point.values
    for lag in (1, 3):
        assert early_point.values[f"gradient_correlation_{lag}"] == pytest.approx(1, abs=1e-3)
        assert late_point.values[f"gradient_correlation_{lag}"] == pytest.approx(-0.2 * 0.6 ** (lag - 1), abs=0.01)


@pytest.mark.parametrize("select", ["best", {"mean_of_last": 5}])
def test_diagnostic_does_not_change_score(harness, select):
    spec = QUADRATIC_SPEC | {"optimizer": "cm", "mu_max": [0.95, 0.99], "finish": 5, "eval_every": 8, "select": select}
    baseline = harness.run_sweep(spec)
    result = harness.run_sweep(spec | {"diagnostics": {"before_finish": True}})
    assert [cell.mean for cell in result.cells] == [cell.mean for cell in baseline.cells]


def test_penalized_loss_overflow_is_divergence(real_data_harness):
    spec = {"benchmark": {"name": "mnist-logreg", "cases": 256}, "optimizer": "sgd", "precision": "float64"}
    result = real_data_harness.run_sweep(spec | {"epsilon": 1e200, "updates": 1, "seeds": 1})
    assert (result.state, result.best[0].state) == ("succeeded", "diverged")
