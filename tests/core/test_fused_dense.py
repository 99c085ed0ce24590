"""The fused dense kernels in Triton's interpreter against float64 autograd, and their compilation for three GPUs."""

import logging
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from headway_workers.core import candidates, steppers
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.kernels import epilogues
from headway_workers.core.steppers import FUSED_DENSE, list_fused_updates
from headway_workers.optimizers.momentum import MomentumRule
from support.cpu_graphs import CpuGraphRuntime
from support.dense_stacks import ELEMENTWISE_RULES, DenseStack
from support.triton_kernels import ARCHITECTURES, compile_kernels, interpret_kernels

FLOAT32_TOLERANCE = 1e-4  # of a parameter's change, which is a small fraction of the parameter
TF32 = {"allow_tf32": True}


@torch.no_grad()
def apply_fused_updates(stack, update_count):
    update = list_fused_updates(stack.state, stack.stepper)[FUSED_DENSE]()
    for schedule, draws in stack.iter_updates(update_count):
        update.apply(schedule, schedule, draws)


def measure_interpreted_error(stack, update_count=2):
    with interpret_kernels():
        apply_fused_updates(stack, update_count)
    return stack.measure_error(update_count)


@pytest.mark.parametrize("rule", ELEMENTWISE_RULES)
def test_each_generated_epilogue_matches_the_formula_of_its_rule(rule):
    stack = DenseStack((5, 3), rule, group_scales={"0.weight": (0.5, 2.0)})
    assert measure_interpreted_error(stack) < FLOAT32_TOLERANCE


@pytest.mark.parametrize(
    ("layers", "loss"),
    [
        ((7, 5, nn.Sigmoid, 1, 7), "logistic"),
        pytest.param((3, 16, nn.ReLU, 6, nn.Tanh, 3), "softmax", marks=pytest.mark.slow),
    ],
)
def test_deep_networks_with_unequal_run_counts_per_seed_match_autograd(layers, loss):
    assert measure_interpreted_error(DenseStack(layers, loss=loss, seeds=(4, 2, 2))) < FLOAT32_TOLERANCE


@pytest.mark.slow
def test_wide_layers_of_several_tiles_match_autograd():
    """With 128 inputs, the bias gradient is in a tile that has no weights."""
    stack = DenseStack((101, 128, nn.Tanh, 100), seeds=(0,), batch_size=131)
    assert measure_interpreted_error(stack) < FLOAT32_TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_networks_match_autograd(seed):
    rng = random.Random(seed)
    layers = (rng.randint(1, 40), rng.randint(2, 70), rng.choice([nn.Sigmoid, nn.Tanh, nn.ReLU]), rng.randint(2, 20))
    rule, loss = rng.choice(["momentum", "torch-sgd", "adam"]), rng.choice(["logistic", "squared", "softmax"])
    stack = DenseStack(layers, rule, loss, batch_size=rng.randint(1, 33))
    assert measure_interpreted_error(stack) < FLOAT32_TOLERANCE


def test_tf32_has_its_rounding_error_and_confines_a_nan_to_its_run():
    stack = DenseStack(workload_fields=TF32)
    assert 1e-5 < measure_interpreted_error(stack, 1) < 2e-3
    stack.state.params["0.weight"].view(torch.int32)[0, 0, 0] = 2**31 - 1  # the NaN that a GPU generates
    with interpret_kernels():
        apply_fused_updates(stack, 1)
    assert stack.state.params["2.bias"][0].isnan().all()
    assert all(tensor[1].isfinite().all() for tensor in stack.state.params.values())


def test_tile_selection_is_cached_and_leaves_the_runs_unchanged(monkeypatch):
    from headway_workers.core.kernels import fused_layer, triton_launch  # the module is skipped without Triton

    tiles, measured_tiles = (triton_launch.Tile(16, 16, 4, 3), triton_launch.Tile(32, 16, 4, 3)), []

    def measure_milliseconds(launch):
        launch()
        measured_tiles.append(launch.args[0])
        return 1 / launch.args[0].row_count

    def launch_fastest_tile(launch, *args):
        assert launch._find_fastest_tile(args) == tiles[1]
        launch._launch_kernel(tiles[1], args)

    monkeypatch.setattr(fused_layer, "NARROW_TILES", tiles)
    monkeypatch.setattr(triton_launch, "_fastest_tiles", {})
    monkeypatch.setattr(triton_launch, "_measure_milliseconds", measure_milliseconds)
    monkeypatch.setattr(triton_launch.TiledLaunch, "__call__", launch_fastest_tile)
    assert measure_interpreted_error(DenseStack((5, 3), seeds=(0,))) < FLOAT32_TOLERANCE
    assert measured_tiles == [*tiles, *tiles]  # once for the forward pass, and once for the update


class UncapturedRuntime(CpuGraphRuntime):
    """Replays a graph by calling its function, since the interpreter's launches are not aten operators."""

    forbid_synchronization = nullcontext

    def capture_graph(self, function, pool=None):
        return SimpleNamespace(replay=function)


@pytest.mark.slow
def test_a_stack_verifies_and_selects_the_kernels_and_resumes_on_the_reference_backend(monkeypatch):
    durations = iter([3.0, 2.0, 1.0])
    monkeypatch.setattr(candidates, "measure_seconds", lambda function, device: next(durations))
    state = DenseStack((5, 3), workload_fields={"ema": 0.5}).state
    context, runs = state.context, state.runs
    context.cuda = UncapturedRuntime()
    stack = StackedBackend(context, runs)
    with interpret_kernels():
        stack.run_updates(3)
    assert stack.selection.name == FUSED_DENSE, stack.selection.rejections
    checkpoint = {name: tensor[:1] for name, tensor in stack.state_dict().items()}
    resumed, uninterrupted = ReferenceBackend(context, runs[:1], 3, checkpoint), ReferenceBackend(context, runs[:1])
    resumed.run_updates(2)
    uninterrupted.run_updates(5)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict())


def test_the_epilogue_follows_a_change_of_the_rule():
    class SignedMomentum(MomentumRule):
        def apply_update(self, theta, g, state, coefficients):
            super().apply_update(theta, g.sign_(), state, coefficients)

    stack = DenseStack((5, 3), seeds=(0,))
    stack.stepper.rule = SignedMomentum()
    with interpret_kernels():
        apply_fused_updates(stack, 1)
    _, epsilon = stack.get_hyperparameters(0, 0)
    assert stack.stepper.state["v/0.weight"].abs().unique().tolist() == [pytest.approx(epsilon)]


def test_a_rule_that_is_not_elementwise_cannot_be_traced():
    class NormalizedMomentum(MomentumRule):
        def apply_update(self, theta, g, state, coefficients):
            theta.sub_(g.div_(g.norm()))

    with pytest.raises(epilogues.UntraceableError, match=r"Tensor\.norm"):
        epilogues.trace_rule(NormalizedMomentum())


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"clip_norm": 1.0}, "clip_norm"),
        ({"workload_fields": {"accumulate": 2}}, "accumulate=2"),
        ({"workload_fields": {"gradient_lags": (1,)}}, "gradient correlation"),
        ({"workload_fields": {"precision": "float64"}}, "torch.float64"),
        ({"rule": "muon"}, "matrix update of muon"),
        ({}, "Triton is not installed"),
    ],
)
def test_an_unsupported_stack_has_no_candidate_and_logs_the_reason(fields, reason, caplog, monkeypatch):
    if not fields:
        monkeypatch.setattr(steppers, "find_spec", lambda name: None)
    stack = DenseStack(**fields)
    with caplog.at_level(logging.INFO):
        assert list_fused_updates(stack.state, stack.stepper) == {}
    assert reason in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernels_compile_to_tensor_core_code_without_spills(architecture):
    with compile_kernels(architecture) as kernels:
        apply_fused_updates(DenseStack((100, 100, 100), loss="softmax", workload_fields=TF32), 1)
        kernel_count = len(kernels)
        other_fields = {"seeds": (1,), "batch_size": 200, "weight_decay": 0.0, "workload_fields": TF32}
        apply_fused_updates(DenseStack((784, 400, 200), loss="softmax", **other_fields), 1)
    assert len(kernels) == kernel_count == 3  # other shapes, run counts and options share the binaries
    assert all("mma" in kernel.ptx and "tf32" in kernel.ptx for kernel in kernels)
    assert [kernel.name for kernel in kernels if kernel.spill_bytes] == []
    assert max(kernel.shared_bytes for kernel in kernels) <= 99 * 1024
