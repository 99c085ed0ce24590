"""Any change to a plug-in's data changes its digest, and a worker tolerates only rounding error."""

import functools
import os
import time

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import Dataset, Subset, TensorDataset

from headway import Task
from headway.errors import Conflict
from headway_workers.plugins.data_fingerprint import describe_dataset, has_same_data

INPUTS = torch.randn(5000, 4, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > 0).long()
UNSAMPLED_ROW = 4321


def build_task(train):
    return Task(lambda: nn.Linear(4, 2), nn.CrossEntropyLoss(), train)


def compute_digest(train, stream=True):
    return describe_dataset(build_task(train), stream)[0].digest


def flip_one_label(labels):
    labels = labels.clone()
    labels[UNSAMPLED_ROW] ^= 1
    return labels


class FunctionDataset(Dataset):
    def __init__(self, get_item, **attributes):
        vars(self).update(attributes, get_item=get_item, classes={"cat", "dog"})

    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, row):
        return self.get_item(self, row)


@pytest.mark.parametrize(
    "build_split",
    [
        lambda y: (INPUTS, y),
        lambda y: (INPUTS.numpy(), y.numpy()),
        lambda y: Subset(TensorDataset(INPUTS, y), list(range(len(INPUTS)))),
        lambda y: list(zip(INPUTS, y.tolist(), strict=True)),
        lambda y: FunctionDataset(lambda _, row: (INPUTS[row], y[row])),
        lambda y: FunctionDataset(
            lambda self, row: (INPUTS[row], self.frame.y[row]), frame=pd.DataFrame({"y": y.numpy()})
        ),
    ],
    ids=["tensors", "arrays", "subset", "list", "closure", "data frame"],
)
@pytest.mark.parametrize("stream", [False, True])
def test_one_changed_label_changes_the_digest(build_split, stream):
    digests = [
        compute_digest(build_split(labels), stream) for labels in (LABELS, LABELS.clone(), flip_one_label(LABELS))
    ]
    assert digests[0] == digests[1] != digests[2]


def test_resident_dataset_digest_depends_only_on_items():
    def build_dataset(labels):
        load_labels = functools.cache(lambda: labels)
        return FunctionDataset(lambda _, row: (INPUTS[row], load_labels()[row]), created_at=time.time_ns())

    digests = [compute_digest(build_dataset(labels), False) for labels in (LABELS, LABELS, flip_one_label(LABELS))]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("reference_type", ["listed", "computed", "memmap", "directory"])
def test_streamed_dataset_digest_includes_file_mtime(tmp_path, reference_type):
    paths = [tmp_path / f"{index}.npy" for index in range(2)]
    for path in paths:
        np.save(path, INPUTS.numpy())
    datasets = {
        "listed": lambda: FunctionDataset(lambda _, row: (INPUTS[row], LABELS[row]), files=list(map(str, paths))),
        "computed": lambda: FunctionDataset(
            lambda _, row: (np.load(tmp_path / f"{int(row == UNSAMPLED_ROW)}.npy")[row], LABELS[row])
        ),
        "directory": lambda: FunctionDataset(lambda _, row: (INPUTS[row], LABELS[row]), root=str(tmp_path)),
        "memmap": lambda: FunctionDataset(
            lambda self, row: (np.array(self.x[row]), LABELS[row]), x=np.load(paths[1], "r")
        ),
    }
    original_digest = compute_digest(datasets[reference_type]())
    assert compute_digest(datasets[reference_type]()) == original_digest
    os.utime(paths[1], (1, 1))
    assert compute_digest(datasets[reference_type]()) != original_digest


def test_checksum_tolerates_only_rounding_error():
    expected, _ = describe_dataset(build_task((INPUTS, LABELS)), False)
    assert has_same_data(build_task((INPUTS * (1 + 1e-7), LABELS)), expected)
    for modified_data in (
        (INPUTS.flip(0), LABELS.flip(0)),
        (INPUTS, flip_one_label(LABELS)),
        (INPUTS * 1.001, LABELS),
        (INPUTS[1:], LABELS[1:]),
    ):
        assert not has_same_data(build_task(modified_data), expected)


@pytest.mark.usefixtures("forked_probe")
def test_changed_labels_prevent_extension_and_reuse(harness, file_writer):
    plugin = file_writer(
        "labels.py",
        """
        from pathlib import Path
        import torch
        from headway import Task, benchmark

        @benchmark(sources=[], data_version="1")
        def labels() -> Task:
            data = torch.load(Path(__file__).with_name("data.pt"))
            return Task(lambda: torch.nn.Linear(4, 2), torch.nn.CrossEntropyLoss(), data)
        """,
    )
    spec = {"benchmark": "labels", "optimizer": "sgd", "epsilon": 0.1, "updates": 4}
    torch.save((INPUTS, LABELS), plugin.with_name("data.pt"))
    first_result = harness.run_sweep(spec)
    assert (first_result.updates_trained, harness.run_sweep(spec).updates_trained) == (4, 0)
    torch.save((INPUTS, flip_one_label(LABELS)), plugin.with_name("data.pt"))
    with pytest.raises(Conflict, match="data of labels has changed"):
        harness.service.extend_sweep(first_result.id, b"epsilon: [0.3]")
    assert harness.run_sweep(spec).updates_trained == 4
