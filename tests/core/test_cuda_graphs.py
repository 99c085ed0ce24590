"""The `cuda_graphs` backend on CPU graphs: it matches a plain loop, and refuses what a graph would freeze."""

import math
import random
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, AdamW

from headway_workers.core.backends.graphs.backend import CompiledCudaGraphsBackend, CudaGraphsBackend
from headway_workers.core.backends.graphs.run import Scope
from headway_workers.core.backends.graphs.tensor_scalars import TensorScalarMode
from headway_workers.core.candidates import CandidateError
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule
from support.cpu_graphs import CpuGraph, forbid_host_reads, install_cpu_graphs
from support.reference_sweep import (
    INPUTS,
    TARGETS,
    UPDATE_COUNT,
    CountingDataset,
    PlainLoop,
    TaskWorker,
    build_mlp,
    build_run,
    build_task,
    build_workload,
    register_optimizer,
)

WARMUP_UPDATES = 7  # so the rate differs in every replay
RUNS = [build_run(0.01), build_run(0.03, seed=1)]
WARMUP_RUNS = [replace(run, rate=LearningRateSchedule(run.rate.epsilon, warmup=WARMUP_UPDATES)) for run in RUNS]


@pytest.fixture
def runtime(monkeypatch):
    return install_cpu_graphs(monkeypatch)


def compute_warmup_factor(update):
    return min(1, (update + 1) / WARMUP_UPDATES)


def create_backend(task, runs, rule="plugin", backend_class=CudaGraphsBackend, **fields):
    return backend_class(TaskWorker(task, "/nonexistent").get_context(build_workload(rule, **fields)), runs)


def train_and_get_scopes(backend):
    """Train to the end, with an evaluation and a checkpoint in between. Return the scopes after the last replay."""
    backend.run_updates(4)
    backend.evaluate(use_full_splits=True)
    backend.state_dict()
    backend.run_updates(UPDATE_COUNT - 5)
    scopes = {run.scope for run in backend.graph_runs}
    backend.run_updates(1)
    return scopes


def assert_matches_loop(backend, loop, tolerance=1e-5):
    weights = backend.get_weights()
    for row, run in enumerate(backend.runs):
        expected = dict(loop.train(run).state_dict())
        if loop.ema:
            expected |= {f"ema/{name}": p for name, p in loop.averaged_model.module.named_parameters()}
        torch.testing.assert_close({name: t[row] for name, t in weights.items()}, expected, rtol=0, atol=tolerance)


class Signum(torch.optim.Optimizer):
    def __init__(self, model, lr):
        super().__init__(model.parameters(), {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        self.call_closure(closure)
        for group in self.param_groups:
            for p in group["params"]:
                self.update_parameter(p, self.state[p], group["lr"])

    def call_closure(self, closure):
        if closure:
            with torch.enable_grad():
                closure()

    def update_parameter(self, p, state, lr):
        p.sub_(state.setdefault("average", torch.zeros_like(p)).lerp_(p.grad, 0.1).tanh(), alpha=lr)


class CountingOptimizer(Signum):
    def update_parameter(self, p, state, lr):
        state["step"] = state.get("step", 0) + 1
        p.sub_(p.grad, alpha=lr * (3 if state["step"] > 5 else 1))


class RateReadingOptimizer(Signum):
    def update_parameter(self, p, state, lr):
        p.sub_(p.grad, alpha=math.sqrt(lr) / 10)


class RateScalingOptimizer(Signum):
    def update_parameter(self, p, state, lr):
        lr *= 0.999999  # in place if `lr` is a tensor
        p.sub_(p.grad, alpha=lr)


class GradientKeepingOptimizer(Signum):
    def update_parameter(self, p, state, lr):
        p.sub_(2 * p.grad - state.get("previous", p.grad) + 0.1 * torch.randn_like(p), alpha=lr)
        state["previous"] = p.grad


class ReallocatingOptimizer(Signum):
    def update_parameter(self, p, state, lr):
        p.data = p.data - lr * p.grad


class TwoPassOptimizer(Signum):
    def call_closure(self, closure):
        for p in self.param_groups[0]["params"]:
            p.data.add_(p.grad, alpha=0.05)
        super().call_closure(closure)


def step_with_closure(optimizers, closure):
    closure()
    optimizers[0].step(closure)


def build_adamw(model, lr):
    return AdamW(model.parameters(), lr, weight_decay=0.1, eps=1e-3)


def build_sgd(model, lr):
    return SGD(model.parameters(), lr, momentum=0.9, nesterov=True, foreach=True)


@pytest.mark.parametrize(
    ("build_optimizer", "expected_scope"),
    [
        (build_adamw, Scope.UPDATE),
        (build_sgd, Scope.UPDATE),
        (Signum, Scope.UPDATE),
        (CountingOptimizer, Scope.GRADIENTS),
        (RateReadingOptimizer, Scope.GRADIENTS),
        (RateScalingOptimizer, Scope.GRADIENTS),
        (GradientKeepingOptimizer, Scope.GRADIENTS),
        (TwoPassOptimizer, Scope.GRADIENTS),
        (ReallocatingOptimizer, None),
    ],
)
def test_plugin_optimizer_with_a_schedule_matches_plain_loop(runtime, monkeypatch, build_optimizer, expected_scope):
    register_optimizer(monkeypatch, build_optimizer)
    backend = create_backend(build_task(), WARMUP_RUNS)
    assert train_and_get_scopes(backend) == {expected_scope}, backend.rejection
    step = step_with_closure if build_optimizer is TwoPassOptimizer else None
    assert_matches_loop(backend, PlainLoop(build_optimizer, step=step, rate_factor=compute_warmup_factor))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_accumulate_ema_and_clipping_are_captured(runtime, monkeypatch, precision):
    register_optimizer(monkeypatch, build_sgd)
    runs = [replace(run, clip_norm=0.3) for run in RUNS]
    backend = create_backend(build_task(), runs, accumulate=2, ema=0.7, precision=precision)
    assert train_and_get_scopes(backend) == {Scope.UPDATE}, backend.rejection
    loop = PlainLoop(build_sgd, accumulate=2, ema=0.7, clip_norm=0.3, use_bfloat16=precision == "bfloat16")
    assert_matches_loop(backend, loop)


def test_replayed_updates_call_no_python_code_of_the_model(runtime, monkeypatch):
    register_optimizer(monkeypatch, build_adamw)
    backend = create_backend(build_task(), RUNS)
    backend.run_updates(3)
    monkeypatch.setattr(nn.Linear, "forward", None)
    monkeypatch.setattr(AdamW, "step", None)
    replay_count = runtime.replay_count
    backend.run_updates(4)
    assert (runtime.capture_count, runtime.replay_count - replay_count) == (len(RUNS), 4 * len(RUNS))


@pytest.mark.slow
def test_checkpoint_after_replays_resumes_with_host_step_counts(runtime, monkeypatch):
    register_optimizer(monkeypatch, build_adamw)
    backend = create_backend(build_task(), WARMUP_RUNS)
    backend.run_updates(4)
    backend = CudaGraphsBackend(backend.context, backend.runs, 4, backend.state_dict())
    backend.run_updates(UPDATE_COUNT - 4)
    assert backend.replayed_scopes == {Scope.UPDATE}
    assert_matches_loop(backend, PlainLoop(build_adamw, rate_factor=compute_warmup_factor))


@pytest.mark.slow
def test_schedule_tables_and_batch_buffers_are_refilled(runtime, monkeypatch):
    monkeypatch.setattr("headway_workers.core.backends.graphs.inputs._TABLE_LENGTH", 3)
    monkeypatch.setattr("headway_workers.core.backends.graphs.inputs._MAX_STAGED_UPDATES", 2)
    register_optimizer(monkeypatch, build_sgd)
    backend = create_backend(build_task(), WARMUP_RUNS)
    backend.run_updates(UPDATE_COUNT)
    assert backend.replayed_scopes == {Scope.UPDATE}
    assert_matches_loop(backend, PlainLoop(build_sgd, rate_factor=compute_warmup_factor))


def build_decay_groups(model):
    matrices, vectors = ([p for p in model.parameters() if (p.ndim > 1) == flag] for flag in (True, False))
    return [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "constants", "optimizer_class"),
    [
        ("adamw", {"beta2": 0.99, "adam_eps": 1e-3}, partial(AdamW, betas=(0.9, 0.99), eps=1e-3)),
        ("rmsprop", {"alpha": 0.9, "rmsprop_eps": 0.1}, partial(torch.optim.RMSprop, alpha=0.9, eps=0.1, momentum=0.9)),
        ("adagrad", {"adagrad_eps": 1e-2}, partial(torch.optim.Adagrad, eps=1e-2)),
        ("torch-sgd", {"dampening": 0.0, "nesterov": 1.0}, partial(SGD, momentum=0.9, nesterov=True)),
    ],
)
def test_built_in_rule_with_a_schedule_matches_torch_optim(runtime, rule, constants, optimizer_class):
    runs = [replace(run, optimizer=None, constants=constants, weight_decay=0.1) for run in WARMUP_RUNS]
    backend = create_backend(build_task(), runs, rule)
    assert train_and_get_scopes(backend) == {Scope.UPDATE}, backend.rejection
    loop = PlainLoop(
        lambda model, lr: optimizer_class(build_decay_groups(model), lr), rate_factor=compute_warmup_factor
    )
    assert_matches_loop(backend, loop)


class Nesterov(torch.optim.Optimizer):
    """Sutskever et al. (2013), equations 3 to 5, with the parameters at theta between updates."""

    def __init__(self, model, lr):
        super().__init__(model.parameters(), {"lr": lr})
        self.velocities, self.t = {p: torch.zeros_like(p) for p in model.parameters()}, 0

    def step(self, closure):
        mu = min(1 - 2 ** (-1 - math.log2(self.t // 250 + 1)), 0.9)
        for p, velocity in self.velocities.items():
            p.data.add_(velocity, alpha=mu)
        closure()
        for p, velocity in self.velocities.items():
            p.data.sub_(p.grad, alpha=self.param_groups[0]["lr"])
            velocity.mul_(mu).sub_(p.grad, alpha=self.param_groups[0]["lr"])
        self.t += 1


def test_nag_with_a_weight_average_matches_its_definition(runtime):
    momentum = MomentumSchedule(0.9, ComponentConfig("constant"))
    momentum = replace(momentum, mu_max=0.5)
    runs = [replace(run, optimizer=None, constants={"lookahead": 1.0}, momentum=momentum) for run in WARMUP_RUNS]
    backend = create_backend(build_task(), runs, "nag", ema=0.7)
    assert train_and_get_scopes(backend) == {Scope.UPDATE}, backend.rejection
    loop = PlainLoop(Nesterov, step=lambda items, closure: items[0].step(closure), rate_factor=compute_warmup_factor)
    assert_matches_loop(backend, replace(loop, ema=0.7))


class LateCounter(nn.Module):
    count = 0

    def forward(self, x):
        self.count += self.training
        return x * (0.5 if self.count > 6 else 1)


class DeviceCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = torch.zeros(())

    def forward(self, x):
        self.count += self.training
        return x * torch.where(self.count > 6, 0.5, 1)


class ValueBranch(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else 2 * x


class PythonRandomScale(nn.Module):
    def forward(self, x):
        return x * random.choice([1, 2])


class ReassignedBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x):
        self.mean.data = 0.9 * self.mean + 0.1 * x.detach().mean()
        return x - self.mean


@pytest.mark.parametrize(
    ("layer_class", "expected_reason"),
    [
        (DeviceCounter, None),
        (LateCounter, "model.1.count changes during training"),
        (ValueBranch, "it waits for the GPU, as .item() or a copy from the CPU does"),
        (PythonRandomScale, "it draws from the Python random generator on the CPU"),
        (ReassignedBuffer, "model.1.mean changes during training"),
    ],
)
def test_model_that_a_graph_would_freeze_trains_eagerly(runtime, monkeypatch, layer_class, expected_reason):
    def build_model():
        return nn.Sequential(build_mlp(), layer_class())

    register_optimizer(monkeypatch, build_sgd)
    backend = create_backend(build_task(build_model), RUNS)
    assert train_and_get_scopes(backend) == {None if expected_reason else Scope.UPDATE}
    assert backend.rejection == expected_reason
    assert backend.describe_use("it is fast")[0] == ("reference" if expected_reason else "cuda_graphs")
    assert_matches_loop(backend, PlainLoop(build_sgd, build_model))


def test_compute_loss_that_takes_update_is_not_captured(runtime, monkeypatch):
    def compute_loss(model, batch, update):
        return nn.functional.mse_loss(model(batch[0]), batch[1])

    register_optimizer(monkeypatch, build_sgd)
    task = Task(model=build_mlp, compute_loss=compute_loss, train=CountingDataset(), val=(INPUTS, TARGETS))
    backend = create_backend(task, RUNS)
    backend.run_updates(4)
    assert (runtime.capture_count, backend.rejection) == (0, "compute_loss takes update")


def test_batch_of_another_shape_ends_the_replays(runtime, monkeypatch):
    def repeat_late_batches(seed, start, count):
        for index, batch in enumerate(iter_batches(seed, start, count), start):
            yield tuple(tensor.repeat(1 + (index > 4), 1) for tensor in batch)  # has the same mean loss

    def build_model():
        return nn.Linear(4, 1)

    register_optimizer(monkeypatch, build_adamw)
    backend = create_backend(build_task(build_model), WARMUP_RUNS)
    iter_batches, backend.context.data.iter_batches = backend.context.data.iter_batches, repeat_late_batches
    assert train_and_get_scopes(backend) == {None}
    assert (backend.replayed_scopes, backend.rejection) == ({Scope.UPDATE}, "its batches differ in shape")
    assert_matches_loop(backend, PlainLoop(build_adamw, build_model, rate_factor=compute_warmup_factor))


def test_graph_with_a_wrong_result_is_rejected_with_the_state_intact(runtime, monkeypatch, caplog):
    def replay_with_other_random_numbers(graph):
        torch.rand(1)
        replay(graph)

    replay = CpuGraph.replay
    monkeypatch.setattr(CpuGraph, "replay", replay_with_other_random_numbers)
    register_optimizer(monkeypatch, build_adamw)
    backend = create_backend(build_task(), RUNS)
    assert train_and_get_scopes(backend) == {None}
    assert "differs from the reference backend's" in caplog.text
    assert_matches_loop(backend, PlainLoop(build_adamw), tolerance=0)


@pytest.mark.slow
def test_late_change_of_the_model_by_an_eager_optimizer_is_an_error(runtime, monkeypatch):
    class DropoutAnnealer(CountingOptimizer):
        def __init__(self, model, lr):
            super().__init__(model, lr)
            self.dropout_attributes = vars(model[3])

        def update_parameter(self, p, state, lr):
            super().update_parameter(p, state, lr)
            self.dropout_attributes["p"] = 0.2 if state["step"] < 5 else 0

    register_optimizer(monkeypatch, DropoutAnnealer)
    with pytest.raises(CandidateError, match=r"model\.3\.p changed after the capture"):
        create_backend(build_task(), RUNS).run_updates(UPDATE_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize(("loss_factor", "is_compiled"), [(1, True), (1.1, False)])
def test_compiled_model_is_used_only_if_it_matches(runtime, monkeypatch, loss_factor, is_compiled):
    runtime.compile_function = lambda function: lambda *args: loss_factor * function(*args)
    register_optimizer(monkeypatch, build_sgd)
    backend = create_backend(build_task(), RUNS, backend_class=CompiledCudaGraphsBackend)
    assert train_and_get_scopes(backend) == {Scope.UPDATE}
    assert [run.is_compiled for run in backend.graph_runs] == [is_compiled] * 2
    assert_matches_loop(backend, PlainLoop(build_sgd))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, s: x.add_(y, alpha=s),
        lambda x, y, s: torch.sub(x, y, alpha=-s),
        lambda x, y, s: x.addcmul_(y, y, value=s),
        lambda x, y, s: x.addcdiv(y, x, value=s),
        lambda x, y, s: torch._foreach_add([x], [y], alpha=s),
        lambda x, y, s: torch._foreach_addcdiv([x], [y], [x], s),
        lambda x, y, s: torch._foreach_lerp([x], [y], s),
        lambda x, y, s: torch._foreach_add([x], s),
        lambda x, y, s: torch._foreach_sub([x], s),
        lambda x, y, s: torch._foreach_div([x], s),
    ],
)
def test_tensor_scalar_gives_the_result_of_a_float_without_a_host_read(function):
    x, y, scalar = torch.rand(3, 5, generator=torch.Generator().manual_seed(0)).add(0.5)
    expected = function(x.clone(), y, scalar[0].item())
    with forbid_host_reads(), TensorScalarMode():
        actual = function(x, y, scalar[0])
    torch.testing.assert_close(actual, expected)


@pytest.mark.slow
def test_model_is_compiled_once_for_all_runs(runtime, monkeypatch):
    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    def compile_function(function):
        compiled_function = torch.compile(function, dynamic=False, backend=record_graph)
        # Dynamo does not run under the dispatch modes of the CPU graphs.
        return lambda *args: (function if torch._C._len_torch_dispatch_stack() else compiled_function)(*args)

    graphs, runtime.compile_function = [], compile_function
    register_optimizer(monkeypatch, build_sgd)
    backend = create_backend(build_task(), RUNS, backend_class=CompiledCudaGraphsBackend)
    backend.run_updates(3)
    CompiledCudaGraphsBackend(backend.context, RUNS[:1]).run_updates(3)
    assert ([run.is_compiled for run in backend.graph_runs], len(graphs)) == ([True, True], 1), backend.rejection
