"""Each stacked model's loss and gradients, compared with an independent torch.nn implementation."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core.kernels import matmul
from headway_workers.core.models.vmap import VmapModel
from headway_workers.core.steppers.base import StackState
from support.in_process import InProcessService, build_stack, get_run_params
from support.small_datasets import write_small_datasets


def build_mlp(widths, activation, linear_depths=()):
    layers = []
    for depth in range(1, len(widths)):
        layers.append(nn.Linear(widths[depth - 1], widths[depth]))
        layers.append(nn.Identity() if depth in linear_depths else activation())
    return nn.Sequential(*layers[:-1])


def build_autoencoder(widths, activation=nn.Sigmoid):
    return build_mlp(widths + widths[-2::-1], activation, linear_depths=[len(widths) - 1])


class ReferenceRnn(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.rnn, self.out = nn.RNN(input_size, 100, batch_first=True), nn.Linear(100, output_size)
        self.rnn.bias_hh_l0.requires_grad_(False).zero_()

    def parameters(self):
        return [self.rnn.weight_ih_l0, self.rnn.bias_ih_l0, self.rnn.weight_hh_l0, *self.out.parameters()]

    def forward(self, x):
        return self.out(self.rnn(x)[0])


def build_cifar_resnet(constructor):
    model = constructor(num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    return model


def compute_pixel_cross_entropy(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(outputs)


def compute_squared_error(outputs, targets):
    return functional.mse_loss(outputs, targets, reduction="sum") / len(outputs)


def compute_masked_squared_error(outputs, targets):
    predictions = outputs[torch.arange(len(outputs)), 80 + targets[..., 1].argmax(1), 0]
    return functional.mse_loss(predictions, targets[:, 0, 0]) / 2


def compute_sequence_cross_entropy(outputs, targets):
    return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="sum") / len(outputs)


REFERENCE_MODELS = {
    "curves": (lambda: build_autoencoder([784, 400, 200, 100, 50, 25, 6]), compute_pixel_cross_entropy),
    "mnist-autoencoder": (lambda: build_autoencoder([784, 1000, 500, 250, 30]), compute_pixel_cross_entropy),
    "faces": (lambda: build_autoencoder([625, 2000, 1000, 500, 30]), compute_squared_error),
    "addition": (lambda: ReferenceRnn(2, 1), compute_masked_squared_error),
    "multiplication": (lambda: ReferenceRnn(2, 1), compute_masked_squared_error),
    "memorization-5": (lambda: ReferenceRnn(2, 2), compute_sequence_cross_entropy),
    "memorization-20": (lambda: ReferenceRnn(5, 5), compute_sequence_cross_entropy),
    "mnist-logreg": (lambda: nn.Linear(784, 10), functional.cross_entropy),
    "mnist-mlp": (lambda: build_mlp([784, 512, 512, 10], nn.ReLU), functional.cross_entropy),
    "cifar10-resnet18": (lambda: build_cifar_resnet(torchvision.models.resnet18), functional.cross_entropy),
    "cifar10-resnet34": (lambda: build_cifar_resnet(torchvision.models.resnet34), functional.cross_entropy),
}


@pytest.fixture(scope="module")
def generated_data_dir(tmp_path_factory):
    return write_small_datasets(tmp_path_factory.mktemp("data"))


@pytest.fixture
def data_dir(request, name, generated_data_dir, tmp_path):
    """A data directory for the benchmark `name`, with a small dataset unless the benchmark uses MNIST or text."""
    if name.startswith(("mnist", "char-gpt")):
        return request.getfixturevalue("real_data_directory")
    if not name.startswith("cifar10"):
        return generated_data_dir
    (tmp_path / "cifar10").mkdir()
    with np.load(min(request.getfixturevalue("real_data_directory").glob("cifar10/*.npz"))) as archive:
        np.savez(tmp_path / "cifar10/subset.npz", **{key: array[:16] for key, array in archive.items()})
    return tmp_path


def mark_slow_benchmarks(names):
    """ResNet34 differs from ResNet18 only in its block counts, and char-gpt has a large validation split."""
    slow_names = ("cifar10-resnet34", "char-gpt")
    return [pytest.param(name, marks=pytest.mark.slow) if name in slow_names else name for name in names]


def build_three_runs(benchmark, data_dir, seeds, batch_size=3, precision="float64"):
    """Return a stack of three different runs, its `StackState` and one batch."""
    spec = {"benchmark": benchmark, "optimizer": "sgd", "epsilon": 1, "init": "torch", "seeds": 3}
    stack = build_stack(spec | {"batch_size": batch_size, "precision": precision}, data_dir)
    params, buffers = (
        {name.partition("/")[2]: tensor for name, tensor in stack.state_dict().items() if name.startswith(prefix)}
        for prefix in ("param/", "buffer/")
    )
    state = StackState(stack.context, [stack.runs[seed] for seed in seeds], params, buffers)
    draws = stack.context.data.draw_batches(state.seeds, 0, 1)
    return stack, state, state.build_batch([draw[0] for draw in draws])


@pytest.mark.parametrize("name", mark_slow_benchmarks(REFERENCE_MODELS))
def test_loss_and_gradients_match_the_reference_model(name, data_dir):
    stack, state, batch = build_three_runs(name, data_dir, seeds=[0, 0, 1], batch_size=2)
    context, (build_model, compute_loss) = stack.context, REFERENCE_MODELS[name]
    gradients = context.stacked_model.compute_gradient(state.params, state.buffers, batch, 1.0)
    model = build_model().double()
    assert sum(p.numel() for p in model.parameters()) == context.workload.profile.parameter_count
    for row, seed in ((1, 0), (2, 1)):
        model.train().zero_grad()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_running_stats()
        for parameter, value in zip(model.parameters(), get_run_params(stack, row).values(), strict=True):
            parameter.data.copy_(value)
        inputs, targets = batch.inputs[seed], batch.targets[seed]
        compute_loss(model(inputs), targets).backward()
        for parameter, key in zip(model.parameters(), state.params, strict=True):
            torch.testing.assert_close(gradients[key][row], parameter.grad, rtol=1e-7, atol=1e-10)
        with torch.no_grad():  # evaluation mode also checks the per-run batch norm statistics
            outputs = context.stacked_model.compute_outputs(state.params, state.buffers, inputs)[row]
            torch.testing.assert_close(context.task.loss(outputs, targets), compute_loss(model.eval()(inputs), targets))


@pytest.mark.parametrize("kernel", [matmul._multiply_torch, matmul._multiply_numpy, matmul._multiply_onednn])
@pytest.mark.parametrize("seeds", [[0, 0, 0], [0, 0, 1], [0, 1, 2]])
@pytest.mark.parametrize(
    "benchmark",
    [
        {"name": "curves", "layers": [40, 30, 5], "activation": "tanh"},
        {"name": "memorization-20", "length": 21, "hidden": 40},
    ],
    ids=["dense", "recurrent"],
)
def test_specialized_models_match_autograd_with_every_matmul_kernel(
    monkeypatch, generated_data_dir, benchmark, seeds, kernel
):
    if kernel is matmul._multiply_onednn and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(matmul, "_find_fastest_kernel", lambda shape_class: kernel)
    stack, state, batch = build_three_runs(benchmark, generated_data_dir, seeds, batch_size=64, precision="float32")
    context = stack.context
    assert not isinstance(context.stacked_model, VmapModel)
    expected = VmapModel(context.template, context.task.loss).compute_gradient(state.params, {}, batch, 2.0)
    torch.testing.assert_close(
        context.stacked_model.compute_gradient(state.params, {}, batch, 2.0), expected, rtol=1e-3, atol=2e-5
    )


SMALL_OPTIONS = {
    "quadratic": {},
    **dict.fromkeys(["curves", "mnist-autoencoder", "faces"], {"layers": [6, 3], "cases": 64}),  # noqa: RUF024
    **dict.fromkeys(["addition", "multiplication", "memorization-5", "memorization-20"], {"length": 21, "hidden": 4}),  # noqa: RUF024
    "mnist-logreg": {"cases": 64},
    "char-gpt": {"width": 4, "depth": 1},
    "mnist-mlp": {"layers": [8], "cases": 64},
    **dict.fromkeys(["cifar10-resnet18", "cifar10-resnet34"], {"width": 2}),  # noqa: RUF024
}
FIRST_ORDER_OPTIMIZERS = ["sgd", "cm", "nag", "shb", "shb-dw", "adam", "adamw", "rmsprop", "adagrad"]


@pytest.mark.parametrize("name", mark_slow_benchmarks(BENCHMARKS))
def test_every_optimizer_reduces_loss(tmp_path, name, data_dir):
    harness = InProcessService(tmp_path / "home", data_dir)
    metric_name = {"mnist-logreg": "objective", "char-gpt": "val_loss"}.get(name, "loss")
    optimizers = FIRST_ORDER_OPTIMIZERS if "resnet" in name else [*FIRST_ORDER_OPTIMIZERS, "hf", "hf-momentum"]
    spec = {
        "benchmark": {"name": name, **SMALL_OPTIONS[name]},
        "optimizer": optimizers,
        "metric": metric_name,
        "seeds": 1,
        "init": "torch",
    }
    spec |= {"updates": 4, "eval_at": 4, "batch_size": 16, "mu_max": 0.5, "floor": 0.5, "cg_steps": 2, "chunks": 1}
    spec |= {"epsilon": [1e-30, 1e-3], "epsilon_schedule": "constant", "stages": "none"}
    result = harness.run_sweep(spec)
    assert [entry.configuration["optimizer"] for entry in result.best] == optimizers
    for untrained_cell, trained_cell in zip(result.cells[::2], result.cells[1::2], strict=True):
        assert trained_cell.mean < untrained_cell.mean, trained_cell.configuration
        assert {metric.name for metric in BENCHMARKS[name].metrics} <= trained_cell.runs[0].metrics.keys()


def test_bfloat16_approximates_float32_independently_of_other_cells(harness):
    spec = {"benchmark": {"name": "addition", "length": 10, "hidden": 8}, "optimizer": "sgd", "metric": "loss"}
    spec |= {"updates": 20, "eval_at": 20, "seeds": 1, "epsilon": 1e-4, "cache": False}
    float32_cell, bfloat16_cell = harness.run_sweep(spec | {"precision": ["float32", "bfloat16"]}).cells
    assert bfloat16_cell.mean != float32_cell.mean
    assert bfloat16_cell.mean == pytest.approx(float32_cell.mean, rel=0.02)
    stacked_result = harness.run_sweep(spec | {"precision": "bfloat16", "epsilon": [1e-4, 1e-5]})
    assert stacked_result.cells[0].mean == pytest.approx(bfloat16_cell.mean, rel=1e-3)
