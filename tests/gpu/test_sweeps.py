"""GPU sweeps match CPU sweeps, using the service without Ray. `benchmarks/gpu.py` runs the full sizes."""

import gc
import logging

import pytest
import torch

from support.in_process import InProcessService, get_scores
from support.processes import ROOT

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

GRID_SPEC = {"optimizer": ["cm", "nag"], "mu_max": 0.9, "epsilon": [1e-3, 1e-4], "seeds": 2, "precision": "float64"}
GRID_SPEC |= {"updates": 40, "eval_at": [20, 40], "batch_size": 8}
CURVES_BENCHMARK = {"name": "curves", "layers": [6, 3]}
PLUGIN_SOURCE = """
    import torch
    from torch import nn
    from headway import Task, benchmark

    class HostCopyModel(nn.Sequential):
        def forward(self, x):
            return super().forward(x * torch.tensor([1.0, 2.0, 3.0]).to(x))

    @benchmark
    def transfer(dropout: float = 0.0) -> Task:
        x = torch.randn(64, 3)
        model = lambda: HostCopyModel(nn.Linear(3, 8), nn.Dropout(dropout), nn.Linear(8, 3))
        return Task(model=model, loss=nn.MSELoss(), train=(x, x), val=(x, x))

    class ChannelsLastModel(nn.Sequential):
        def forward(self, x):
            return super().forward(x.permute(0, 3, 1, 2)).mean((2, 3))

    @benchmark
    def normalization() -> Task:
        data = torch.randn(64, 6, 6, 3), torch.randint(4, (64,))
        model = lambda: ChannelsLastModel(nn.BatchNorm2d(3), nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.BatchNorm2d(8))
        return Task(model=model, loss=nn.CrossEntropyLoss(), train=data, val=data)
"""


@pytest.fixture
def harness_factory(tmp_path):
    def create_harnesses(plugin_dir=ROOT / "examples"):
        return [
            InProcessService(tmp_path / name, tmp_path / "data", 1, name, plugin_dir=plugin_dir)
            for name in ("cuda", "cpu")
        ]

    return create_harnesses


def get_fallback_messages(caplog):
    """Return the warnings about fast paths that failed or mismatched. A narrowed stack may decline to compile."""
    messages = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    return [text for text in messages if " does not use " in text and "would need another compilation" not in text]


def assert_same_scores(result, expected, rel=1e-6):
    assert (result.state, expected.state) == ("succeeded", "succeeded"), result.cells[0].runs[0].error
    assert get_scores(result)
    assert get_scores(result) == pytest.approx(get_scores(expected), rel=rel)


@pytest.mark.parametrize(
    "spec",
    [
        {"benchmark": "quadratic", "epsilon": [0.1, 1e30]},
        {"benchmark": CURVES_BENCHMARK, "diagnostics": {"gradient_lags": 2}},
        {"benchmark": CURVES_BENCHMARK, "optimizer": "hf", "epsilon": 1, "seeds": 1, "updates": 2, "eval_at": [1, 2]},
        {"benchmark": {"name": "addition", "length": 10, "hidden": 6}, "metric": "loss"},
        {"benchmark": {"name": "memorization-20", "length": 21, "hidden": 5}, "metric": "loss"},
        {"benchmark": "spirals"},
        {"benchmark": {"name": "digits", "dropout": 0}},
        {"benchmark": {"name": "python-manual", "dropout": 0}, "optimizer": "adamw"},
    ],
    ids=["diverging", "curves", "hf", "addition", "memorization", "mlp", "convnet", "transformer"],
)
def test_sliced_sweep_matches_cpu(harness_factory, spec, caplog):
    gpu, cpu = harness_factory()
    assert_same_scores(gpu.run_sweep(GRID_SPEC | spec, max_chunks=3), cpu.run_sweep(GRID_SPEC | spec))
    assert not get_fallback_messages(caplog)


def test_compiled_race_matches_cpu(harness_factory, caplog, monkeypatch):
    """The learning rates are small, because at 0.01 a 1-ulp difference grows to 2%."""
    monkeypatch.setattr("headway_workers.cost_model.MIN_COMPILED_UPDATES", 1)
    spec = GRID_SPEC | {
        "benchmark": CURVES_BENCHMARK,
        "optimizer": "nag",
        "epsilon": [1e-3, 1e-4, 1e-5],
        "search": "race",
        "seeds": 1,
    }
    spec |= {"updates": 8000, "eval_at": list(range(400, 8001, 400))}
    gpu, cpu = (harness.run_sweep(spec) for harness in harness_factory())
    assert_same_scores(gpu, cpu)
    assert gpu.updates_trained == cpu.updates_trained < 3 * spec["updates"]
    assert not get_fallback_messages(caplog)


@pytest.mark.parametrize("name", ["digits", "python-manual"])
def test_dropout_is_independent_of_slicing_and_stacking(harness_factory, name):
    gpu, spec = harness_factory()[0], GRID_SPEC | {"benchmark": {"name": name, "dropout": 0.3}, "cache": False}
    stacked_scores = get_scores(gpu.run_sweep(spec))
    subset_scores = get_scores(gpu.run_sweep(spec | {"epsilon": 1e-3, "seeds": 1}, max_chunks=2))
    assert len(subset_scores) == 2
    assert subset_scores == pytest.approx({run: stacked_scores[run] for run in subset_scores}, rel=1e-6)


def test_graph_capture_failure_falls_back_and_preserves_worker_state(harness_factory, file_writer, caplog):
    gpu, cpu = harness_factory(file_writer("gpu_plugins.py", PLUGIN_SOURCE).parent)
    spec = GRID_SPEC | {"benchmark": "transfer"}
    assert_same_scores(gpu.run_sweep(spec), cpu.run_sweep(spec))
    assert get_fallback_messages(caplog)
    dropout_spec = spec | {"benchmark": {"name": "transfer", "dropout": 0.5}, "cache": False}
    assert_same_scores(gpu.run_sweep(dropout_spec, max_chunks=2), gpu.run_sweep(dropout_spec))


@pytest.mark.parametrize("seeds", [1, 2])
def test_channels_last_model_is_stacked(harness_factory, file_writer, seeds):
    """Uses float32, because cuDNN has no channels-last layout for float64."""
    spec = GRID_SPEC | {"benchmark": "normalization", "precision": "float32", "seeds": seeds}
    gpu, cpu = (
        harness.run_sweep(spec) for harness in harness_factory(file_writer("gpu_plugins.py", PLUGIN_SOURCE).parent)
    )
    assert_same_scores(gpu, cpu, 1e-4)
    assert gpu.backends["normalization"].name == "stacked"


def test_stack_frees_memory_without_garbage_collection(harness_factory):
    gpu, spec = harness_factory()[0], GRID_SPEC | {"benchmark": "curves", "cache": False}
    gpu.run_sweep(spec)
    initial_bytes = torch.cuda.memory_allocated()
    gc.disable()
    try:
        gpu.run_sweep(spec, max_chunks=2)
    finally:
        gc.enable()
    assert torch.cuda.memory_allocated() - initial_bytes < 8 * 836_000 * 8  # the parameters of one stack


@pytest.mark.parametrize(
    ("name", "precision", "backend"),
    [
        ("digits", "float32", "stacked"),
        ("python-manual", "float64", "stacked"),
        ("python-manual", "float32", "reference"),  # fused attention generates the dropout mask internally
        ("spirals", "bfloat16", "stacked"),
    ],
)
def test_random_model_matches_reference_backend(harness_factory, name, precision, backend):
    benchmark = {"name": name} | ({} if name == "spirals" else {"dropout": 0.3})
    gpu, spec = harness_factory()[0], GRID_SPEC | {"benchmark": benchmark, "precision": precision}
    result = gpu.run_sweep(spec, max_chunks=3)
    assert_same_scores(result, gpu.run_sweep(spec | {"backend": "reference"}), 1e-3)
    assert result.backends[name].name == backend


@pytest.mark.usefixtures("forked_probe")
@pytest.mark.parametrize(
    "name",
    [
        *("activation-checkpointing", "frozen-eval-mode", "no-grad-backbone", "padding-index", "closure-penalty"),
        *("tensor-deque", "stateful-rnn", "loss-with-buffer", "late-hook-registration", "progressive-unfreezing"),
    ],
)
def test_resumed_reference_backend_matches_cpu(harness_factory, name):
    gpu, cpu = harness_factory(ROOT / "tests/plugins/idioms")
    spec = GRID_SPEC | {"benchmark": name, "optimizer": ["nag", "adamw"], "precision": "float32", "select": "best"}
    assert_same_scores(gpu.run_sweep(spec, max_chunks=2), cpu.run_sweep(spec), 1e-3)


def test_tf32_sweep_uses_a_fast_backend(harness_factory):
    gpu = harness_factory()[0]
    result = gpu.run_sweep(
        GRID_SPEC | {"benchmark": "digits", "precision": "auto", "epsilon": [0.03, 0.01], "updates": 400}, max_chunks=3
    )
    assert result.state == "succeeded"
    assert result.backends["digits"].name in ("stacked", "cuda_graphs")
    assert torch.backends.cuda.matmul.allow_tf32
