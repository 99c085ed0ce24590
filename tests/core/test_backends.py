"""The stacked backend matches the reference backend on every built-in benchmark and rule."""

from dataclasses import replace

import pytest
import torch

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.optimizers import OPTIMIZERS
from support import oracles
from support.in_process import MISSING_DIRECTORY, build_stack
from support.quadratic import GRID_SPEC, assert_matches_oracle
from support.small_curves import small_curves  # noqa: F401

SMALL_OPTIONS = {
    "quadratic": {"noise": 0.1},
    "curves": {"layers": [6, 3], "cases": 32},
    "mnist-autoencoder": {"layers": [6, 3], "cases": 32},
    "faces": {"layers": [6, 3], "cases": 32},
    "addition": {"length": 10, "hidden": 5},
    "multiplication": {"length": 10, "hidden": 5},
    "memorization-5": {"length": 11, "hidden": 5},
    "memorization-20": {"length": 21, "hidden": 5},
    "char-gpt": {"width": 4, "depth": 1},
    "mnist-logreg": {"cases": 32},
    "mnist-mlp": {"layers": [6], "cases": 32},
    "cifar10-resnet18": {"width": 1, "cases": 32},
    "cifar10-resnet34": {"width": 1, "cases": 32},
}
SPEC = {"mu_max": 0.9, "epsilon": [1e-3, 1e-4], "seeds": 2, "batch_size": 4, "updates": 9, "precision": "float64"}
SPEC |= {"eval_cases": 12, "epsilon_schedule": "cosine"}
FIRST_ORDER_OPTIMIZERS = [name for name, optimizer in OPTIMIZERS.items() if optimizer.rule.is_first_order]


def assert_rows_match_reference(stack, rows, update_count=4):
    stack.run_updates(update_count)
    evaluations, state = stack.evaluate(use_full_splits=False), stack.state_dict()
    for row in rows:
        reference = ReferenceBackend(stack.context, [stack.runs[row]])
        reference.run_updates(update_count)
        ((expected_values, is_finite),) = reference.evaluate(use_full_splits=False)
        assert is_finite
        assert evaluations[row].values == pytest.approx(expected_values, rel=1e-7)
        actual_state = {name: tensor[row : row + 1] for name, tensor in state.items()}
        torch.testing.assert_close(actual_state, reference.state_dict(), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_built_in_benchmark_matches_reference(name, request):
    is_file_backed = name.startswith(("mnist", "faces", "cifar10", "char-gpt"))
    data_dir = request.getfixturevalue("real_data_directory") if is_file_backed else MISSING_DIRECTORY
    spec = SPEC | {"benchmark": {"name": name} | SMALL_OPTIONS[name], "optimizer": "nag"}
    if name == "mnist-logreg":  # without a penalty there is no optimum to solve for
        spec |= {"weight_decay": 0}
    assert_rows_match_reference(build_stack(spec, data_dir), rows=[0, 3])


# Lion's sign amplifies the rounding noise before the toy's batch normalization. test_modern_rules.py covers that rule.
@pytest.mark.parametrize("optimizer", [name for name in FIRST_ORDER_OPTIMIZERS if name != "lion"])
@pytest.mark.usefixtures("toy_benchmarks")
def test_rule_and_options_match_reference(optimizer):
    options = {"weight_decay": 0.1, "clip_norm": 0.3, "init_scale": 0.5, "warmup": 3, "init": "glorot"}
    spec = SPEC | options | {"benchmark": "toy", "optimizer": optimizer, "diagnostics": {"gradient_lags": 2}}
    stack = build_stack(spec)
    # The gradient of a bias before batch normalization is rounding noise, which a small eps would amplify.
    eps_names = [name for name in stack.runs[0].constants if name.endswith("_eps")]
    runs = [replace(run, constants=run.constants | dict.fromkeys(eps_names, 1e-3)) for run in stack.runs]
    assert_rows_match_reference(StackedBackend(stack.context, runs), rows=[1, 2])


def test_checkpoint_is_portable_between_backends():
    schedule = {"name": "sutskever", "period": 1}
    spec = GRID_SPEC | {"optimizer": "nag", "mu_max": 0.95, "epsilon": 0.2, "updates": 12}
    spec |= {"momentum_schedule": schedule}
    backend, expected = build_stack(spec), oracles.compute_quadratic_curve([0.1, 1], "nag", 0.95, 0.2, 12, schedule)
    for backend_class in (ReferenceBackend, StackedBackend, ReferenceBackend, ReferenceBackend):
        backend = backend_class(backend.context, backend.runs, backend.update, backend.state_dict())
        backend.run_updates(3)
        loss = backend.evaluate(use_full_splits=True)[0].values["loss"]
        assert loss == pytest.approx(expected[backend.update - 1], rel=1e-10)


def test_spec_forces_reference_backend(harness, monkeypatch):
    monkeypatch.delattr(StackedBackend, "_run_stepper")
    spec = GRID_SPEC | {"backend": "reference", "mu_max": 0.9, "epsilon": [0.05, 0.2], "updates": 12}
    assert_matches_oracle(harness.run_sweep(spec, max_chunks=3), 12)
