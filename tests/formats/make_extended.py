"""Writes a home with one sweep of each type in the current format, once for each database.

    PYTHONPATH=tests .venv/bin/python tests/formats/make_extended.py NUMBER

Run it once, at the commit that defines the format. The files of a released format never change.
`expected.json` contains each sweep's result, curves and weight digests, and for a canceled sweep the cells of the same
sweep trained without interruption.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from formats.make import write_homes
from support.in_process import InProcessService

INPUT_DIRECTORY = Path("/tmp/headway-format-fixture")  # stored in the database, so it is the same on every machine
# Stored sweeps contain a fingerprint of this source, so it must not change.
PLUGIN_SOURCE = """
import torch
from torch import nn

from headway import Task, benchmark


class BagOfTokens(nn.Module):
    def __init__(self, padding_index):
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, 4, padding_idx=padding_index), nn.Linear(4, 1)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).mean(1))


@benchmark(sources=[], data_version="1", goals={"mae": "minimize"})
def tokens(padded: bool = False) -> Task:
    x = torch.randint(1, 10, (96, 6)) * (torch.arange(6) < torch.randint(1, 7, (96, 1)))
    y = (x == 0).float().sum(1, keepdim=True)
    return Task(
        model=lambda: BagOfTokens(0 if padded else None),
        loss=nn.MSELoss(),
        train=(x[:64], y[:64]),
        val=(x[64:], y[64:]),
        measures={"mae": nn.L1Loss()},
    )
"""
QUADRATIC_SPEC = {"benchmark": {"name": "quadratic", "eigenvalues": [0.1, 1]}, "precision": "float64", "updates": 40}
SHORT_RUN_FIELDS = {"updates": 12, "eval_every": 2, "batch_size": 8, "mu_max": 0.9}
SPECS = {
    "plugin": SHORT_RUN_FIELDS
    | {"benchmark": {"name": "tokens", "padded": [False, True]}, "optimizer": "cm", "epsilon": 0.03, "seeds": 2},
    "adam": SHORT_RUN_FIELDS
    | {"benchmark": {"name": "quadratic", "noise": 0.1}, "optimizer": ["adam", "adamw"], "epsilon": [0.1, 0.01]}
    | {"seeds": 2, "warmup": 3, "epsilon_schedule": "cosine", "clip_norm": 0.5, "diagnostics": {"gradient_lags": 2}},
    "hessian-free": {"benchmark": {"name": "curves", "layers": [2], "cases": 64}, "optimizer": "hf", "updates": 6}
    | {"cg_steps": 5, "chunks": 2, "eval_every": 1, "precision": "float64"},
    "rnn": SHORT_RUN_FIELDS
    | {"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "optimizer": "nag", "epsilon": [1e-3, 1e-4]}
    | {"seeds": 2, "metric": "loss"},
    "resnet": SHORT_RUN_FIELDS
    | {"benchmark": {"name": "cifar10-resnet18", "width": 1}, "optimizer": "shb", "epsilon": 0.01}
    | {"epsilon_schedule": "constant", "precision": "float64"},
    "race": QUADRATIC_SPEC
    | {"optimizer": "sgd", "epsilon": [0.003, 0.01, 0.03, 0.1], "updates": 100, "search": "race"},
    "tpe": QUADRATIC_SPEC
    | {"optimizer": "cm", "mu_max": 0.5, "epsilon": {"from": 0.01, "to": 1, "scale": "log"}}
    | {"search": "tpe", "budget": 9},
    "select-best": QUADRATIC_SPEC | {"optimizer": "cm", "mu_max": 0.95, "epsilon": [0.3, 1], "select": "best"},
}  # fmt: skip
EXTENSION = {"epsilon": [0.2], "seeds": [5]}


def write_inputs(directory):
    """Write the plug-in and a CIFAR-10 sample of random images."""
    (directory / "plugins").mkdir(parents=True)
    (directory / "plugins/tokens.py").write_text(PLUGIN_SOURCE.lstrip())
    (directory / "data/cifar10").mkdir(parents=True)
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(24, 4, 4, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    labels = generator.integers(10, size=24)
    arrays = {"x_train": images[:16], "y_train": labels[:16], "x_test": images[16:], "y_test": labels[16:]}
    np.savez_compressed(directory / "data/cifar10/sample.npz", **arrays)


def create_harness(home, **settings):
    return InProcessService(home, INPUT_DIRECTORY / "data", 1, plugin_dir=INPUT_DIRECTORY / "plugins", **settings)


def compute_weight_digests(content):
    """Return a digest of each tensor in the safetensors file `content`, by name."""
    arrays = safetensors.numpy.load(content)
    return {name: hashlib.sha256(arrays[name].tobytes()).hexdigest()[:16] for name in sorted(arrays)}


def describe_sweep(harness, sweep_id):
    """Return the sweep's entry in `expected.json`."""
    result = harness.service.get_result(sweep_id)
    runs = [run for cell in result.cells for run in (*cell.runs, *cell.fresh_runs)]
    weights = {run.id: harness.service.export_weights(sweep_id, run.id) for run in runs if run.state == "finished"}
    return {
        "result": result.model_dump(mode="json"),
        "curves": {run.id: harness.service.get_run(sweep_id, run.id).model_dump(mode="json")["curve"] for run in runs},
        "weights": {run_id: compute_weight_digests(content) for run_id, content in weights.items()},
    }


def submit_and_cancel(harness, spec):
    """Cancel after one complete slice, if the search has rounds, and one partial slice."""
    sweep_id = harness.submit(spec)
    if "search" in spec:
        harness.train(harness.take_assignment())
    harness.train(harness.take_assignment(), max_chunks=2)
    harness.service.cancel_sweep(sweep_id)
    return sweep_id


def fill_extended_home(home, uninterrupted_cells, **settings):
    harness, expected = create_harness(home, **settings), {}
    for name, spec in SPECS.items():
        expected[name] = describe_sweep(harness, harness.run_sweep(spec).id)
        canceled_id = submit_and_cancel(harness, spec | {"cache": False})
        expected[f"{name}-cancelled"] = describe_sweep(harness, canceled_id) | {
            "uninterrupted": uninterrupted_cells[name]
        }
    extended_id = harness.run_sweep(
        QUADRATIC_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": [0.05, 0.1], "seeds": 2}
    ).id
    for extension in (EXTENSION, {"seeds": [8, 9], "cells": "best"}):
        harness.service.extend_sweep(extended_id, json.dumps(extension).encode())
        harness.train_all_slices()
    expected["extended"] = describe_sweep(harness, extended_id)
    (home / "expected.json").write_text(json.dumps(expected, separators=(",", ":")))
    harness.service.database.engine.dispose()


def train_uninterrupted_sweeps():
    with tempfile.TemporaryDirectory() as home:
        harness = create_harness(Path(home))
        return {name: harness.run_sweep(spec).model_dump(mode="json")["cells"] for name, spec in SPECS.items()}


if __name__ == "__main__":
    output_directory = Path(__file__).parent.absolute() / sys.argv[1] / "extended"
    output_directory.mkdir(parents=True)
    shutil.rmtree(INPUT_DIRECTORY, ignore_errors=True)
    write_inputs(INPUT_DIRECTORY)
    shutil.copytree(INPUT_DIRECTORY / "data", output_directory / "data")
    os.chdir(INPUT_DIRECTORY)
    write_homes(output_directory, partial(fill_extended_home, uninterrupted_cells=train_uninterrupted_sweeps()))
