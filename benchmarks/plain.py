"""Baseline implementations of the benchmarks in idiomatic PyTorch: plain modules, with the data on the device.

Only the datasets and the ResNets' `nn.Module` are shared with Headway.
"""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from headway_workers.datasets import cifar10, curves, faces, mnist
from headway_workers.tasks.resnets import build_resnet


@dataclass
class BaselineTask:
    """A benchmark's model factory, loss function, data and additional metrics."""

    model: Callable
    loss: Callable
    splits: dict  # (inputs, targets) by split name
    metrics: dict = field(default_factory=dict)
    generate_batch: Callable | None = None  # for benchmarks without a training set
    augment: Callable = lambda inputs: inputs
    chunk_size: int = 500  # samples per evaluation call

    def iter_batches(self, batch_size):
        """Yield (inputs, targets) indefinitely, reshuffling each epoch and dropping the last partial batch."""
        while self.generate_batch:
            yield self.generate_batch(batch_size)
        inputs, targets = self.splits["train"]
        while True:
            permutation = torch.randperm(len(inputs), device=inputs.device)
            for indices in permutation[: len(inputs) // batch_size * batch_size].view(-1, batch_size):
                x = inputs.index_select(0, indices)
                yield self.augment(x), x if targets is inputs else targets.index_select(0, indices)

    @torch.no_grad()
    def evaluate(self, evaluate_chunk, max_samples):
        """Average `evaluate_chunk(inputs, targets)`, a dict of metrics, over the first `max_samples` of each split."""
        values = {}
        for split, (inputs, targets) in self.splits.items():
            inputs, targets = inputs[:max_samples], targets[:max_samples]
            chunks = zip(inputs.split(self.chunk_size), targets.split(self.chunk_size), strict=True)
            results = [(len(x) / len(inputs), evaluate_chunk(x, y)) for x, y in chunks]
            for name in results[0][1]:
                values[f"{split}_{name}"] = sum(weight * metrics[name] for weight, metrics in results)
        return values

    def compute_metrics(self, outputs, targets):
        return {name: metric(outputs, targets) for name, metric in ({"loss": self.loss} | self.metrics).items()}


def _build_mlp(widths, activation, linear_depths=(), has_sparse_init=False):
    """Return an MLP with no activation after the last layer or at `linear_depths`."""
    layers = []
    for depth, (fan_in, fan_out) in enumerate(pairwise(widths), 1):
        layer = nn.Linear(fan_in, fan_out)
        if has_sparse_init:
            with torch.no_grad():
                indices = torch.rand(fan_out, fan_in).topk(min(15, fan_in)).indices
                layer.weight.zero_().scatter_(1, indices, torch.randn(indices.shape))
                layer.bias.zero_()
        layers += [layer] if depth in (*linear_depths, len(widths) - 1) else [layer, activation()]
    return nn.Sequential(*layers)


def _compute_accuracy(outputs, targets):
    return (outputs.argmax(1) == targets).float().mean()


def _compute_squared_error(outputs, targets):
    return functional.mse_loss(outputs, targets, reduction="sum") / len(outputs)


def _compute_binary_cross_entropy(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(outputs)


def _build_autoencoder_task(dataset, encoder_widths, max_samples, data_dir, device):
    arrays = dataset.read_images(dataset.describe_dataset(data_dir), data_dir)
    train, test = (torch.from_numpy(array).to(device) for array in arrays)
    train = train[:max_samples]
    if dataset is mnist:
        train, test = train / 255, test / 255
    widths, splits = encoder_widths + encoder_widths[-2::-1], {"train": (train, train), "test": (test, test)}
    model = functools.partial(_build_mlp, widths, nn.Sigmoid, [len(encoder_widths) - 1], has_sparse_init=True)
    if dataset is faces:
        return BaselineTask(model, _compute_squared_error, splits)
    metrics = {"error": lambda outputs, targets: _compute_squared_error(outputs.sigmoid(), targets)}
    return BaselineTask(model, _compute_binary_cross_entropy, splits, metrics)


def _build_labeled_splits(arrays, device, preprocess, max_samples=None):
    x, y, test_x, test_y = (torch.from_numpy(array).to(device) for array in arrays)
    return {"train": (preprocess(x[:max_samples]), y[:max_samples].long()), "test": (preprocess(test_x), test_y.long())}


def _build_classifier_task(hidden_widths, max_samples, data_dir, device):
    splits = _build_labeled_splits(mnist.read_arrays(data_dir), device, lambda x: x / 255, max_samples)
    model = (lambda: _build_mlp([784, *hidden_widths, 10], nn.ReLU)) if hidden_widths else lambda: nn.Linear(784, 10)
    return BaselineTask(model, functional.cross_entropy, splits, {"accuracy": _compute_accuracy})


def _build_resnet_task(depth, max_samples, data_dir, device):
    def build_model():
        return build_resnet((2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3), 64).to(memory_format=torch.channels_last)

    def crop_and_flip(x):
        batch_size, offsets = len(x), torch.arange(32, device=device)
        rows, columns = torch.randint(9, (2, batch_size, 1), device=device) + offsets
        columns = torch.where(torch.rand(batch_size, 1, device=device) < 0.5, columns.flip(1), columns)
        padded = functional.pad(x, [4] * 4).permute(0, 2, 3, 1)
        samples = torch.arange(batch_size, device=device)[:, None, None]
        return padded[samples, rows[..., None], columns[:, None]].permute(0, 3, 1, 2)

    arrays = cifar10.read_arrays(cifar10.describe_dataset(data_dir), data_dir)
    splits = _build_labeled_splits(arrays, device, lambda x: ((x - 120.0) / 64).permute(0, 3, 1, 2), max_samples)
    metrics = {"accuracy": _compute_accuracy}
    return BaselineTask(build_model, functional.cross_entropy, splits, metrics, augment=crop_and_flip, chunk_size=32)


class RecurrentModel(nn.Module):
    """An RNN with outputs from `first_step` on. `vmap` cannot batch `nn.RNN`, so the ensemble uses a Python loop."""

    use_python_loop = False

    def __init__(self, input_size, output_size, first_step):
        super().__init__()
        self.rnn, self.head = nn.RNN(input_size, 100, batch_first=True), nn.Linear(100, output_size)
        self.first_step = first_step
        with torch.no_grad():
            self.rnn.weight_hh_l0.normal_(0, 0.1)

    def forward(self, x):
        if not self.use_python_loop:
            return self.head(self.rnn(x)[0][:, self.first_step :])
        rnn, states = self.rnn, []
        for projection in functional.linear(x, rnn.weight_ih_l0, rnn.bias_ih_l0 + rnn.bias_hh_l0).unbind(1):
            preactivation = projection + functional.linear(states[-1], rnn.weight_hh_l0) if states else projection
            states.append(torch.tanh(preactivation))
        return self.head(torch.stack(states[self.first_step :], 1))


def _build_arithmetic_task(operation, device):
    def generate_batch(batch_size):
        values = torch.rand(batch_size, 88, device=device)
        ranges = (0, 8), (8, 40)
        indices = torch.cat([torch.randint(low, high, (batch_size, 1), device=device) for low, high in ranges], 1)
        marker = torch.zeros_like(values).scatter_(1, indices, 1.0)
        output_steps = torch.randint(8, (batch_size,), device=device)
        targets = torch.stack([operation(values.gather(1, indices), 1), output_steps], 1)
        return torch.stack([values - 0.5, marker - 2 / 88], 2), targets

    def compute_errors(outputs, targets):
        return outputs[..., 0].gather(1, targets[:, 1:].long())[:, 0] - targets[:, 0]

    return BaselineTask(
        lambda: RecurrentModel(2, 1, first_step=80),
        lambda outputs, targets: compute_errors(outputs, targets).square().sum() / 2,
        {"test": generate_batch(10_000)},
        {"error": lambda outputs, targets: (compute_errors(outputs, targets).abs() > 0.04).float().mean()},
        generate_batch,
    )


def _build_memorization_task(symbol_count, alphabet_size, length, device):
    def generate_batch(batch_size):
        pattern = torch.randint(alphabet_size, (batch_size, symbol_count), device=device)
        blanks = torch.full((batch_size, length - symbol_count), alphabet_size - 1, device=device)
        sequence = torch.cat([pattern, blanks], 1)
        sequence[:, -symbol_count - 1] = alphabet_size - 2
        inputs = functional.one_hot(sequence, alphabet_size).float()
        return inputs - inputs.mean((0, 1)), torch.cat([blanks, pattern], 1)

    return BaselineTask(
        lambda: RecurrentModel(alphabet_size, alphabet_size, first_step=0),
        lambda outputs, targets: functional.cross_entropy(outputs.mT, targets, reduction="sum") / length,
        {"test": generate_batch(10_000)},
        {"error": lambda outputs, targets: (outputs.argmax(2) != targets).sum(1).float().mean()},
        generate_batch,
    )


class QuadraticModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.theta = nn.Parameter(torch.ones(3))

    def forward(self, eigenvalues):
        return eigenvalues * self.theta.square() / 2


def _build_quadratic_task(device):
    sample = (torch.tensor([[0.01, 0.1, 1.0]], device=device),) * 2
    return BaselineTask(QuadraticModel, lambda outputs, _: outputs.sum(), {"test": sample}, {}, lambda _: sample)


@functools.cache
def load_baseline_task(name, max_samples, data_dir, device="cpu", layers=()):
    """Return the baseline of benchmark `name`, with at most `max_samples` training samples."""
    data_args = (max_samples, Path(data_dir), device)
    curves_widths = [784, *(layers or (400, 200, 100, 50, 25, 6))]
    mnist_widths = [784, *(layers or (1000, 500, 250, 30))]
    return {
        "quadratic": lambda: _build_quadratic_task(device),
        "mnist-logreg": lambda: _build_classifier_task([], *data_args),
        "mnist-mlp": lambda: _build_classifier_task([512, 512], *data_args),
        "curves": lambda: _build_autoencoder_task(curves, curves_widths, *data_args),
        "mnist-autoencoder": lambda: _build_autoencoder_task(mnist, mnist_widths, *data_args),
        "faces": lambda: _build_autoencoder_task(faces, [625, 2000, 1000, 500, 30], *data_args),
        "addition": lambda: _build_arithmetic_task(torch.mean, device),
        "multiplication": lambda: _build_arithmetic_task(torch.prod, device),
        "memorization-5": lambda: _build_memorization_task(5, 2, 200, device),
        "memorization-20": lambda: _build_memorization_task(10, 5, 80, device),
        "cifar10-resnet18": lambda: _build_resnet_task(18, *data_args),
        "cifar10-resnet34": lambda: _build_resnet_task(34, *data_args),
    }[name]()


class Run:
    """One run, trained by `torch.optim.SGD`."""

    def __init__(self, job, run, device="cpu"):
        self.task = load_baseline_task(
            job["benchmark"], job["cases"], job["data_dir"], device, tuple(job.get("layers") or ())
        )
        self.job, self.run = job, run
        self._initialize_training(run["seed"], job["weight_decay"], device)

    def _initialize_training(self, seed, weight_decay, device):
        torch.manual_seed(seed)
        self.model, self.update = self.task.model().to(device), 0
        weights = [parameter for parameter in self.model.parameters() if parameter.ndim > 1]
        biases = [parameter for parameter in self.model.parameters() if parameter.ndim <= 1]
        groups = [{"params": weights, "weight_decay": weight_decay}, {"params": biases, "weight_decay": 0}]
        self.optimizer = self._build_optimizer(groups)
        self.batch_iterator = self.task.iter_batches(self.job["batch_size"])

    def _build_optimizer(self, groups):
        run = self.run
        return torch.optim.SGD(groups, run["epsilon"], run["mu_max"], nesterov=run["optimizer"] == "nag", fused=True)

    def run_updates(self, update_count):
        self.model.train()
        for _ in range(update_count):
            self._apply_schedules()
            inputs, targets = next(self.batch_iterator)
            self.optimizer.zero_grad()
            self.task.loss(self.model(inputs), targets).backward()
            self.optimizer.step()
            self.update += 1

    def _apply_schedules(self):
        job, mu_max = self.job, self.run["mu_max"]
        if mu_max and job.get("period"):
            max_momentum = mu_max if self.update < job["updates"] - job["finish"] else min(mu_max, 0.9)
            for group in self.optimizer.param_groups:
                group["momentum"] = min(1 - 0.5 / (self.update // job["period"] + 1), max_momentum)

    def evaluate(self, max_samples):
        self.model.eval()
        values = self.task.evaluate(lambda x, y: self.task.compute_metrics(self.model(x), y), max_samples)
        if (weight_decay := self.job["weight_decay"]) and "example" not in self.job:
            squared_norm = sum(p.detach().square().sum() for p in self.optimizer.param_groups[0]["params"])
            values["train_objective"] = values["train_loss"] + weight_decay / 2 * squared_norm
        return {name: float(value) for name, value in values.items()}


def iter_curve_points(job, trainer, update_durations=None):
    """Train `trainer`, and yield (update, metrics) with the same evaluation points and sample counts as Headway.

    The seconds per update before each point are appended to `update_durations`.
    """
    for previous_update, update in pairwise([0, *job["points"]]):
        start_time = time.perf_counter()
        trainer.run_updates(update - previous_update)
        if update_durations is not None:
            if job.get("gpus"):
                torch.cuda.synchronize()
            update_durations.append((time.perf_counter() - start_time) / max(update - previous_update, 1))
        yield update, trainer.evaluate(None if update in job["full_points"] else job["sample_count"])


def require_finite(values):
    if not all(map(math.isfinite, values)):
        raise SystemExit("A baseline run diverged, so this grid's timings are not comparable.")
