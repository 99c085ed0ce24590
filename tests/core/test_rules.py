"""Compares every optimizer and schedule with a scalar implementation, closed forms and `torch.optim`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from headway_workers.options import ComponentConfig
from headway_workers.schedules import MOMENTUM_SCHEDULES, MomentumSchedule
from support import oracles
from support.in_process import build_stack, get_run_params
from support.toy_benchmarks import build_network

EIGENVALUES = [0.02, 0.3, 1.0]
QUADRATIC_SPEC = {"benchmark": {"name": "quadratic", "eigenvalues": EIGENVALUES}, "precision": "float64", "updates": 60}
SCHEDULES = [
    {"name": "constant"},
    {"name": "sutskever", "period": 3},
    {"name": "two-stage", "switch": 20},
    {"name": "nesterov"},
    {"name": "linear"},
    {"name": "cosine"},
]


@pytest.mark.parametrize("finish", [0, 15])
@pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: schedule["name"])
def test_every_cell_matches_the_scalar_oracle(harness, schedule, finish):
    grid = {"optimizer": ["sgd", "cm", "nag", "shb", "shb-dw"], "mu_max": [0, 0.5, 0.93, 0.99], "epsilon": [0.02, 0.4]}
    result = harness.run_sweep(
        QUADRATIC_SPEC | grid | {"momentum_schedule": schedule, "finish": finish, "decay": 0.98, "floor": 0.4}
    )
    assert len(result.cells) == 2 + 4 * 8
    for cell in result.cells:
        arguments = (EIGENVALUES, cell.configuration["optimizer"], cell.mu_max, cell.epsilon, 60, schedule, finish)
        assert cell.mean == pytest.approx(oracles.compute_quadratic_loss(*arguments, decay=0.98, floor=0.4), rel=1e-9)


def test_default_precision_matches_within_float32_rounding(harness):
    for cell in harness.run_sweep(QUADRATIC_SPEC | {"precision": "auto"}).cells:
        expected = oracles.compute_quadratic_loss(
            EIGENVALUES, cell.configuration["optimizer"], cell.mu_max, cell.epsilon, 60
        )
        assert cell.mean == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("warmup", [0, 7])
@pytest.mark.parametrize("rate_schedule", [{"name": "cosine"}, {"name": "step", "at_updates": [40, 10], "factor": 0.3}])
def test_learning_rate_schedule_applies_inside_the_velocity(harness, rate_schedule, warmup):
    for cell in harness.run_sweep(QUADRATIC_SPEC | {"epsilon_schedule": rate_schedule, "warmup": warmup}).cells:
        arguments = (EIGENVALUES, cell.configuration["optimizer"], cell.mu_max, cell.epsilon, 60)
        assert cell.mean == pytest.approx(
            oracles.compute_quadratic_loss(*arguments, rate_schedule=rate_schedule, warmup=warmup), rel=1e-9
        )


@given(st.integers(0, 99), st.integers(1, 100), st.integers(1, 100))
def test_theorem_2_1_nag_is_cm_with_a_smaller_momentum(mu, epsilon, eigenvalue):
    mu, epsilon, eigenvalue = mu / 100, epsilon / 100, eigenvalue / 100
    entries = [{"name": "nag", "mu_max": mu}, {"name": "cm", "mu_max": mu * (1 - eigenvalue * epsilon)}]
    benchmark = {"name": "quadratic", "eigenvalues": [eigenvalue]}
    stack = build_stack(QUADRATIC_SPEC | {"benchmark": benchmark, "optimizer": entries, "epsilon": epsilon})
    for _ in range(6):
        stack.run_updates(10)
        assert get_run_params(stack, 0)["theta"].item() == pytest.approx(
            get_run_params(stack, 1)["theta"].item(), abs=1e-12
        )


def test_sutskever_schedule_reaches_mu_max_at_the_published_update():
    t = np.arange(130_000.0)
    for mu_max, update in {0.9: 1000, 0.99: 12_250, 0.995: 24_750, 0.999: 124_750}.items():
        mu = MomentumSchedule(mu_max, ComponentConfig("sutskever", {"period": 250})).compute_values(t, 750_000)
        assert np.argmax(mu >= mu_max - 1e-12) == update


@given(st.sampled_from(SCHEDULES), st.sampled_from([0, 0.3, 0.9, 0.95, 0.999]), st.integers(0, 80), st.integers(1, 70))
def test_normalize_preserves_schedule_values(schedule, mu_max, finish, updates):
    options = {key: value for key, value in schedule.items() if key != "name"}
    momentum_schedule = MomentumSchedule(mu_max, MOMENTUM_SCHEDULES[schedule["name"]].build_config(**options), finish)
    t = np.arange(float(updates))
    expected = momentum_schedule.compute_values(t, updates)
    np.testing.assert_array_equal(momentum_schedule.normalize(updates).compute_values(t, updates), expected)


def test_noisy_quadratic_matches_the_stationary_variance(harness):
    """For the heavy ball, Var(theta) = eps s^2 (1 + mu) / ((1 - mu) lambda (2 + 2 mu - eps lambda))."""
    benchmark = {"name": "quadratic", "eigenvalues": [1.0] * 2000, "noise": 0.5}
    result = harness.run_sweep(
        {"benchmark": benchmark, "optimizer": "shb", "mu_max": [0, 0.9], "epsilon": 0.1, "updates": 300, "seeds": 2}
    )
    for cell in result.cells:
        mu = cell.mu_max
        variance = 0.1 * 0.25 * (1 + mu) / ((1 - mu) * (2 + 2 * mu - 0.1))
        assert cell.mean == pytest.approx(2000 * variance / 2, rel=0.07)


TORCH_OPTIMIZERS = {
    "sgd": ({}, lambda groups, lr, mu: torch.optim.SGD(groups, lr)),
    "shb": ({"mu_max": [0.5, 0.9]}, lambda groups, lr, mu: torch.optim.SGD(groups, lr, mu)),
    "torch-sgd": (
        {"mu_max": [0, 0.9], "dampening": 0.3},
        lambda groups, lr, mu: torch.optim.SGD(groups, lr, mu, dampening=0.3),
    ),
    "torch-sgd with nesterov": (
        {"optimizer": "torch-sgd", "mu_max": 0.9, "nesterov": True},
        lambda groups, lr, mu: torch.optim.SGD(groups, lr, mu, nesterov=True),
    ),
    "adam": ({"mu_max": [0, 0.9]}, lambda groups, lr, mu: torch.optim.Adam(groups, lr, (mu, 0.999))),
    "adamw": (
        {"mu_max": [0.5, 0.9], "beta2": 0.95, "adam_eps": 1e-4},
        lambda groups, lr, mu: torch.optim.AdamW(groups, lr, (mu, 0.95), 1e-4),
    ),
    "rmsprop": ({"mu_max": [0, 0.9]}, lambda groups, lr, mu: torch.optim.RMSprop(groups, lr, momentum=mu)),
    "adagrad": ({}, lambda groups, lr, mu: torch.optim.Adagrad(groups, lr)),
}


@pytest.mark.parametrize("name", TORCH_OPTIMIZERS)
def test_stacked_module_matches_torch_optim(toy_benchmarks, name):
    fields, build_optimizer = TORCH_OPTIMIZERS[name]
    grid = {"epsilon": [0.003, 0.02], "weight_decay": [0, 0.1], "clip_norm": [None, 0.5], "seeds": 2}
    stack = build_stack({"benchmark": "toy", "optimizer": name, "precision": "float64", **fields, **grid})
    initial_params = [
        {key: value.clone() for key, value in get_run_params(stack, row).items()} for row in range(len(stack.runs))
    ]
    stack.run_updates(12)
    for row, run in enumerate(stack.runs):
        model = build_network().double()
        model.load_state_dict(initial_params[row], strict=False)
        groups = [
            {
                "params": [p for p in model.parameters() if (p.ndim > 1) == is_decayed],
                "weight_decay": run.weight_decay * is_decayed,
            }
            for is_decayed in (True, False)
        ]
        optimizer = build_optimizer(groups, run.rate.epsilon, run.momentum.mu_max)
        for draws in zip(*stack.context.data.draw_batches([run.seed], 0, 12), strict=True):
            inputs, targets = stack.context.data.build_batches(*draws)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[0]), targets[0]).backward()
            if run.clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), run.clip_norm)
            optimizer.step()
        # The bias before a batch norm has a gradient of pure rounding error, which adaptive rules amplify.
        for key in ("0.weight", "1.weight", "1.bias", "4.weight", "4.bias"):
            torch.testing.assert_close(get_run_params(stack, row)[key], model.state_dict()[key], rtol=1e-8, atol=1e-10)
        torch.testing.assert_close(stack.state_dict()["buffer/1.running_var"][row], model[1].running_var)
