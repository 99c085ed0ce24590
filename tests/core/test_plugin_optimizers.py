"""On the reference backend, any `torch.optim.Optimizer` is bit-identical to a plain loop, also across slices."""

import math

import pytest
import torch
from torch.optim import LBFGS, SGD, Adagrad, AdamW

from headway_workers.core.plugin_optimizer import create_optimizers
from headway_workers.options import ComponentConfig
from headway_workers.plugin_error import PluginError
from headway_workers.runtime.messages import Job, Slice
from headway_workers.schedules import LearningRateSchedule
from support.reference_sweep import (
    UPDATE_COUNT,
    PlainLoop,
    TaskWorker,
    assert_equal_weights,
    assert_runs_equal_loop,
    build_mlp,
    build_run,
    build_task,
    build_workload,
    export_weights,
    register_optimizer,
    train_runs,
)

RUNS = [build_run(0.01), build_run(0.03)]


def build_soap(model, lr):
    from pytorch_optimizer import SOAP  # a slow import

    return SOAP(model.parameters(), lr, precondition_frequency=2)


def build_sam(model, lr):
    from pytorch_optimizer import SAM

    return SAM(model.parameters(), SGD, lr=lr, momentum=0.9)


def build_schedule_free(model, lr):
    from schedulefree import AdamWScheduleFree

    return AdamWScheduleFree(model.parameters(), lr, warmup_steps=3)


def build_lbfgs(model, lr):
    return LBFGS(model.parameters(), 10 * lr, max_iter=3, history_size=4, line_search_fn="strong_wolfe")


def build_muon_and_adamw(model, lr):
    matrices, others = ([p for p in model.parameters() if (p.ndim == 2) == flag] for flag in (True, False))
    return [torch.optim.Muon(matrices, lr), AdamW(others, 3e-3)]


def build_adamw(model, lr):
    return AdamW(model.parameters(), lr, weight_decay=0.1)


class ExtragradientSgd(SGD):
    """Writes through `.data`, keeps aliases and a generator in plain attributes, and adapts its own rate."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.generator, self.views = torch.Generator().manual_seed(1), None

    def step(self, closure):
        parameters = self.param_groups[0]["params"]
        if self.views is None:
            self.offsets = torch.zeros(sum(p.numel() for p in parameters))
            self.views, self.aliases = self.offsets.split([p.numel() for p in parameters]), [p.data for p in parameters]
        self.offsets.normal_(std=0.01, generator=self.generator)
        for alias, view, p in zip(self.aliases, self.views, parameters, strict=True):
            alias.add_(view.view_as(p) - 0.01 * p.grad)
        closure()
        self.param_groups[0]["lr"] *= 0.9
        super().step()


class ClearingSgd(SGD):
    def step(self, closure):
        self.zero_grad(set_to_none=False)
        closure()
        super().step()


class CentralizedSgd(SGD):
    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            p.grad -= p.grad.mean() / 2
        return super().step(closure)


class AveragingSgd(SGD):
    """Keys its state by `id`, and has an `eval` that needs that state."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.sums, self.count = {}, 0

    @torch.no_grad()
    def step(self, closure=None):
        super().step(closure)
        self.count += 1
        for p in self.param_groups[0]["params"]:
            self.sums[id(p)] = self.sums.get(id(p), 0) + p

    @torch.no_grad()
    def eval(self):
        for p in self.param_groups[0]["params"]:
            p.copy_(self.sums[id(p)].div_(self.count))


class ClosurelessSgd(SGD):
    def step(self):
        super().step()


def step_with_closure(optimizers, closure):
    optimizers[0].step(closure)


def step_with_gradients_and_closure(optimizers, closure):
    closure()
    optimizers[0].step(closure)


def wrap_class(optimizer_class):
    return lambda model, lr: optimizer_class(model.parameters(), lr)


OPTIMIZER_CASES = [
    pytest.param(build_soap, None, id="soap", marks=pytest.mark.slow),
    pytest.param(build_sam, step_with_gradients_and_closure, id="sam", marks=pytest.mark.slow),
    pytest.param(build_schedule_free, None, id="schedule-free"),
    pytest.param(build_lbfgs, step_with_closure, id="lbfgs"),
    pytest.param(build_muon_and_adamw, None, id="muon-and-adamw"),
    pytest.param(wrap_class(Adagrad), None, id="state-from-constructor"),
    pytest.param(wrap_class(ExtragradientSgd), step_with_gradients_and_closure, id="plain-attributes"),
    pytest.param(wrap_class(ClearingSgd), step_with_gradients_and_closure, id="cleared-gradients"),
    pytest.param(wrap_class(CentralizedSgd), None, id="modified-gradients"),
    pytest.param(wrap_class(AveragingSgd), None, id="state-keyed-by-id"),
    pytest.param(wrap_class(ClosurelessSgd), None, id="no-closure"),
]


@pytest.mark.parametrize(("function", "step"), OPTIMIZER_CASES)
def test_optimizer_equals_plain_loop(function, step, monkeypatch, tmp_path):
    register_optimizer(monkeypatch, function)
    assert_runs_equal_loop(TaskWorker(build_task(), tmp_path), build_workload(), RUNS, PlainLoop(function, step=step))


@pytest.mark.parametrize(("function", "step"), [(build_muon_and_adamw, None), (build_lbfgs, step_with_closure)])
def test_schedule_clipping_and_accumulation_equal_plain_loop(function, step, monkeypatch, tmp_path):
    def compute_factor(update):
        return 0.5 ** (update >= 6) * min((update + 1) / 4, 1)

    register_optimizer(monkeypatch, function)
    schedule = ComponentConfig("step", {"at_updates": [6], "factor": 0.5})
    run = build_run(0.02, rate=LearningRateSchedule(0.02, schedule, warmup=4), clip_norm=0.3)
    loop = PlainLoop(function, step=step, accumulate=2, clip_norm=0.3, rate_factor=compute_factor)
    assert_runs_equal_loop(TaskWorker(build_task(), tmp_path), build_workload(accumulate=2), [run], loop)


def test_bfloat16_equals_autocast_loop(monkeypatch, tmp_path):
    register_optimizer(monkeypatch, build_adamw)
    loop = PlainLoop(build_adamw, use_bfloat16=True)
    assert_runs_equal_loop(TaskWorker(build_task(), tmp_path), build_workload(precision="bfloat16"), RUNS, loop)


def get_scaled_groups(model):
    first_layer = list(model[0].parameters())
    return [
        {"params": first_layer, "lr_scale": 0.25, "weight_decay_scale": 0},
        {"params": list(model.parameters())[len(first_layer) :], "lr_scale": 2},
    ]


def test_parameter_group_scales_apply(monkeypatch, tmp_path):
    def build_grouped_adamw(model, lr):
        first, second = (group["params"] for group in get_scaled_groups(model))
        return AdamW([{"params": first, "lr": lr / 4, "weight_decay": 0}, {"params": second}], 2 * lr, weight_decay=0.1)

    register_optimizer(monkeypatch, build_adamw)
    worker = TaskWorker(build_task(parameter_groups=get_scaled_groups), tmp_path)
    assert_runs_equal_loop(worker, build_workload(), RUNS, PlainLoop(build_grouped_adamw))


def test_lbfgs_rejects_different_group_scales(monkeypatch, tmp_path):
    register_optimizer(monkeypatch, build_lbfgs)
    worker, results = TaskWorker(build_task(parameter_groups=get_scaled_groups), tmp_path), []
    list(worker.train(Slice("slice", build_workload(), (Job(0, RUNS[0]),), 0, 1, 600), results, lambda: False))
    assert "custom uses LBFGS, which has one parameter group" in results[0].error


def test_ema_equals_averaged_model(monkeypatch, tmp_path):
    register_optimizer(monkeypatch, build_adamw)
    worker, loop = TaskWorker(build_task(), tmp_path), PlainLoop(build_adamw, ema=0.7)
    for run, result in zip(RUNS, train_runs(worker, build_workload(ema=0.7), RUNS), strict=True):
        model, averaged_model = loop.train(run), loop.averaged_model.module
        assert_equal_weights(export_weights(worker, result), model.state_dict())
        assert_equal_weights(export_weights(worker, result, use_ema=True), averaged_model.state_dict())
        assert result.points[-1].values["ema_val_loss"] == loop.compute_val_loss(averaged_model)


def test_ema_of_nag_averages_theta(tmp_path):
    class ThetaNag(SGD):
        """Equations 3 and 4 of Sutskever et al. (2013), with the parameters at theta between updates."""

        @torch.no_grad()
        def step(self, closure):
            parameters, lr = self.param_groups[0]["params"], self.param_groups[0]["lr"]
            for p in parameters:
                p += self.state[p].setdefault("v", torch.zeros_like(p)).mul_(0.9)
            with torch.enable_grad():
                closure()
            for p in parameters:
                self.state[p]["v"] -= lr * p.grad
                p -= lr * p.grad

    worker, run = TaskWorker(build_task(), tmp_path), build_run(0.03, optimizer=None, constants={"lookahead": 1.0})
    (result,) = train_runs(worker, build_workload("nag", ema=0.7, accumulate=3), [run])
    loop = PlainLoop(wrap_class(ThetaNag), step=step_with_closure, ema=0.7, accumulate=3)
    loop.train(run)
    expected = dict(loop.averaged_model.module.state_dict())
    torch.testing.assert_close(export_weights(worker, result, use_ema=True), expected)


step_count = 0


class GloballyDecayedSgd(SGD):
    def step(self, closure=None):
        global step_count
        step_count += 1
        self.param_groups[0]["lr"] = self.defaults["lr"] / step_count
        return super().step(closure)


def test_globals_of_an_optimizer_belong_to_each_run(monkeypatch, tmp_path):
    register_optimizer(monkeypatch, lambda model, lr: GloballyDecayedSgd(model.parameters(), lr))
    loop = PlainLoop(wrap_class(SGD), rate_factor=lambda update: 1 / (update + 1))
    worker = TaskWorker(build_task(), tmp_path)
    for run, result in zip(RUNS, train_runs(worker, build_workload(), RUNS), strict=True):
        torch.testing.assert_close(export_weights(worker, result), dict(loop.train(run).state_dict()))


class FactorizingSgd(SGD):
    def step(self, closure=None):
        gradient = self.param_groups[0]["params"][0].grad
        torch.linalg.cholesky(torch.diag(1 + gradient.square().sum(0)) + 0 * gradient.sum())  # raises on NaN
        return super().step(closure)


def test_error_on_non_finite_values_is_divergence(monkeypatch, tmp_path):
    register_optimizer(monkeypatch, wrap_class(FactorizingSgd))
    worker, runs = TaskWorker(build_task(), tmp_path), [build_run(1e30), RUNS[0]]
    diverged, finished = train_runs(worker, build_workload(points=(5, UPDATE_COUNT)), runs, boundaries=())
    assert (diverged.diverged, diverged.update, finished.update) == (True, 5, UPDATE_COUNT)
    assert math.isfinite(finished.points[-1].values["val_loss"])
    assert_equal_weights(export_weights(worker, finished), PlainLoop(wrap_class(SGD)).train(RUNS[0]).state_dict())


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda model, lr: None, "custom returns None; expected a torch.optim.Optimizer"),
        (lambda model, lr: SGD, "custom returns the class SGD"),
        (lambda model, lr: [build_adamw(model, lr), "cosine"], r"custom returns \[AdamW, str\]"),
        (lambda model, lr: SGD(model[0].parameters(), lr), r"leaves out .* 2.weight, 2.bias, 4.weight and 1 more"),
        (lambda model, lr: [build_adamw(model, lr), SGD([model[4].bias], lr)], r"the parameters 4.bias twice"),
    ],
)
def test_invalid_optimizer_is_rejected(function, pattern, monkeypatch):
    register_optimizer(monkeypatch, function)
    with pytest.raises(PluginError, match=pattern):
        create_optimizers(build_mlp(), RUNS[0])
