"""A stack's fast paths on a GPU: each passes the worker's verification, and training matches the CPU reference."""

import importlib
from pathlib import Path

import pytest
import torch

from headway_workers import cost_model
from headway_workers.core.backends.base import PARAM
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stack_accelerator import CAPTURED, COMPILED, EAGER
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.models.persistent_rnn import FLOAT32_TILES, TF32_TILES
from headway_workers.runtime.worker import Worker

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

DEVICE = "cuda"


@pytest.fixture
def build_backends(monkeypatch):
    """Return a function that builds a stack on the GPU, and the reference backend of its last run on the CPU."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cases, slices = map(importlib.import_module, ("gpu_cases", "gpu_slices"))

    def build_pair(benchmark, run_count, **fields):
        fields = {"batch_size": 100, "seed_count": 2, "sample_count": 500, "precision": "float32"} | fields
        slice_ = slices.build_slice(cases.Case(benchmark, run_count, **fields), 1)
        runs = [job.hyperparameters for job in slice_.jobs]
        cpu_context, gpu_context = (
            Worker(torch.device(device), slices.MISSING_DIRECTORY, None).get_context(slice_.workload)
            for device in ("cpu", DEVICE)
        )
        return StackedBackend(gpu_context, runs), ReferenceBackend(cpu_context, runs[-1:])

    return build_pair


def assert_last_run_matches(stack, reference, tolerance):
    """Train `reference` up to `stack`, and compare the changes of the parameters and the rest of the state."""
    initial_state = {name: tensor.clone() for name, tensor in reference.state_dict().items()}
    reference.run_updates(stack.update)
    for name, expected in reference.state_dict().items():
        scale = (expected - initial_state[name] if name.startswith(PARAM) else expected).norm()
        assert (stack.state_dict()[name][-1:].cpu() - expected).norm() <= tolerance * scale, name


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-3), ("auto", 5e-2)])
@pytest.mark.parametrize("benchmark_name", ["addition", "memorization-20"])
def test_every_rnn_tile_passes_verification(build_backends, benchmark_name, precision, tolerance):
    update_count = cost_model.MIN_FUSED_UPDATES
    stack, reference = build_backends(benchmark_name, 5, precision=precision, update_count=update_count)
    stack.run_updates(21)
    tile_count = len(TF32_TILES if precision == "auto" else FLOAT32_TILES)
    assert len(stack.selection.seconds) == 2 + tile_count, stack.selection.rejections
    assert_last_run_matches(stack, reference, tolerance)


def test_graphs_of_several_updates_with_ema_and_accumulation_match(build_backends):
    fields = {"ema": 0.9, "accumulate": 2, "gradient_lags": (3,)}
    stack, reference = build_backends("mnist-logreg", 4, update_count=100, precision="float64", workload_fields=fields)
    for update_count in (1, 70, 3, 26):
        stack.run_updates(update_count)
    assert (stack.selection.name, set(stack.selection.seconds)) == (CAPTURED, {EAGER, CAPTURED})
    assert_last_run_matches(stack, reference, 1e-8)


def test_narrower_stack_reuses_the_compiled_update(build_backends):
    torch.compiler.reset()
    counters = torch._dynamo.utils.counters["stats"]
    graph_count = counters["unique_graphs"]
    stack, reference = build_backends("mnist-logreg", 10, precision="float64")
    for rows in (range(10), [2, 3, 4, 7, 8, 9]):
        stack = stack.select_rows(list(rows))
        stack.run_updates(20)
        assert COMPILED in stack.selection.seconds, stack.selection.rejections
    assert counters["unique_graphs"] == graph_count + 1
    assert_last_run_matches(stack, reference, 1e-8)
