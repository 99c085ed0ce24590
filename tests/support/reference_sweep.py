"""Trains runs of an in-memory task through a real worker and store, and in a plain loop for comparison."""

from dataclasses import dataclass, field, replace
from functools import partial

import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import Dataset

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core.plugin_optimizer import OPTIMIZER_FACTORIES
from headway_workers.core.task import Task
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.options import ComponentConfig
from headway_workers.runtime.checkpoint_format import CheckpointFile
from headway_workers.runtime.checkpoint_io import CheckpointIO
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import Job, Slice
from headway_workers.runtime.worker import Worker
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule
from support.plain_loop import (
    MODEL_STREAM,
    ORDER_STREAM,
    UPDATE_STREAM,
    make_generator,
    seed_global_generators,
    set_training_mode,
)

FEATURE_COUNT, SAMPLE_COUNT, BATCH_SIZE, UPDATE_COUNT = 4, 48, 8, 8
INPUTS = torch.randn(SAMPLE_COUNT, FEATURE_COUNT, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS.sum(1, keepdim=True).sin()


class CountingDataset(Dataset):
    def __init__(self):
        self.read_count = 0

    def __len__(self):
        return SAMPLE_COUNT

    def __getitem__(self, index):
        self.read_count += 1
        return INPUTS[index], TARGETS[index]


def build_mlp():
    """Dropout and batch normalization expose any extra or differently seeded forward pass."""
    return nn.Sequential(nn.Linear(FEATURE_COUNT, 6), nn.Tanh(), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 1))


def build_task(model=build_mlp, **fields):
    return Task(model=model, loss=nn.functional.mse_loss, train=CountingDataset(), val=(INPUTS, TARGETS), **fields)


def build_run(epsilon, seed=0, optimizer="custom", **fields):
    run = RunHyperparameters(seed, MomentumSchedule(0.9), LearningRateSchedule(epsilon), ComponentConfig("torch"))
    return replace(run, optimizer=optimizer and ComponentConfig(optimizer), **fields)


def call_optimizer_function(function, model, run):
    return function(model, run.rate.epsilon)


def register_optimizer(monkeypatch, function):
    monkeypatch.setitem(OPTIMIZER_FACTORIES, "custom", partial(call_optimizer_function, function))


class TaskWorker(Worker):
    def __init__(self, task, directory):
        super().__init__(torch.device("cpu"), directory, CheckpointIO(CheckpointStore(str(directory))))
        self.task, self.store, self.checkpoint_io = task, self._checkpoint_io.store, self._checkpoint_io

    def _build_task(self, workload, snapshot):
        return self.task, (Metric("val_loss", "val", "loss", "minimize"),)


def build_workload(rule="plugin", points=(3, UPDATE_COUNT), **fields):
    """Return a workload whose data is streamed, so that runs of one seed train in lockstep."""
    return Workload(
        benchmark=ComponentConfig("task"),
        dataset=DatasetInfo("plug-in", SAMPLE_COUNT, 0, val_samples=SAMPLE_COUNT, streaming_reason="a test"),
        profile=ModelProfile(100, 100, 10, 20, user_defined=True, native_dtype="float32"),
        rule=ComponentConfig(rule if rule == "plugin" else OPTIMIZERS[rule].rule.name),
        updates=UPDATE_COUNT,
        batch_size=BATCH_SIZE,
        evaluation=Evaluation(points, points, SAMPLE_COUNT),
        backend="reference",
        **fields,
    )


def train_slice(worker, workload, jobs, start, target):
    """Return the results in the order of `jobs`."""
    results = []
    for _ in worker.train(Slice("slice", workload, tuple(jobs), start, target, 600), results, lambda: False):
        pass
    errors = [result.error for result in results]
    assert errors == [None] * len(jobs), errors
    return sorted(results, key=lambda result: [job.training_id for job in jobs].index(result.training_id))


def train_runs(worker, workload, runs, boundaries=(2, 5)):
    """Train `runs` in slices that end at `boundaries`. Return the results of the last slice."""
    jobs = [Job(index, run) for index, run in enumerate(runs)]
    for start, target in zip((0, *boundaries), (*boundaries, workload.updates), strict=True):
        results = train_slice(worker, workload, jobs, start, target)
        jobs = [replace(job, checkpoint=result.checkpoint) for job, result in zip(jobs, results, strict=True)]
    return results


def export_weights(worker, result, use_ema=False):
    file = CheckpointFile(worker.store.read(result.checkpoint.name))
    return safetensors.torch.load(file.export_row(result.checkpoint.row, {}, use_ema))


@dataclass
class PlainLoop:
    """A loop as a user writes it. `step(optimizers, closure)` applies one update."""

    build_optimizer: object
    build_model: object = build_mlp
    step: object = None
    accumulate: int = 1
    ema: float | None = None
    clip_norm: float | None = None
    rate_factor: object = None
    use_bfloat16: bool = False
    averaged_model: object = field(default=None, init=False)

    def train(self, run):
        seed_global_generators(MODEL_STREAM, 0, run.seed)
        model = self.build_model()
        set_training_mode(model)
        optimizers = self.build_optimizer(model, run.rate.epsilon)
        optimizers = optimizers if isinstance(optimizers, list) else [optimizers]
        schedulers = [
            torch.optim.lr_scheduler.LambdaLR(item, self.rate_factor) for item in optimizers if self.rate_factor
        ]
        if self.ema:
            self.averaged_model = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(self.ema))
        call_mode_method(optimizers, "train")
        for update in range(UPDATE_COUNT):
            (self.step or step_after_backward)(optimizers, partial(self.backpropagate, model, run.seed, update))
            for scheduler in schedulers:
                scheduler.step()
            if self.ema:
                self.averaged_model.update_parameters(model)
        call_mode_method(optimizers, "eval")
        return model

    def backpropagate(self, model, seed, update):
        model.zero_grad()
        seed_global_generators(UPDATE_STREAM, update, seed)
        total_loss = 0
        for index in range(update * self.accumulate, (update + 1) * self.accumulate):
            epoch, batch_index = divmod(index, SAMPLE_COUNT // BATCH_SIZE)
            rows = make_generator(ORDER_STREAM, epoch, seed).permutation(SAMPLE_COUNT).reshape(-1, BATCH_SIZE)
            loss = self.compute_loss(model, rows[batch_index]) / self.accumulate
            loss.backward()
            total_loss += loss.detach()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), self.clip_norm)
        return total_loss

    def compute_loss(self, model, rows):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.use_bfloat16):
            outputs = model(INPUTS[rows])
        return nn.functional.mse_loss(outputs.float(), TARGETS[rows])

    @torch.no_grad()
    def compute_val_loss(self, model):
        return self.compute_loss(model.eval(), list(range(SAMPLE_COUNT))).item()


def step_after_backward(optimizers, closure):
    closure()
    for optimizer in optimizers:
        optimizer.step()


def call_mode_method(optimizers, name):
    for optimizer in optimizers:
        if hasattr(optimizer, name):
            getattr(optimizer, name)()


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual, dict(expected), rtol=0, atol=0)


def assert_runs_equal_loop(worker, workload, runs, loop):
    """Train `runs` together in several slices, and assert that each is bit-identical to `loop`."""
    for run, result in zip(runs, train_runs(worker, workload, runs), strict=True):
        model = loop.train(run)
        assert_equal_weights(export_weights(worker, result), model.state_dict())
        assert result.points[-1].values["val_loss"] == loop.compute_val_loss(model)
