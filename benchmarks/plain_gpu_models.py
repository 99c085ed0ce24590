"""Baseline training of gpu_models.py in idiomatic PyTorch: the data on the device, autocast and a cosine schedule."""

import functools
import math

import torch

import gpu_models
import plain


@functools.cache
def load_baseline_task(name, device, **options):
    torch.manual_seed(0)
    task = getattr(gpu_models, name)(**options)
    splits = {"train": task.train, "val": task.val}
    splits = {key: (inputs.to(device), targets.to(device)) for key, (inputs, targets) in splits.items()}
    return plain.BaselineTask(task.model, task.loss, splits)


class Run:
    """One run. `job` has `benchmark`, `options`, `precision`, `updates` and `batch_size`."""

    def __init__(self, job, run, device="cpu"):
        self.job, self.run, self.update = job, run, 0
        self.task = load_baseline_task(job["benchmark"], device, **job["options"])
        torch.manual_seed(run["seed"])
        self.model = self.task.model().to(device)
        self.optimizer = getattr(gpu_models, run["optimizer"].replace("-", "_"))(self.model, run["epsilon"])
        self.batch_iterator = self.task.iter_batches(job["batch_size"])
        self.autocast = torch.autocast(device, torch.bfloat16, enabled=job["precision"] == "bfloat16")

    def run_updates(self, update_count):
        self.model.train()
        for _ in range(update_count):
            factor = (1 + math.cos(math.pi * self.update / self.job["updates"])) / 2
            for group in self.optimizer.param_groups:
                group["lr"] = self.run["epsilon"] * factor
            inputs, targets = next(self.batch_iterator)
            self.optimizer.zero_grad()
            with self.autocast:
                loss = self.task.loss(self.model(inputs), targets)
            loss.backward()
            self.optimizer.step()
            self.update += 1

    def evaluate(self, max_samples):
        self.model.eval()
        with self.autocast:
            values = self.task.evaluate(lambda x, y: self.task.compute_metrics(self.model(x), y), max_samples)
        return {name: float(value) for name, value in values.items()}
