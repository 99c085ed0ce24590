"""Runs tasks with structured batches in process, and repeats them with the plain loop of docs/data.md."""

import random

import numpy as np
import torch

from headway_workers.configs import Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.structured_loader import StructuredLoader
from headway_workers.options import ComponentConfig
from headway_workers.plugins.data_fingerprint import describe_dataset
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.profiling import profile_task
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

CPU = torch.device("cpu")


def seed_generators(purpose, counter, seed):
    value = int(np.random.default_rng([purpose, counter, seed]).integers(2**63))
    torch.manual_seed(value)
    np.random.seed(value % 2**32)
    random.seed(value)


def compute_rows(seed, index, batch_size, sample_count):
    epoch, offset = divmod(index, sample_count // batch_size)
    order = np.random.default_rng([2, epoch, seed]).permutation(sample_count)
    return order[offset * batch_size : (offset + 1) * batch_size].tolist()


def train_plain_loop(build_model, compute_loss, read_batch, seed, learning_rate, update_count):
    """Return the model after plain SGD, in evaluation mode. `read_batch` receives the batch index."""
    seed_generators(1, 0, seed)
    model = build_model()
    for update in range(update_count):
        seed_generators(3, update, seed)
        batch = read_batch(update)
        seed_generators(4, update, seed)
        model.zero_grad()
        compute_loss(model, batch, update).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= learning_rate * parameter.grad
    return model.eval().requires_grad_(False)


def build_workload(dataset, profile, batch_size, **fields):
    rule, evaluation = ComponentConfig("momentum"), Evaluation((100,), (100,), 10)
    return Workload(ComponentConfig("example"), dataset, profile, rule, 100, batch_size, evaluation, **fields)


def build_loader(task, batch_size, **fields):
    dataset, sample_bytes = describe_dataset(task, False)
    workload = build_workload(dataset, ModelProfile(1, 1, 1, sample_bytes), batch_size, **fields)
    return StructuredLoader(task, workload, CPU, torch.float32, should_cast=False)


def build_context(task, batch_size, goals=None, **fields):
    metrics = build_metrics(task, goals or {})
    profile = profile_task(task, metrics, False)
    return TrainingContext(task, metrics, build_workload(profile.dataset, profile.model, batch_size, **fields), CPU)


def build_run(seed, learning_rate):
    return RunHyperparameters(
        seed, MomentumSchedule(0.0), LearningRateSchedule(learning_rate), ComponentConfig("torch")
    )


def train_with_resumption(context, seed, learning_rate, update_count):
    """Return the metrics of a reference run that is resumed from a checkpoint halfway."""
    runs = [build_run(seed, learning_rate)]
    backend = ReferenceBackend(context, runs)
    backend.run_updates(update_count // 2)
    backend.evaluate(use_full_splits=False)
    backend = ReferenceBackend(context, runs, backend.update, backend.state_dict())
    backend.run_updates(update_count - backend.update)
    return backend.evaluate(use_full_splits=True)[0].values
