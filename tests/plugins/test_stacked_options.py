"""A plug-in that combines the training options is stacked, and the built-in rules keep their defaults on a plug-in."""

from dataclasses import replace

import pytest

from headway_spaces.planning.grid import build_subgrids
from headway_spaces.spec.fields import parse_axes
from headway_spaces.spec.registry import Registry
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core.backends.reference import ReferenceBackend
from support.in_process import InProcessService, get_scores

pytestmark = pytest.mark.usefixtures("forked_probe")

PLUGIN_SOURCE = """
import torch
from torch import nn
from headway import Task, benchmark, schedule

@schedule
def inverse_root(update, update_count, offset: int = 2):
    return (1 + update / offset) ** -0.5

@benchmark(defaults={"optimizer": "nag", "epsilon": 0.5, "mu_max": 0.3, "batch_size": 4})
def regression() -> Task:
    x = torch.randn(48, 5)
    return Task(
        model=lambda: nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1)),
        compute_loss=lambda model, batch: (model(batch["x"]) - batch["y"]).square().mean(),
        parameter_groups=lambda model: [
            {"params": model[0].parameters(), "weight_decay_scale": 2},
            {"params": model[2].parameters(), "lr_scale": 5},
        ],
        train={"x": x[:32], "y": x[:32, :1].sin()},
        val={"x": x[32:], "y": x[32:, :1].sin()},
    )
"""
SPEC = {"benchmark": "regression", "optimizer": ["muon", "lion"], "epsilon_schedule": "inverse_root", "seeds": 2}
SPEC |= {"accumulate": 2, "ema": 0.8, "weight_decay": 0.1, "updates": 10, "eval_every": 5, "metric": "ema_val_loss"}
DEFAULTS = {("muon", 0.02, 0.95), ("lion", 1e-4, 0.9)}


@pytest.mark.slow
def test_sweep_with_all_options_is_stacked_and_matches_the_reference_backend(tmp_path, file_writer, monkeypatch):
    plugin = file_writer("regression.py", PLUGIN_SOURCE)
    harness = InProcessService(tmp_path / "home", tmp_path, worker_count=1, plugin_dir=plugin.parent)
    spec = SPEC | {"precision": "float64", "cache": False}
    expected = get_scores(harness.run_sweep(spec | {"backend": "reference"}))
    sweep_id = harness.submit(spec)
    monkeypatch.delattr(ReferenceBackend, "run_updates")
    harness.train_all_slices(max_chunks=1)
    result = harness.service.get_result(sweep_id)
    assert result.backends["regression"].name == "stacked"
    assert {(cell.configuration["optimizer"], cell.epsilon, cell.mu_max) for cell in result.cells} == DEFAULTS
    assert len(expected) == 4
    assert get_scores(result) == pytest.approx(expected, rel=1e-9)


def test_defaults_apply_to_a_benchmark_whose_optimizer_defaults_omit_the_rules():
    """A manifest that was stored before a rule existed has no entry for it."""
    benchmark = replace(BENCHMARKS["quadratic"], optimizer_defaults={"nag": {"epsilon": 0.5}})
    raw_axes = {"benchmark": "quadratic", "optimizer": ["muon", "lion"]}
    subgrids = build_subgrids(parse_axes("", raw_axes, Registry(benchmarks={"quadratic": benchmark})))
    assert {(grid.optimizer, *grid.axes["epsilon"], *grid.axes["mu_max"]) for grid in subgrids} == DEFAULTS
