"""A submitted sweep collates each batch once for all runs of a seed."""

from collections import Counter

import pytest

from support.in_process import InProcessService

PLUGIN = """
import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate

from headway import Task, benchmark, optimizer


def collate_items(items):
    with open({log_path!r}, "a") as file:
        print([float(inputs) for inputs, _ in items], file=file)
    return default_collate(items)


@benchmark
def logged_loader() -> Task:
    items = [(torch.tensor([index / 100]), torch.ones(1)) for index in range(100)]
    train, val = (DataLoader(split, 4, collate_fn=collate_items) for split in (items[:80], items[80:]))
    return Task(lambda: nn.Linear(1, 1), nn.functional.mse_loss, train, val=val)


@optimizer
def plain_sgd(model, lr):
    return torch.optim.SGD(model.parameters(), lr)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("forked_probe")
def test_collation_count_is_independent_of_the_run_count(tmp_path):
    log_path, plugin_directory = tmp_path / "batches.log", tmp_path / "plugins"
    plugin_directory.mkdir()
    (plugin_directory / "logged.py").write_text(PLUGIN.format(log_path=str(log_path)))
    batch_counts = []
    for rates in ([0.1], [0.01, 0.02, 0.03, 0.04]):
        harness = InProcessService(tmp_path / str(len(rates)), tmp_path, worker_count=1, plugin_dir=plugin_directory)
        spec = {"benchmark": "logged_loader", "optimizer": "plain_sgd", "epsilon": rates, "seeds": 1, "updates": 12}
        sweep_id = harness.submit(spec | {"eval_every": 4})
        log_path.unlink()
        harness.train_all_slices()
        assert harness.service.get_result(sweep_id).state == "succeeded"
        batch_counts.append(Counter(log_path.read_text().splitlines()))
    assert batch_counts[0].total() >= 12
    assert batch_counts[1] == batch_counts[0]
