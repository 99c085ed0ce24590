"""Hessian-free optimization: curvature products, conjugate gradients, damping and stages."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.func import functional_call

from headway_workers.core.losses import CrossEntropy, LogisticCrossEntropy, SquaredError
from headway_workers.core.models import build_stacked_model
from headway_workers.core.steppers.base import StackState
from headway_workers.core.steppers.conjugate_gradients import minimize_quadratic
from headway_workers.core.steppers.gauss_newton import Curvature
from headway_workers.optimizers.hessian_free import STAGES, find_stage
from headway_workers.tasks.dense import build_dense_network
from support.in_process import build_stack
from support.small_curves import small_curves  # noqa: F401

SPEC = {"optimizer": "hf", "precision": "float64", "seeds": 1, "batch_size": 5}
LOSSES = {"softmax": CrossEntropy(), "logistic": LogisticCrossEntropy(), "squared": SquaredError()}


def build_stack_state(name):
    """Return a stack of one small model, and five inputs and targets. `name` is a loss or a sequence benchmark."""
    torch.manual_seed(0)
    benchmark = "quadratic" if name in LOSSES else {"name": name, "length": 11, "hidden": 3, "reduction": "mean"}
    stack = build_stack(SPEC | {"benchmark": benchmark})
    context = stack.context
    if name in LOSSES:
        context.template = build_dense_network([4, 5, 2, 3], torch.nn.Sigmoid, linear={2}).double()
        context.task = replace(context.task, loss=LOSSES[name])
        context.stacked_model = build_stacked_model(context.template, LOSSES[name], "float64")
        inputs = torch.randn(5, 4).double()
        targets = torch.randint(3, (5,)) if name == "softmax" else torch.rand(5, 3).double()
    else:
        inputs, targets = context.data.load_batch(0, 0)
    params = {key: parameter.detach()[None] for key, parameter in context.template.named_parameters()}
    return StackState(context, stack.runs, params, {}), inputs, targets


def run_and_get_curve(harness, spec):
    """Run a sweep, and return the curve of its first run."""
    return harness.get_curve(harness.run_sweep(spec).cells[0].runs[0])


@pytest.mark.parametrize("name", [*LOSSES, "addition", "memorization-5"])
def test_gauss_newton_products_and_squared_gradients_match_explicit_matrices(name):
    state, inputs, targets = build_stack_state(name)
    model, loss, curvature = state.context.template, state.context.task.loss, Curvature(state)
    theta = curvature.flatten_params(state.params)

    def compute_outputs(vector):
        params = {key: tensor[0] for key, tensor in curvature.unflatten_params(vector).items()}
        return functional_call(model, params, (inputs,))

    def iter_chunks():
        return zip(inputs.split(3), targets.split(3), strict=True)

    z = compute_outputs(theta)
    j = jacobian(compute_outputs, theta).reshape(z.numel(), -1)
    h = hessian(lambda z: loss(z, targets), z).reshape(z.numel(), -1)

    def compute_sample_losses(vector):
        return torch.stack(list(map(loss, compute_outputs(vector).split(1), targets.split(1))))

    sample_gradients = jacobian(compute_sample_losses, theta)
    with torch.no_grad():
        multiply_curvature = curvature.build_gauss_newton_product(theta, iter_chunks)
        matrix = torch.stack([multiply_curvature(v) for v in torch.eye(len(theta)).double()])
        torch.testing.assert_close(matrix, j.T @ h @ j)
        torch.testing.assert_close(curvature.compute_gradient(theta, iter_chunks), sample_gradients.mean(0))
        torch.testing.assert_close(
            curvature.compute_squared_gradient(theta, iter_chunks), sample_gradients.square().mean(0)
        )


def build_linear_system(size, condition_number):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrix = basis * np.geomspace(1, condition_number, size) @ basis.T
    return torch.from_numpy(matrix), torch.from_numpy(rng.standard_normal(size))


def test_conjugate_gradients_solve_n_equations_in_n_steps():
    matrix, g = build_linear_system(8, 100)
    solution = minimize_quadratic(matrix.__matmul__, g, torch.ones_like(g), matrix.diagonal(), 8)
    torch.testing.assert_close(solution.iterates[-1], torch.linalg.solve(matrix, -g), rtol=1e-6, atol=1e-8)


def test_conjugate_gradients_follow_martens_iterate_schedule_and_stopping_rule():
    matrix, g = build_linear_system(300, 1000)

    def solve_system(max_steps):
        return minimize_quadratic(matrix.__matmul__, g, torch.zeros_like(g), torch.ones_like(g), max_steps)

    def compute_q(step_count):
        d = solve_system(step_count).iterates[-1]
        return float(d @ matrix @ d / 2 + g @ d)

    solution = solve_system(250)
    step_count = solution.step_count
    assert solution.values[:6] == pytest.approx([compute_q(step) for step in (5, 7, 9, 11, 15, 19)])
    assert (
        1 - compute_q(step_count - 10) / compute_q(step_count)
        < 0.005
        <= 1 - compute_q(step_count - 11) / compute_q(step_count - 1)
    )


def test_conjugate_gradients_stop_at_negative_curvature():
    g = torch.ones(3)
    assert minimize_quadratic(lambda v: -v, g, torch.zeros(3), g, 50).iterates[-1].equal(torch.zeros(3))


@pytest.mark.parametrize("optimizer", ["hf", "hf-momentum"])
def test_updates_on_quadratic_are_damped_newton_steps_and_converge(harness, optimizer):
    eigenvalues = np.array([1e-3, 0.1, 10])
    benchmark = {"name": "quadratic", "eigenvalues": eigenvalues.tolist()}
    spec = SPEC | {"benchmark": benchmark, "optimizer": optimizer, "updates": 45, "eval_every": 1}
    (run,) = harness.run_sweep(spec).cells[0].runs
    theta, damping, curve = np.ones(3), 45, harness.get_curve(run)
    for point in curve[:25]:
        theta, damping = theta * damping / (eigenvalues + damping), damping * 2 / 3  # the model is exact, so rho is 1
        assert point.values["loss"] == pytest.approx(eigenvalues @ theta**2 / 2, rel=1e-6)
        assert point.values["damping"] == pytest.approx(damping)
    assert run.metrics["loss"] < 1e-30
    assert run.metrics["cg_steps"] > curve[0].values["cg_steps"] >= 3


def test_logistic_regression_converges_to_optimum(real_data_harness):
    spec = {"benchmark": {"name": "mnist-logreg", "cases": 500}, "optimizer": "hf", "chunks": 1, "seeds": 1}
    assert abs(real_data_harness.run_sweep(spec | {"metric": "excess_risk", "eval_at": 30}).best[0].mean) < 2e-6


@pytest.mark.slow
def test_damping_prevents_divergence_from_chunk_overfitting(harness):
    """The mean image has an error of 16. If damping ignores other chunks, the error falls below 16 and then rises."""
    benchmark = {"name": "curves", "layers": [30, 15, 6], "cases": 480}
    spec = {"benchmark": benchmark, "optimizer": {"name": "hf-momentum", "updates": 70}, "eval_every": 5}
    errors = [point.values["train_error"] for point in run_and_get_curve(harness, spec)]
    assert np.mean(errors[-5:]) < 12


def test_damping_is_bounded_with_conflicting_chunks(harness):
    """Near the optimum, any step that reduces the loss on one chunk increases it on the other."""
    benchmark = {"name": "curves", "layers": [1], "cases": 4}
    optimizer = {"name": "hf-momentum", "stages": "none", "chunks": 2, "cg_steps": 5, "mu_max": 0.5, "updates": 150}
    curve = run_and_get_curve(harness, {"benchmark": benchmark, "optimizer": optimizer, "weight_decay": 1})
    assert max(point.values["damping"] for point in curve[-10:]) <= 1.001 * 45 * 1.5


def test_objective_is_nonincreasing_in_full_batch_stage(harness):
    """At this scale, the full-batch stage begins at update 30. Without weight decay, the objective is the loss."""
    optimizer = {"name": "hf-momentum", "stages": "mnist", "stage_scale": 0.006, "updates": 36, "weight_decay": 0}
    spec = {"benchmark": {"name": "curves", "layers": [2], "cases": 12}, "optimizer": optimizer, "eval_every": 1}
    losses = [point.values["loss"] for point in run_and_get_curve(harness, spec)][29:]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]


def test_stages_match_paper():
    cg_steps = {name: [stage.updates * stage.cg_steps for stage in stages] for name, stages in STAGES.items()}
    assert cg_steps["mnist"] == [25_000, 225_000, 125_000]
    assert [cg_steps["curves"][i] for i in (0, 2, 3)] == [250_000, 100_000, 500_000]
    assert find_stage({"stages": "curves", "stage_scale": 1}, 6000)[1] == 500 / 2000


def test_staged_run_reports_momentum_and_learning_rate_per_stage(harness):
    optimizer = {"name": "hf-momentum", "stages": "mnist", "stage_scale": 0.004, "mu_max": 0.99, "updates": 22}
    curve = run_and_get_curve(harness, {"benchmark": "quadratic", "optimizer": optimizer, "eval_every": 1})
    assert [point.values["mu"] for point in curve] == pytest.approx([0.95] * 2 + [0.99] * 20)
    assert [point.values["epsilon"] for point in curve] == pytest.approx([1, 1, *(1 / t for t in range(2, 20)), 1, 1])
