"""An exported optimizer in a plain PyTorch loop reproduces the sweep's curve."""

import ast
import copy
import re
import textwrap

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, strategies
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from headway.errors import Conflict
from headway.exports.optimizer import render_optimizer_file
from headway_workers.schedules import MOMENTUM_SCHEDULES
from support import toy_benchmarks
from support.exported_loop import compute_plain_curve
from support.in_process import plan_spec_dict
from support.plain_loop import seed_global_generators
from support.quadratic import QUADRATIC_SPEC

SPEC = {"benchmark": {"name": "toy", "dropout": 0.2}, "precision": "float64", "seeds": [4], "eval_at": [7, 19, 30]}
REGULARIZATION = {"weight_decay": 0.1, "clip_norm": 0.5}
OPTIMIZER_FIELDS = [
    {"optimizer": "sgd", "epsilon_schedule": {"name": "step", "at_epochs": [1, 3]}},
    {"optimizer": "cm", "momentum_schedule": {"name": "two-stage", "switch": 9}, "mu_max": 0.5, "warmup": 5},
    {"optimizer": "nag", "momentum_schedule": {"name": "sutskever", "period": 1}, "mu_max": 0.97, "finish": 6}
    | REGULARIZATION,
    {"optimizer": "shb-dw", "decay": 0.95, "floor": 0.5},
    {"optimizer": "adam"} | REGULARIZATION,
    {"optimizer": "adamw", "beta2": 0.9, "epsilon_schedule": "cosine", "warmup": 4} | REGULARIZATION,
    {"optimizer": "rmsprop", "mu_max": 0.5},
    {"optimizer": "adagrad"},
    {"optimizer": "muon", "epsilon_schedule": {"name": "wsd", "decay": 0.3}, "warmup": 0.1} | REGULARIZATION,
    {"optimizer": "torch-sgd", "mu_max": 0.8, "nesterov": True},
]
RATE_SCHEDULE_ENTRIES = [
    {"name": name} | options | floor
    for name, options in {"cosine": {}, "linear": {}, "wsd": {"decay": 0.07}, "step": {"at_updates": [3, 700]}}.items()
    for floor in ({}, {"min_factor": 0.05})
] + ["constant"]


def execute_source(source):
    exec(source, namespace := {})
    return namespace


@pytest.mark.parametrize("fields", OPTIMIZER_FIELDS, ids=lambda fields: fields["optimizer"])
@pytest.mark.usefixtures("toy_benchmarks")
def test_exported_optimizer_reproduces_sweep_curve(harness, fields):
    result = harness.run_sweep(SPEC | {"epsilon": 0.02} | fields)
    run = harness.service.get_run(result.id, result.best[0].run_ids[0])
    source = harness.service.export_optimizer(result.id, run.id)
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {ast.unparse(node).split()[1] for node in imports} <= {"math", "contextlib", "torch"}
    namespace = execute_source(source)
    task = toy_benchmarks.build_toy_task(toy_benchmarks.TOY_BENCHMARKS[0].build_config(dropout=0.2), None, None)

    def evaluate_model(model, optimizer):
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        assert copy.deepcopy(optimizer).update_count == namespace["UPDATES"]
        with optimizer.at_theta():
            return float(task.loss(model(task.test.inputs), task.test.targets))

    def build_optimizers(model):
        return [eval(re.search(r"optimizer = (.*)", namespace["__doc__"])[1], namespace | {"model": model})]

    seed, batch_size, points = 4, namespace["BATCH_SIZE"], [7, 19, namespace["UPDATES"]]
    model, curve = compute_plain_curve(
        task, task.train.tensors, build_optimizers, seed, batch_size, points, evaluate_model
    )
    assert curve == pytest.approx({point.update: point.metrics["test_loss"] for point in run.curve}, rel=1e-6)
    with torch.no_grad():  # after the last update the parameters equal theta outside `at_theta`
        assert float(task.loss(model(task.test.inputs), task.test.targets)) == curve[30]


def test_exported_lion_reproduces_sweep_loss(harness):
    """On `toy`, Lion would take the sign of rounding noise: the gradient of the bias before batch norm."""
    schedule = {"name": "linear", "min_factor": 0.1}
    result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "lion", "epsilon": 0.1, "epsilon_schedule": schedule})
    theta = torch.nn.Parameter(torch.ones(1, 2, dtype=torch.float64))
    optimizer = execute_source(harness.service.export_optimizer(result.id, result.best[0].run_ids[0]))["Tuned"]([theta])
    for update in range(41):
        optimizer.zero_grad()
        (loss := (theta.new_tensor([0.1, 1]) * theta.square()).sum() / 2).backward()
        if update < 40:
            optimizer.step()
    assert loss.item() == pytest.approx(result.best[0].mean, rel=1e-9)


@pytest.mark.usefixtures("toy_benchmarks")
def test_documented_loop_with_accumulation_reproduces_raw_and_averaged_weights(harness):
    fields = {"optimizer": "nag", "accumulate": 2, "ema": 0.8, "updates": 3, "precision": "float64", "seeds": [4]}
    results = [harness.run_sweep(fields | {"benchmark": "toy", "metric": metric}) for metric in ("loss", "ema_loss")]
    namespace = execute_source(harness.service.export_optimizer(results[0].id, results[0].best[0].run_ids[0]))
    seed_global_generators(1, 0, 4)
    model, (inputs, targets) = toy_benchmarks.build_network().double(), toy_benchmarks.generate_samples(100, 0).tensors
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(namespace["EMA_DECAY"]))
    batch_indices = np.random.default_rng([2, 0, 4]).permutation(100)[:96].reshape(6, 16)

    def update_average(optimizer):
        with optimizer.at_theta():
            average.update_parameters(model)

    loop = textwrap.dedent(namespace["__doc__"].split("\n\n")[1]) + "\n    update_average(optimizer)"
    batches, loss = ((inputs[rows], targets[rows]) for rows in batch_indices), torch.nn.functional.cross_entropy
    exec(loop, namespace | {"model": model, "batches": batches, "loss": loss, "update_average": update_average})
    for result, expected_model in zip(results, (model, average.module), strict=True):
        weights = safetensors.torch.load(harness.service.export_weights(result.id, result.best[0].run_ids[0]))
        for name, parameter in expected_model.named_parameters():
            torch.testing.assert_close(weights[name], parameter.data)


@given(
    schedule=strategies.sampled_from(sorted(MOMENTUM_SCHEDULES)),
    rate_schedule=strategies.sampled_from(RATE_SCHEDULE_ENTRIES),
    mu_max=strategies.sampled_from([0, 0.3, 0.9, 0.999]),
    updates=strategies.integers(1, 3000),
    finish=strategies.integers(0, 500),
    warmup=strategies.integers(0, 50),
)
def test_exported_schedules_match_training_schedules(schedule, rate_schedule, **fields):
    spec = {
        "benchmark": "quadratic",
        "optimizer": "nag",
        "momentum_schedule": schedule,
        "epsilon_schedule": rate_schedule,
    }
    cell, t = plan_spec_dict(spec | fields).cells[0], np.arange(fields["updates"], dtype=float)
    namespace = execute_source(render_optimizer_file(cell.workload, cell.hyperparameters, {}))
    for name in ("momentum", "rate"):
        expected = getattr(cell.hyperparameters, name).compute_values(t, len(t))
        assert list(map(namespace[name], range(len(t)))) == pytest.approx(expected, rel=1e-12)


def test_hessian_free_export_raises_conflict(harness):
    result = harness.run_sweep({"benchmark": "quadratic", "optimizer": "hf", "updates": 2})
    with pytest.raises(Conflict, match="curvature"):
        harness.service.export_optimizer(result.id, result.best[0].run_ids[0])
