"""Warnings and hints for specs that are written with torch.optim's names and conventions."""

import pytest

from headway_spaces.errors import SpecError
from support.in_process import plan_spec_dict

BASE_SPEC = {"benchmark": "quadratic", "updates": 40}


@pytest.mark.parametrize("optimizers", [["sgd", "adamw"], "sgd", ["sgd", {"name": "cm", "mu_max": 0.5}]])
def test_sgd_momentum_warning_lists_alternatives(optimizers):
    (warning,) = plan_spec_dict(BASE_SPEC | {"optimizer": optimizers, "momentum": 0.9}).warnings
    assert all(text in warning for text in ("no effect on sgd", "use cm", "torch-sgd"))


@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": ["sgd", "nag"], "momentum": 0.9},
        {"optimizer": ["sgd", "rmsprop"], "momentum": 0},
        {"optimizer": ["sgd", {"name": "adamw", "momentum": 0.9}]},
        {"optimizer": "adam", "epsilon": [1e-6, 1e-5]},
        {"optimizer": "cm", "epsilon": 1e-8},
    ],
)
def test_valid_momentum_and_epsilon_settings_do_not_warn(fields):
    assert plan_spec_dict(BASE_SPEC | fields).warnings == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"optimizer": "adam", "epsilon": 1e-8}, "adam_eps"),
        ({"optimizer": {"name": "adamw", "epsilon": [1e-8, 1e-6, 1e-4]}}, "adam_eps"),
        ({"optimizer": "rmsprop", "epsilon": 1e-7}, "rmsprop_eps"),
        ({"optimizer": "adagrad", "epsilon": 1e-10}, "adagrad_eps"),
    ],
)
def test_epsilon_in_typical_eps_range_warns(fields, expected):
    (warning,) = plan_spec_dict(BASE_SPEC | fields).warnings
    assert expected in warning


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"eps": 1e-8}, "'adam_eps'"),
        ({"optimizer": {"name": "rmsprop", "eps": 1e-8}}, "mean 'rmsprop_eps'"),
        ({"optimizer": {"name": "cm", "eps": 1e-8}}, "has no eps"),
        ({"tune": ["eps"]}, "'adam_eps'"),
        ({"beta1": 0.9}, "mean 'mu_max'"),
        ({"optimizer": {"name": "adam", "betas": [0.9, 0.999]}}, "'mu_max' for the first, and 'beta2'"),
        ({"dampening": 0.1}, "torch-sgd has dampening"),
        ({"nesterov": True}, "optimizer: nag"),
        ({"amsgrad": True}, "do not have torch's amsgrad"),
        ({"max_grad_norm": 1}, "'clip_norm'"),
        ({"lr": 1e-3, "epsilon": 1e-8}, "adam_eps"),
        ({"optimizer": {"name": "sgd", "momentum": 0.9}}, "torch-sgd"),
    ],
)
def test_torch_argument_names_raise_errors_with_specific_hints(fields, expected):
    with pytest.raises(SpecError, match=expected):
        plan_spec_dict(BASE_SPEC | fields)
