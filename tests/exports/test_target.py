"""The metric `updates_to_target`, against the closed-form curves of the quadratic benchmark."""

import pytest
from hypothesis import given, strategies
from matplotlib.figure import Figure

from headway.exports import FORMATS
from headway.exports.tabular import build_cell_rows
from headway_spaces.results.models import RunResult
from headway_spaces.results.winners import build_result_tables
from support import oracles
from support.in_process import plan_spec_dict
from support.quadratic import QUADRATIC_SPEC

TARGET = 0.002
SPEC = QUADRATIC_SPEC | {"optimizer": ["sgd", "nag"], "mu_max": 0.8, "epsilon": [0.01, 0.1, 0.2], "eval_every": 1}


def compute_expected_update(cell):
    losses = oracles.compute_quadratic_curve([0.1, 1], cell.configuration["optimizer"], cell.mu_max, cell.epsilon, 40)
    return next((update for update, loss in enumerate(losses, 1) if loss <= TARGET), None)


def test_target_adds_metric_without_changing_ranking_or_training(harness):
    baseline, result = harness.run_sweep(SPEC), harness.run_sweep(SPEC | {"target": TARGET})
    assert (result.updates_trained, result.metric) == (0, "loss")
    assert [row.mean for row in result.ranking] == [row.mean for row in baseline.ranking]
    expected_updates = list(map(compute_expected_update, result.cells))
    assert [cell.runs[0].metrics["updates_to_target"] for cell in result.cells] == expected_updates
    assert 0 < expected_updates.count(None) < len(expected_updates)
    assert "target reached on 0 of 1 seed" in FORMATS["markdown"].write(result)


@pytest.mark.parametrize("fields", [{}, {"search": "race"}, {"select": "best"}], ids=str)
def test_configuration_that_misses_target_ranks_last(harness, fields):
    result = harness.run_sweep(SPEC | {"target": TARGET, "metric": "updates_to_target"} | fields)
    expected_mean = min(filter(None, map(compute_expected_update, result.cells)))
    rows = [(row.rank, row.configuration["optimizer"], row.mean) for row in result.ranking]
    assert rows == [(1, "nag", expected_mean), (2, "sgd", None)]
    assert "| μ_max | none | 0.8 |" in (markdown := FORMATS["markdown"].write(result))
    assert "| sgd | not reached |" in markdown
    first_row = build_cell_rows(result)[1][0]
    assert (first_row["updates_to_target"], first_row["n_reached"]) == (None, 0)
    assert first_row["loss"] == pytest.approx(oracles.compute_quadratic_loss([0.1, 1], "sgd", 0, 0.01, 40))
    harness.service.build_chart_set(result.id).build_overview_charts()[0].draw(figure := Figure())
    assert figure.axes[0].get_ylabel() == "loss"
    assert [text.get_text() for text in figure.legends[0].texts][1:] == ["sgd, ε 0.2", f"target {TARGET}"]


def test_maximized_target_is_reached_from_below(harness):
    spec = QUADRATIC_SPEC | {"benchmark": {"name": "quadratic", "eigenvalues": [1]}, "optimizer": "sgd", "epsilon": 3}
    result = harness.run_sweep(spec | {"updates": 8, "eval_every": 1, "goal": "maximize", "target": 32})
    assert result.best[0].metrics["updates_to_target"].mean == 3  # the loss is 4^t / 2


@given(strategies.lists(strategies.lists(strategies.sampled_from([None, 10, 20]), min_size=3, max_size=3), min_size=1))
def test_winner_reaches_target_on_every_seed_and_ties_go_to_lower_loss(updates_by_cell):
    fields = {"metric": "updates_to_target", "target": 1, "seeds": 3, "optimizer": "sgd"}
    plan = plan_spec_dict(QUADRATIC_SPEC | fields | {"epsilon": list(range(1, len(updates_by_cell) + 1))})
    run_fields = {"state": "finished", "updates": 40, "cached": False, "mlflow_run_id": None, "error": None}

    def build_run(seed, update, epsilon):
        return RunResult(id=seed, seed=seed, metrics={"updates_to_target": update, "loss": 1 / epsilon}, **run_fields)

    cells = [
        (cell.values, [build_run(seed, update, cell.values["epsilon"]) for seed, update in enumerate(updates)])
        for cell, updates in zip(plan.cells, updates_by_cell, strict=True)
    ]
    tables = build_result_tables(plan.spec, {"quadratic": "generated"}, cells)
    scores = [(sum(updates), -index) for index, updates in enumerate(updates_by_cell, 1) if None not in updates]
    assert tables.best[0].epsilon == (-min(scores)[1] if scores else None)
    assert [cell.n_reached for cell in tables.cells] == [3 - updates.count(None) for updates in updates_by_cell]
    has_warning = not scores or any(0 < updates.count(None) < 3 for updates in updates_by_cell)
    assert bool(tables.warnings) == has_warning
