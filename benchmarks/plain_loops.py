"""Plain PyTorch loops for the plug-ins in examples/: the baseline of any_model.py, and the oracle of their tests.

A plug-in file is executed with a stub in place of `headway`, so no training code is shared with Headway. The random
draws are those of docs/exports.md. Data without augmentation is collated once and cached between runs.
"""

import inspect
import math
import random
import runpy
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

MODEL_STREAM, ORDER_STREAM, BATCH_STREAM, UPDATE_STREAM, SUBSET_STREAM, BUILD_STREAM = 1, 2, 3, 4, 6, 8


class PlainTask(SimpleNamespace):
    """Stores the arguments of `headway.Task`."""

    def __init__(self, model, loss=None, train=None, val=None, measures=None, compute_loss=None):
        super().__init__(model=model, loss=loss, train=train, val=val, measures=measures, compute_loss=compute_loss)

    @classmethod
    def from_lightning(cls, make_module, train, val):
        return cls(make_module, train=train, val=val, compute_loss=_call_lightning_step)

    def compute_metrics(self, model, batch):
        if self.compute_loss:
            return {"loss": self.compute_loss(model, batch)}
        outputs, measures = model(batch[0]), {} if model.training else self.measures or {}
        return {name: measure(outputs, batch[1]) for name, measure in ({"loss": self.loss} | measures).items()}


def _call_lightning_step(module, batch):
    logged_values = {}
    module.log = logged_values.__setitem__
    if module.training:
        return module.training_step(batch, 0)
    module.validation_step(batch, 0)
    return logged_values["val_loss"]


def _return_function(function=None, **_):
    return function or _return_function


@cache
def _load_plugin(path):
    """Return the global variables of the plug-in file `path`."""
    original_module = sys.modules.get("headway")
    sys.modules["headway"] = SimpleNamespace(Task=PlainTask, benchmark=_return_function, optimizer=_return_function)
    try:
        return runpy.run_path(path)
    finally:
        del sys.modules["headway"]
        if original_module:
            sys.modules["headway"] = original_module


def _call_plugin_function(paths, name, **arguments):
    """Call the plug-in `name` with those of `arguments` that it takes."""
    identifier = name.replace("-", "_")
    (function,) = (variables[identifier] for variables in map(_load_plugin, paths) if identifier in variables)
    return function(**{key: arguments[key] for key in inspect.signature(function).parameters if key in arguments})


@cache
def _compute_seed(stream, counter, seed):
    return int(np.random.default_rng([stream, counter, seed]).integers(2**63))


def _seed_torch(stream, counter, seed):
    torch.default_generator.manual_seed(_compute_seed(stream, counter, seed))


@cache
def _load_task(paths, name, data_dir, **options):
    _seed_torch(BUILD_STREAM, 1, 0)
    if name != "char-gpt":
        return _call_plugin_function(paths, name, data_dir=Path(data_dir), **options)
    # The baseline gets Headway's own module, which is faster than one built from `nn.Linear`.
    from headway_workers.options import ComponentConfig
    from headway_workers.tasks.char_gpt import build_char_gpt_task

    task = build_char_gpt_task(ComponentConfig(name, options), None, Path(data_dir))
    return PlainTask(task.model, task.loss, task.train, task.val, task.measures)


class SplitReader:
    """Reads batches of a tuple of tensors or of a `DataLoader`, in this process, since every core runs a trial."""

    def __init__(self, split, is_train, default_batch_size):
        self.batch_size, self.is_augmented, self.tensors = default_batch_size, False, split
        if isinstance(split, DataLoader):
            self.batch_size, self.dataset, self.collate = split.batch_size, split.dataset, split.collate_fn
            self.is_augmented = is_train and hasattr(self.dataset, "transform")
            is_cacheable = self.collate is default_collate and not self.is_augmented
            self.tensors = default_collate(list(self.dataset)) if is_cacheable else None
        self.sample_count = len(self.tensors[0] if self.tensors else self.dataset)
        self.get_permutation, self.get_batches = cache(self._draw_permutation), cache(self._read_subset)

    def read_batch(self, rows):
        if self.tensors:
            return [tensor.index_select(0, rows) for tensor in self.tensors]
        return self.collate([self.dataset[row] for row in rows.tolist()])

    def _draw_permutation(self, stream, counter, seed):
        return torch.from_numpy(np.random.default_rng([stream, counter, seed]).permutation(self.sample_count))

    def _read_subset(self, max_samples):
        """Return (sample count, batch) pairs for the evaluation subset, or for all samples if `max_samples` is None."""
        rows = self.get_permutation(SUBSET_STREAM, 0, 0)[:max_samples].sort().values
        return [(len(batch_rows), self.read_batch(batch_rows)) for batch_rows in rows.split(self.batch_size)]


_readers_by_task_id = {}


def _get_options(values, prefix):
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


class Run:
    """One run. `job` has `plugins`, `data_dir`, `updates` and `batch_size`; `run` has a cell's values and `seed`."""

    def __init__(self, job, run):
        self.job, self.run, self.update, paths = job, run, 0, tuple(job["plugins"])
        self.task = task = _load_task(paths, run["benchmark"], job["data_dir"], **_get_options(run, "benchmark."))
        if id(task) not in _readers_by_task_id:
            splits = {"val": task.val} if hasattr(task.train, "draw") else {"train": task.train, "val": task.val}
            _readers_by_task_id[id(task)] = {
                name: SplitReader(data, name == "train", 2 * job["batch_size"]) for name, data in splits.items()
            }
        self.readers = _readers_by_task_id[id(task)]
        _seed_torch(MODEL_STREAM, 0, run["seed"])
        self.model = task.model()
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = self._build_optimizer(paths)

    def _build_optimizer(self, paths):
        run, momentum, weight_decay = self.run, self.run.get("mu_max"), self.run.get("weight_decay", 0)
        if run["optimizer"] != "adamw":
            arguments = run | {"lr": run["epsilon"], "momentum": momentum, "model": self.model}
            return _call_plugin_function(paths, run["optimizer"], **arguments)
        groups = [
            {
                "params": [parameter for parameter in self.parameters if parameter.ndim > 1],
                "weight_decay": weight_decay,
            },
            {"params": [parameter for parameter in self.parameters if parameter.ndim <= 1], "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, run["epsilon"], (momentum, 0.999), fused=True)

    def _compute_learning_rate(self):
        run, t, update_count = self.run, self.update, self.job["updates"]
        factor = min((t + 1) / run["warmup"], 1) if run["warmup"] else 1
        match run["epsilon_schedule"]:
            case "cosine":
                factor *= (1 + math.cos(math.pi * t / update_count)) / 2
            case "wsd":
                factor *= min((update_count - t) / (run["epsilon_schedule.decay"] * update_count), 1)
        return run["epsilon"] * factor

    def _read_batch(self):
        seed, batch_size, reader = self.run["seed"], self.job["batch_size"], self.readers.get("train")
        if not reader:
            (windows,) = self.task.train.draw(np.random.default_rng([BATCH_STREAM, self.update, seed]), batch_size)
            return self.task.train.batch(torch.from_numpy(windows))
        if reader.is_augmented:
            _seed_torch(BATCH_STREAM, self.update, seed)
            random.seed(_compute_seed(BATCH_STREAM, self.update, seed))
        epoch, index = divmod(self.update, reader.sample_count // batch_size)
        return reader.read_batch(reader.get_permutation(ORDER_STREAM, epoch, seed).split(batch_size)[index])

    def _set_training_mode(self, is_training):
        self.model.train(is_training)
        if hasattr(self.optimizer, "eval"):
            (self.optimizer.train if is_training else self.optimizer.eval)()

    def _compute_gradients(self):
        self.optimizer.zero_grad()
        loss = self.task.compute_metrics(self.model, self.batch)["loss"]
        loss.backward()
        if self.run["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.run["clip_norm"], foreach=True)
        return loss

    def run_updates(self, update_count):
        self._set_training_mode(True)
        for _ in range(update_count):
            self.batch, learning_rate = self._read_batch(), self._compute_learning_rate()
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate
            _seed_torch(UPDATE_STREAM, self.update, self.run["seed"])
            self.optimizer.step(self._compute_gradients)
            self.update += 1

    @torch.no_grad()
    def evaluate(self, max_samples, split_names=None):
        """Return the mean of each metric over each split, with every batch weighted by its sample count."""
        self._set_training_mode(False)
        values = {}
        for split in split_names or self.readers:
            batches = self.readers[split].get_batches(max_samples)
            total_count = sum(sample_count for sample_count, _ in batches)
            for sample_count, batch in batches:
                for name, value in self.task.compute_metrics(self.model, batch).items():
                    key = f"{split}_{name}"
                    values[key] = values.get(key, 0) + float(value) * sample_count / total_count
        return values
