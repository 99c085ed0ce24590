"""The regression idioms on CPU graphs: each matches the plain loop, whether it is captured or refused."""

from dataclasses import replace
from pathlib import Path

import pytest

from headway_workers.configs import DatasetInfo
from headway_workers.core.backends.graphs.backend import CudaGraphsBackend
from plugins.idioms.harness import find_weight_differences
from support.cpu_graphs import install_cpu_graphs
from support.plain_loop import RunConfig, count_rows, load_task, train_plain_loop
from support.reference_sweep import TaskWorker, build_run, build_workload

CASES_PATH = Path(__file__).parent / "idioms" / "regression_cases.py"
EXPECTED_REJECTIONS = {
    "activation_checkpointing": None,
    "control": None,
    "frozen_eval_mode": None,
    "gradient_hook": None,
    "ignored_first_batch": None,
    "nan_measure": None,
    "no_grad_backbone": None,
    "padding_index": None,
    "rare_class_auc": None,
    "step_counter": "model.step_count changes during training",
    "time_major_output": None,
}
UPDATE_COUNTS, BATCH_SIZES = {"step_counter": 60}, {"ignored_first_batch": 200}


def train_on_graphs(path, name):
    """Train two seeds with AdamW. Return the backend, and how its weights differ from the plain loop's."""
    task, updates, batch_size = load_task(path, name, {}), UPDATE_COUNTS.get(name, 12), BATCH_SIZES.get(name, 16)
    dataset = DatasetInfo("plug-in", count_rows(task.train), 0, val_samples=count_rows(task.val))
    workload = replace(build_workload("adamw"), dataset=dataset, updates=updates, batch_size=batch_size)
    constants = {"beta2": 0.999, "adam_eps": 1e-3}
    runs = [build_run(0.01, seed, None, weight_decay=0.2, constants=constants) for seed in (0, 1)]
    backend = CudaGraphsBackend(TaskWorker(task, "/nonexistent").get_context(workload), runs)
    backend.run_updates(updates)
    weights, differences = backend.get_weights(), []
    for run in runs:
        config = RunConfig("adamw", 0.01, 0.9, 0.2, run.seed, updates, batch_size, None, 1e-3)
        expected = train_plain_loop(load_task(path, name, {}), config).weights
        differences += find_weight_differences({key: t[run.seed] for key, t in weights.items()}, expected, 1e-4)
    return backend, differences


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected_rejection"), EXPECTED_REJECTIONS.items())
def test_idiom_matches_plain_loop(monkeypatch, name, expected_rejection):
    install_cpu_graphs(monkeypatch)
    backend, differences = train_on_graphs(CASES_PATH, name)
    assert (differences, backend.rejection) == ([], expected_rejection)
    assert bool(backend.replayed_scopes) == (expected_rejection is None)
