"""Times an update of the reference backend against a plain PyTorch loop on the same model, data and device.

    python benchmarks/reference_backend.py

prints a line of JSON for each model and optimizer. The loops alternate; each time is a median over windows.
The plain loop uses `torch.optim` with its defaults, and neither seeds nor evaluates.
"""

import itertools
import json
import runpy
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.process_setup import prepare_process
from headway_workers.core.task import Task
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.options import ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

REPOSITORY_ROOT = Path(__file__).absolute().parents[1]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LEARNING_RATE, MOMENTUM, UPDATE_COUNT = 1e-3, 0.9, 10**9
SEEDS = itertools.count()
WINDOW_S, WINDOW_COUNT = 0.1, 15
TORCH_OPTIMIZERS = {
    "cm": partial(torch.optim.SGD, lr=LEARNING_RATE, momentum=MOMENTUM),
    "nag": partial(torch.optim.SGD, lr=LEARNING_RATE, momentum=MOMENTUM, nesterov=True),
    "adam": partial(torch.optim.Adam, lr=LEARNING_RATE),
}


def load_example(file_name, function_name):
    return runpy.run_path(str(REPOSITORY_ROOT / "examples" / file_name))[function_name]()


def build_wide_task():
    def build_model():
        return nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))

    return Task(build_model, nn.CrossEntropyLoss(), (torch.randn(2048, 784), torch.randint(10, (2048,))))


def build_linear_task():
    return Task(lambda: nn.Linear(16, 1), nn.MSELoss(), (torch.randn(2048, 16), torch.randn(2048, 1)))


# Task factory and batch size, by name.
TASKS = {
    "linear": (build_linear_task, 64),
    "mlp": (partial(load_example, "mlp.py", "spirals"), 64),
    "convnet": (partial(load_example, "convnet.py", "digits"), 32),
    "transformer": (partial(load_example, "transformer.py", "python_manual"), 16),
    "wide-mlp": (build_wide_task, 64),
}


def build_reference_runner(task, batch_size, optimizer_name):
    optimizer = OPTIMIZERS[optimizer_name]
    settings = optimizer.build_settings(MomentumSchedule(MOMENTUM), optimizer.build_config().options)
    workload = Workload(
        ComponentConfig("plug-in"),
        DatasetInfo("plug-in", len(task.get_splits()["train"]), 0),
        ModelProfile(1, 1, 1, 1, user_defined=True, native_dtype="float32"),
        optimizer.build_rule_config(settings),
        UPDATE_COUNT,
        batch_size,
        Evaluation((UPDATE_COUNT,), (UPDATE_COUNT,), 100),
    )
    context = TrainingContext(task, (Metric("loss", "train"),), workload, DEVICE)
    context.activate()
    seed = next(SEEDS)  # runs with the same seed would share the cached seeds of their updates
    run = RunHyperparameters(
        seed,
        settings.momentum,
        LearningRateSchedule(LEARNING_RATE),
        ComponentConfig("torch"),
        constants=settings.constants,
    )
    return ReferenceBackend(context, [run]).run_updates


def build_plain_runner(task, batch_size, optimizer_name):
    inputs, targets = (tensor.to(DEVICE) for tensor in task.get_splits()["train"].read().tensors)
    model = task.model().to(DEVICE)
    optimizer, batch_count = TORCH_OPTIMIZERS[optimizer_name](model.parameters()), len(inputs) // batch_size
    permutations = (torch.randperm(len(inputs), device=DEVICE) for _ in itertools.count())
    batches = (rows for permutation in permutations for rows in permutation.split(batch_size)[:batch_count])

    def run_updates(update_count):
        for rows in itertools.islice(batches, update_count):
            optimizer.zero_grad()
            task.loss(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()

    return run_updates


def time_update(run_updates, update_count):
    start_time = time.perf_counter()
    run_updates(update_count)
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start_time) / update_count


def compare_update_times(task, batch_size, optimizer_name):
    runners = [build(task, batch_size, optimizer_name) for build in (build_reference_runner, build_plain_runner)]
    for runner in runners:
        runner(5)
    update_count = max(int(WINDOW_S / time_update(runners[1], 5)), 2)
    windows = [[time_update(runner, update_count) for runner in runners] for _ in range(WINDOW_COUNT)]
    reference_s, plain_s = map(statistics.median, zip(*windows, strict=True))
    return {
        "reference_us": round(1e6 * reference_s),
        "plain_us": round(1e6 * plain_s),
        "ratio": round(reference_s / plain_s, 2),
    }


if __name__ == "__main__":
    prepare_process(threads=1)
    for name in sys.argv[1:] or TASKS:
        build_task, batch_size = TASKS[name]
        for optimizer_name in TORCH_OPTIMIZERS:
            times = compare_update_times(build_task(), batch_size, optimizer_name)
            print(json.dumps({"device": DEVICE.type, "model": name, "optimizer": optimizer_name} | times), flush=True)
