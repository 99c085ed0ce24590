"""Baseline training of the examples' models and data in idiomatic PyTorch: in-memory tensors and a fused optimizer."""

import functools
import math
import runpy

import torch
from torch.utils.data import default_collate

import plain


@functools.cache
def _load_function(plugin_path, name):
    return runpy.run_path(plugin_path)[name.replace("-", "_")]


@functools.cache
def _build_task(plugin_path, name, **options):
    torch.manual_seed(0)
    task = _load_function(plugin_path, name)(**options)
    datasets = {"train": task.train, "val": task.val}
    splits = {key: data if isinstance(data, tuple) else default_collate(list(data)) for key, data in datasets.items()}
    return plain.BaselineTask(task.model, task.loss, splits, task.measures)


class Run(plain.Run):
    """One run of an example plug-in, with support for AdamW and a cosine schedule with warmup."""

    def __init__(self, job, run):
        options = {key.partition(".")[2]: value for key, value in run.items() if key.startswith("benchmark.")}
        self.task, self.job, self.run = _build_task(job["example"], run["benchmark"], **options), job, run
        self._initialize_training(run["seed"], run["weight_decay"], "cpu")

    def _build_optimizer(self, groups):
        run = self.run
        if run["optimizer"] == "adamw":
            return torch.optim.AdamW(groups, run["epsilon"], (run["mu_max"], 0.999), fused=True)
        return super()._build_optimizer(groups)

    def _apply_schedules(self):
        run, t = self.run, self.update
        if run["epsilon_schedule"] == "cosine":
            factor = (1 + math.cos(math.pi * t / self.job["updates"])) / 2 * min((t + 1) / run["warmup"], 1)
            for group in self.optimizer.param_groups:
                group["lr"] = run["epsilon"] * factor
