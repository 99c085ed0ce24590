"""Learning rate decays, fractional warmup, `accumulate`, `ema` and `target`."""

import math
import re

import numpy as np
import pytest
import torch

from headway_spaces.errors import SpecError
from headway_spaces.planning.configurations import split_cell_values
from headway_spaces.planning.grid import get_cell_key
from headway_spaces.spec.target import Target
from headway_workers.configs import BestPoint
from support.planning import extend_plan, list_values, plan_document

BASE = {"benchmark": "mnist-mlp", "optimizer": "sgd", "epsilon": 0.5, "updates": 100}
IMPLICIT_KEYS = {"accumulate", "ema", "epsilon_schedule.min_factor"}


def get_rate(**fields):
    (cell,) = plan_document(BASE | fields).cells
    return cell.hyperparameters.rate


def record_torch_rates(build_scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler, rates = build_scheduler(optimizer), []
    for _ in range(100):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize("min_factor", [0, 0.1])
def test_decays_match_torch_and_their_exported_formulas(min_factor):
    schedulers = torch.optim.lr_scheduler
    wsd_rates = [0.5] * 80 + [0.5 * (1 - (1 - min_factor) * index / 20) for index in range(20)]
    step_rates = [0.5] * 10 + [0.1] * 10 + [max(0.02, 0.5 * min_factor)] * 80
    cases = [
        ({"name": "linear"}, record_torch_rates(lambda sgd: schedulers.LinearLR(sgd, 1, min_factor, 100))),
        ({"name": "cosine"}, record_torch_rates(lambda sgd: schedulers.CosineAnnealingLR(sgd, 100, min_factor / 2))),
        ({"name": "wsd"}, wsd_rates),
        ({"name": "step", "at_updates": [10, 20], "factor": 0.2}, step_rates),
    ]
    for schedule, expected in cases:
        rate = get_rate(epsilon_schedule=schedule | {"min_factor": min_factor})
        assert rate.compute_values(np.arange(100.0), 100) == pytest.approx(expected, rel=1e-9)
        variables = {"math": math, "updates": 100, **rate.schedule.options}
        assert [0.5 * eval(rate.formula, variables | {"t": t}) for t in range(100)] == pytest.approx(expected)


def test_wsd_is_bit_identical_across_lengths_until_the_decay():
    rng = np.random.default_rng(0)
    for _ in range(30):
        updates, decay_percent = 100 * int(rng.integers(1, 30)), int(rng.integers(1, 90))
        schedule = {"name": "wsd", "decay": decay_percent / 100, "min_factor": float(rng.random())}
        rate, t = get_rate(epsilon_schedule=schedule, warmup=7, epsilon=0.3), np.arange(float(updates))
        constant_rates = 0.3 * np.minimum((t + 1) / 7, 1)
        decay_start = updates - updates * decay_percent // 100
        assert (rate.compute_values(t, updates) == constant_rates).tolist() == (t <= decay_start).tolist()


@pytest.mark.parametrize(
    ("warmup", "expected"),
    [
        ([0.07, "0.5", 0, 1, 1.0, 30], [(0.07, 7), (0.5, 50), (0, 0), (1, 1), (30, 30)]),
        ({"from": 0, "to": 0.1, "count": 3}, [(0, 0), (0.05, 5), (0.1, 10)]),
        ({"from": 0, "to": 5, "count": 4}, [(0, 0), (2, 2), (3, 3), (5, 5)]),
    ],
)
def test_warmup_below_one_is_a_fraction_of_the_run(warmup, expected):
    cells = plan_document(BASE | {"warmup": warmup}).cells
    assert repr([(cell.values["warmup"], cell.hyperparameters.rate.warmup) for cell in cells]) == repr(expected)


@pytest.mark.parametrize("syntax", [{}, {"distribution": "uniform"}])
def test_fractional_warmup_can_be_sampled(syntax):
    plan = plan_document(BASE | {"warmup": syntax | {"from": 0.1, "to": 0.3}, "search": "random", "budget": 5})
    assert [10 <= cell.hyperparameters.rate.warmup <= 30 for cell in plan.cells] == [True] * 5


def test_accumulate_shortens_an_epoch():
    spec = {"benchmark": {"name": "mnist-mlp", "cases": 1000}, "optimizer": "sgd", "epsilon": 0.1, "batch_size": 100}
    schedule = {"name": "step", "at_epochs": 1}
    cells = plan_document(spec | {"epochs": 2, "accumulate": [1, 3], "epsilon_schedule": schedule}).cells
    assert [(cell.workload.accumulate, cell.workload.updates) for cell in cells] == [(1, 20), (3, 6)]
    assert [cell.hyperparameters.rate.schedule.options["at_updates"] for cell in cells] == [[10], [3]]
    with pytest.raises(SpecError, match="an epoch has no update"):
        plan_document(spec | {"epochs": 2, "accumulate": 11})


def test_explicit_defaults_do_not_change_a_cell_or_its_training():
    (cell,) = plan_document(BASE | {"epsilon_schedule": "cosine"}).cells
    fields = {"epsilon_schedule": {"name": "cosine", "min_factor": 0}, "accumulate": 1, "ema": None}
    (explicit_cell,) = plan_document(BASE | fields).cells
    assert explicit_cell.values.keys() - cell.values.keys() == IMPLICIT_KEYS
    assert cell.hyperparameters.rate.schedule.options == {}
    assert (explicit_cell.workload, explicit_cell.hyperparameters) == (cell.workload, cell.hyperparameters)
    assert get_cell_key(explicit_cell.values) == repr(cell.values)


@pytest.mark.parametrize(
    ("extension", "key", "expected"),
    [
        ({"accumulate": 2}, "accumulate", [1, 2]),
        ({"ema": 0.9}, "ema", [None, 0.9]),
        ({"epsilon_schedule": {"name": "cosine", "min_factor": [0, 0.1]}}, "epsilon_schedule.min_factor", [0, 0.1]),
    ],
)
def test_extension_with_a_new_field_keeps_the_stored_cell(extension, key, expected):
    plan = plan_document(BASE | {"epsilon_schedule": "cosine"})
    old_cell, new_cell = extend_plan(plan, extension).cells
    assert get_cell_key(old_cell.values) == repr(plan.cells[0].values)
    pairs = split_cell_values([plan.cells[0].values, new_cell.values], plan.spec.tune)
    assert [configuration for configuration, _ in pairs] == [{"optimizer": "sgd", key: value} for value in expected]


def test_stored_sweep_gains_one_cell_when_extended_with_accumulate(harness):
    sweep_id = harness.submit({"benchmark": "quadratic", "optimizer": "sgd", "epsilon": 0.1, "updates": 5, "seeds": 1})
    harness.service.extend_sweep(sweep_id, b"accumulate: 2")
    cells = harness.service.get_result(sweep_id).cells
    assert [cell.configuration["accumulate"] for cell in cells] == [1, 2]


def test_ema_metric_has_the_goal_of_its_base_metric():
    plan = plan_document(BASE | {"ema": [0.9, 0.99], "metric": "ema_val_accuracy", "validation": 0.1})
    assert (plan.spec.metric, plan.spec.goal) == ("ema_val_accuracy", "maximize")
    assert [cell.workload.ema for cell in plan.cells] == [0.9, 0.99]
    assert list_values(plan, "ema") == [(0.9,), (0.99,)]


def test_target_does_not_change_the_workload_unless_it_ranks():
    spec = BASE | {"metric": "test_accuracy"}
    plan = plan_document(spec | {"target": 0.9})
    assert plan.spec.target == Target(0.9, "test_accuracy", "maximize")
    assert plan.cells[0].workload == plan_document(spec).cells[0].workload


def test_ranking_by_updates_to_target_evaluates_every_point_on_the_full_splits():
    spec = BASE | {"metric": "updates_to_target", "target": {"value": 0.9, "metric": "test_accuracy"}}
    plan = plan_document(spec)
    assert (plan.spec.goal, plan.spec.target) == ("minimize", Target(0.9, "test_accuracy", "maximize"))
    assert plan.cells[0].workload.evaluation.full_points == tuple(range(5, 101, 5))
    assert not any("worst" in warning for warning in plan.warnings)
    evaluation = plan_document(spec | {"select": "best"}).cells[0].workload.evaluation
    assert evaluation.best_point == BestPoint("test_accuracy", "maximize")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"warmup": 1.5}, "warmup: 1.5 is not an integer. Use a number of updates, or a fraction"),
        ({"warmup": {"from": 0.1, "to": 10, "count": 3}}, "Use two fractions below 1, or two integers"),
        ({"optimizer": "hf", "accumulate": 2}, "accumulate: Hessian-free optimization does not support"),
        ({"metric": "ema_test_loss"}, "requires a weight average in every cell"),
        ({"metric": "ema_test_loss", "ema": [None, 0.9]}, "requires a weight average in every cell"),
        ({"metric": "ema_val_loss", "ema": 0.9}, "requires held-out data"),
        ({"metric": "updates_to_target"}, "updates_to_target requires target"),
        ({"metric": "updates_to_target", "target": 1, "goal": "maximize"}, "is always minimized"),
        ({"target": {"value": 1, "metric": "test_los"}}, "target.metric: unknown value 'test_los'. Did you mean"),
        ({"epsilon_schedule": "trapezoidal"}, "Did you mean 'wsd'?"),
        ({"epsilon_schedule": {"name": "cosine", "eta_min": 0.1}}, "Did you mean 'min_factor'"),
        ({"epsilon_schedule": "wsd", "min_factor": 0.1}, "Write epsilon_schedule: {name: wsd, min_factor: ...}"),
        ({"gradient_accumulation_steps": 4}, "Did you mean 'accumulate'?"),
        ({"warmup_ratio": 0.1}, "Did you mean 'warmup'?"),
    ],
)
def test_invalid_option_is_rejected_with_a_fix(fields, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        plan_document(BASE | fields)


def test_top_level_decay_warning_points_to_the_schedule_option():
    warnings = plan_document(BASE | {"epsilon_schedule": "wsd", "decay": 0.1}).warnings
    assert any(warning.endswith("write epsilon_schedule: {name: wsd, decay: ...}.") for warning in warnings)
