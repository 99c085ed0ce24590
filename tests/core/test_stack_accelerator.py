"""A stack's GPU path on the CPU implementation of CUDA graphs: selection, fallbacks, prefetching and compilation."""

import gc
import logging
import random
import weakref
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

from headway_workers import cost_model
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core import candidates
from headway_workers.core.acceleration import CompiledUpdate, StepperUpdate
from headway_workers.core.backends import stack_accelerator
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stack_accelerator import CAPTURED, COMPILED, EAGER
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.steppers.first_order import FirstOrderStepper
from support.cpu_graphs import CpuGraphRuntime
from support.in_process import build_stack
from support.small_curves import small_curves  # noqa: F401
from support.uncaptured_runtime import UncapturedRuntime

BASE_SPEC = {"mu_max": 0.9, "epsilon": [1e-2, 3e-3, 1e-3], "seeds": 2, "batch_size": 4, "precision": "float64"}
BASE_SPEC |= {"eval_cases": 4, "updates": 200, "optimizer": "nag"}
QUADRATIC = {"benchmark": {"name": "quadratic", "noise": 0.1}}
AUTOENCODER = {"benchmark": {"name": "curves", "layers": [6, 3], "cases": 32}}
ADDITION = {"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "epsilon": [1e-2, 1e-3]}


@pytest.fixture(autouse=True)
def timings(monkeypatch):
    """Replace the clock, so that each candidate is faster than the one before it. Lists the measured times."""
    seconds = []

    def measure_seconds(function, device):
        function()
        seconds.append(1 / (len(seconds) + 1))
        return seconds[-1]

    monkeypatch.setattr(candidates, "measure_seconds", measure_seconds)
    return seconds


def build_gpu_stack(spec):
    stack = build_stack(BASE_SPEC | spec)
    stack.context.cuda = CpuGraphRuntime()
    return stack


def assert_matches_reference(stack, rows=(0, -1)):
    """Compare with the reference backend, trained from update 0."""
    for row in rows:
        reference = ReferenceBackend(stack.context, [stack.runs[row]])
        reference.run_updates(stack.update)
        actual = {name: tensor[row][None] for name, tensor in stack.state_dict().items()}
        torch.testing.assert_close(actual, reference.state_dict())


def offer_update(monkeypatch, update_class):
    monkeypatch.setattr(cost_model, "MIN_FUSED_UPDATES", 1)
    monkeypatch.setattr(
        stack_accelerator, "list_fused_updates", lambda *arguments: {"fused": partial(update_class, *arguments)}
    )


@pytest.mark.parametrize(
    "spec",
    [
        QUADRATIC | {"optimizer": "adam", "ema": 0.9, "accumulate": 2, "diagnostics": {"gradient_lags": 3}},
        AUTOENCODER | {"clip_norm": 1.0, "weight_decay": 0.1, "epsilon_schedule": "cosine"},
        pytest.param(ADDITION, marks=pytest.mark.slow),
    ],
    ids=["quadratic", "autoencoder", "addition"],
)
def test_captured_updates_match_reference_for_any_chunk_sizes(monkeypatch, spec):
    monkeypatch.setattr("headway_workers.core.kernels.activations.is_host_tensor", lambda tensor: False)
    stack, generator = build_gpu_stack(spec | {"updates": 20}), random.Random(0)
    while stack.update < 20:
        stack.run_updates(min(generator.choice([1, 2, 3, 5, 9]), 20 - stack.update))
    assert stack.selection.name == CAPTURED, stack.selection.rejections
    assert_matches_reference(stack, rows=[-1])


def test_host_launches_one_graph_per_16_updates_and_prefetches_the_next_batches(monkeypatch):
    monkeypatch.setattr(stack_accelerator, "_MIN_GRAPH_S", 2)
    stack, requests = build_gpu_stack(QUADRATIC | {"updates": 100}), []
    stack.run_updates(1)
    runtime, draw_batches = stack.context.cuda, stack.context.data.draw_batches
    runtime.replay_count = 0

    def record_request(seeds, start, count):
        requests.append((runtime.replay_count, start, start + count))
        return draw_batches(seeds, start, count)

    monkeypatch.setattr(stack.context.data, "draw_batches", record_request)
    monkeypatch.setattr(FirstOrderStepper, "step", None)
    stack.run_updates(32)
    stack.run_updates(32)
    stack.run_updates(32)
    assert runtime.replay_count == 6
    # Each batch is drawn once, after the launches of the previous call, and none beyond the last update.
    assert requests[1:] == [(2, 33, 65), (4, 65, 97), (6, 97, 100)]


def test_later_slices_reuse_the_selection_and_a_new_width_repeats_it(timings):
    stack = build_gpu_stack(QUADRATIC)
    stack.run_updates(2)
    resumed = StackedBackend(stack.context, stack.runs, stack.update, stack.state_dict())
    resumed.run_updates(2)
    assert (resumed.selection.name, len(timings)) == (CAPTURED, 2)
    narrowed = resumed.select_rows([0, 1, 5])
    narrowed.run_updates(2)
    assert (narrowed.selection.name, len(timings)) == (CAPTURED, 4)
    assert_matches_reference(narrowed)


class WrongRateUpdate(StepperUpdate):
    def apply(self, schedule, next_schedule, draws):
        factors = torch.ones_like(schedule.epsilon)
        factors[-1:].fill_(1.01)
        super().apply(schedule._replace(epsilon=factors * schedule.epsilon), next_schedule, draws)


class FailingUpdate(StepperUpdate):
    def apply(self, schedule, next_schedule, draws):
        for tensor in self._stack.params.values():
            tensor.fill_(torch.nan)
        raise RuntimeError("out of shared memory")


class HostReadUpdate(StepperUpdate):
    def apply(self, schedule, next_schedule, draws):
        super().apply(schedule, next_schedule, draws)
        schedule.t.item()


@pytest.mark.parametrize(
    ("update_class", "reason"),
    [
        (WrongRateUpdate, "of row 5 differs from the reference backend's"),
        (FailingUpdate, "RuntimeError: out of shared memory"),
        (HostReadUpdate, "synchronizing"),
    ],
)
def test_faulty_candidate_is_rejected_with_the_state_intact(monkeypatch, caplog, update_class, reason):
    offer_update(monkeypatch, update_class)
    stack = build_gpu_stack(QUADRATIC)
    stack.run_updates(6)
    assert stack.selection.name == CAPTURED
    assert reason in stack.selection.rejections["fused"]
    assert f"A stack of 6 runs does not use fused: {stack.selection.rejections['fused']}" in caplog.text
    assert_matches_reference(stack)


def test_slower_candidate_is_rejected(monkeypatch, caplog):
    offer_update(monkeypatch, StepperUpdate)
    seconds = iter([0.003, 0.001, 0.002])
    monkeypatch.setattr(candidates, "measure_seconds", lambda function, device: next(seconds))
    stack = build_gpu_stack(QUADRATIC)
    with caplog.at_level(logging.INFO):
        stack.run_updates(1)
    assert stack.selection.name == CAPTURED
    assert "does not use fused: it takes 2 ms, and CUDA graphs takes 1 ms" in caplog.text


def test_selected_candidate_that_fails_in_a_later_slice_gives_way_to_the_next_fastest(monkeypatch):
    offer_update(monkeypatch, StepperUpdate)
    stack = build_gpu_stack(QUADRATIC)
    stack.run_updates(2)
    assert stack.selection.name == "fused"
    offer_update(monkeypatch, FailingUpdate)
    resumed = StackedBackend(stack.context, stack.runs, stack.update, stack.state_dict())
    resumed.run_updates(2)
    assert (resumed.selection.name, set(resumed.selection.rejections)) == (CAPTURED, {"fused", EAGER})
    assert_matches_reference(resumed)


class ShiftedUpdate(StepperUpdate):
    """Keeps theta + t in a private tensor, as a fused kernel keeps the look-ahead point."""

    has_private_state = True

    def __init__(self, stack, stepper):
        super().__init__(stack, stepper)
        (self.theta,) = stack.params.values()
        self.shifted = torch.empty_like(self.theta)

    def load_state(self, schedule):
        self.shifted.copy_(self.theta + schedule.t)

    def apply(self, schedule, next_schedule, draws):
        self.store_state(schedule)
        super().apply(schedule, next_schedule, draws)
        self.load_state(next_schedule)
        self.theta.fill_(torch.nan)

    def store_state(self, schedule):
        self.theta.copy_(self.shifted - schedule.t)


@pytest.mark.parametrize(("ema", "expected_name"), [(None, "fused"), (0.9, CAPTURED)])
def test_private_state_is_stored_after_each_call_and_excludes_ema(monkeypatch, ema, expected_name):
    offer_update(monkeypatch, ShiftedUpdate)
    monkeypatch.setattr("headway_workers.core.backends.stack_inputs._MAX_CHUNK_UPDATES", 4)
    stack = build_gpu_stack(QUADRATIC | {"updates": 12, "ema": ema})
    stack.run_updates(2)
    stack.run_updates(10)
    assert stack.selection.name == expected_name
    assert_matches_reference(stack, rows=[0])


def test_diverged_rows_are_skipped_by_the_check(monkeypatch):
    offer_update(monkeypatch, WrongRateUpdate)
    stack = build_gpu_stack(QUADRATIC)
    for tensor in stack.state_dict().values():
        tensor[[2, 3, 5]] = torch.nan
    stack.run_updates(1)
    assert stack.selection.name == "fused"  # it is wrong only in the last row
    assert_matches_reference(stack, rows=[1, 4])


def test_last_updates_run_eagerly_without_a_check(timings):
    stack = build_gpu_stack(QUADRATIC | {"updates": 4})
    stack.run_updates(4)
    assert (stack.selection.name, timings, stack.context.cuda.capture_count) == (EAGER, [], 0)
    assert_matches_reference(stack)


def replace_model(stack, build_model):
    """Return a stack of the same runs and data, on a new context with the model that `build_model` returns."""
    context = stack.context
    task, metrics = replace(context.task, model=build_model), BENCHMARKS[context.workload.benchmark.name].metrics
    context = type(context)(task, metrics, context.workload, context.device)
    context.cuda = CpuGraphRuntime()
    return StackedBackend(context, stack.runs)


def test_stack_without_memory_for_a_copy_runs_eagerly(monkeypatch):
    def raise_error(tensors):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(stack_accelerator, "_save_state", raise_error)
    stack = build_gpu_stack(QUADRATIC)
    stack.run_updates(2)
    assert stack.selection.rejections == {CAPTURED: "OutOfMemoryError: CUDA out of memory"}
    assert_matches_reference(stack)


def test_random_model_is_seeded_for_each_update():
    plain = build_gpu_stack(AUTOENCODER | {"seeds": 1})
    stack = replace_model(plain, lambda: nn.Sequential(nn.Dropout(0.5), plain.context.task.model()))
    stack.run_updates(6)
    assert (stack.context.is_random, stack.selection.name) == (True, CAPTURED)
    assert_matches_reference(stack)


def test_finished_stack_is_freed_without_garbage_collection():
    stack = build_gpu_stack(QUADRATIC | {"updates": 4})
    stack.run_updates(1)
    reference = weakref.ref(next(iter(stack.state_dict().values())))
    gc.disable()
    try:
        del stack
        assert reference() is None
    finally:
        gc.enable()


def build_compiled_stack(monkeypatch, stack, backend):
    torch.compiler.reset()
    monkeypatch.setattr(cost_model, "MIN_COMPILED_UPDATES", 1)
    monkeypatch.setattr(stack_accelerator, "CompiledUpdate", partial(CompiledUpdate, backend=backend))
    stack.context.cuda = UncapturedRuntime()
    return stack


def build_vmapped_model():
    return nn.Sequential(nn.Linear(784, 3), nn.GELU(), nn.Linear(3, 784))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build_model",
    [lambda: nn.Sequential(nn.Linear(784, 3), nn.Linear(3, 784)), build_vmapped_model],
    ids=["dense", "vmap"],
)
def test_one_compilation_serves_later_slices_and_narrower_stacks(monkeypatch, build_model):
    graphs, spec = [], AUTOENCODER | {"epsilon": [1e-2, 5e-3, 3e-3, 2e-3, 1e-3], "weight_decay": 0.1}
    stack = replace_model(build_gpu_stack(spec), build_model)
    stack = build_compiled_stack(monkeypatch, stack, lambda graph, inputs: graphs.append(graph) or graph)
    for rows in (range(10), range(10), [0, 1, 2, 5, 6, 7], [0, 1, 3, 4]):
        stack = stack.select_rows(list(rows))
        stack.evaluate(use_full_splits=False)
        stack.run_updates(1)
        assert (stack.selection.name, len(graphs)) == (COMPILED, 1), stack.selection
    stack = stack.select_rows([0, 2])  # with one run per seed, the models take other branches
    stack.run_updates(1)
    assert (stack.selection.name, len(graphs)) == (CAPTURED, 1)
    assert stack.selection.rejections[COMPILED] == "a stack of 2 runs would need another compilation"
    assert_matches_reference(stack)


@pytest.mark.slow
def test_compilation_error_is_a_rejection(monkeypatch):
    def raise_error(graph, inputs):
        raise FileNotFoundError("no C compiler")

    stack = build_compiled_stack(monkeypatch, build_gpu_stack(QUADRATIC), raise_error)
    stack.run_updates(2)
    assert stack.selection.name == CAPTURED
    assert "no C compiler" in stack.selection.rejections[COMPILED]
    assert_matches_reference(stack)
