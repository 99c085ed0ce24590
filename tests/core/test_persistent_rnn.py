"""The persistent RNN kernels, in Triton's interpreter against autograd and compiled for each supported GPU."""

import numpy as np
import pytest
import torch

from headway_workers import cost_model
from headway_workers.core import candidates
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.layers import TanhRNN
from headway_workers.core.losses import CrossEntropy
from headway_workers.core.models import list_fused_models
from headway_workers.core.models.base import Batch
from headway_workers.core.models.persistent_rnn import FLOAT32_TILES, TF32_TILES, PersistentRnnModel
from headway_workers.tasks.sequences import ArithmeticGenerator, MemorizationGenerator
from support.in_process import build_stack
from support.triton_kernels import ARCHITECTURES, compile_kernels, interpret_kernels
from support.uncaptured_runtime import UncapturedRuntime

ADDITION, MEMORIZATION_20 = ArithmeticGenerator("addition", 10), MemorizationGenerator(2, 5, 5)


def build_problem(generator, hidden_size, sample_count, seed_indices):
    """Return a module for each run, their stacked parameters, and the batch."""
    torch.manual_seed(0)
    modules = [generator.build_model(hidden_size) for _ in seed_indices]
    params = {name: tensor.detach() for name, tensor in torch.func.stack_module_state(modules)[0].items()}
    draws = (generator.draw(np.random.default_rng(seed), sample_count) for seed in range(max(seed_indices) + 1))
    batches = (generator.batch(*map(torch.from_numpy, draw)) for draw in draws)
    samples = [torch.stack(column) for column in zip(*batches, strict=True)]
    samples = [tensor.float() if tensor.is_floating_point() else tensor for tensor in samples]
    return modules, params, Batch(samples, (), torch.tensor(seed_indices))


def assert_matches_autograd(gradients, modules, loss, batch, scale, tolerance):
    for row, (module, seed) in enumerate(zip(modules, batch.seed_indices, strict=True)):
        (scale * loss(module.double()(batch.inputs[seed].double()), batch.targets[seed])).backward()
        for name, parameter in module.named_parameters():
            assert (gradients[name][row] - parameter.grad).norm() < tolerance * parameter.grad.norm(), (row, name)


@pytest.fixture
def exact_tanh(monkeypatch):
    """The interpreter cannot execute inline assembly."""
    from headway_workers.core.kernels import rnn_triton

    monkeypatch.setattr(rnn_triton, "approximate_tanh", rnn_triton.compute_tanh)


@pytest.mark.parametrize(
    ("generator", "hidden_size", "sample_count", "seed_indices"),
    [
        (MEMORIZATION_20, 100, 17, [0, 1]),
        (ArithmeticGenerator("multiplication", 11), 7, 3, [0, 0, 1]),
        pytest.param(ADDITION, 128, 1, [0], marks=pytest.mark.slow),
        pytest.param(MemorizationGenerator(2, 2, 5), 1, 16, [0, 0], marks=pytest.mark.slow),
        pytest.param(MemorizationGenerator(2, 8, 5), 16, 5, [0], marks=pytest.mark.slow),
    ],
)
def test_float32_gradient_matches_autograd(monkeypatch, generator, hidden_size, sample_count, seed_indices):
    modules, params, batch = build_problem(generator, hidden_size, sample_count, seed_indices)
    model = PersistentRnnModel(modules[0], generator.loss, FLOAT32_TILES[0], allow_tf32=False)
    torch.use_deterministic_algorithms(True)  # fills uninitialized memory with NaN
    try:
        with interpret_kernels() as kernel_names:
            gradients = model.compute_gradient(params, {}, batch, 3.0)
    finally:
        torch.use_deterministic_algorithms(False)
    assert kernel_names == ["forward_kernel", "backward_kernel"]
    assert_matches_autograd(gradients, modules, generator.loss, batch, 3.0, tolerance=5e-5)


def test_tf32_gradient_matches_autograd_and_keeps_nan(exact_tanh):
    modules, params, batch = build_problem(MEMORIZATION_20, 20, 5, [0, 0])
    params["recurrent.weight"][1, 0, :1].view(torch.int32).fill_(0x7FFFFFFF)
    with interpret_kernels():
        gradients = PersistentRnnModel(modules[0], CrossEntropy(), TF32_TILES[0], True).compute_gradient(
            params, {}, batch, 1.0
        )
    assert gradients["output.bias"][1].isnan().all()
    assert_matches_autograd(gradients, modules[:1], CrossEntropy(), Batch(batch.samples, (), [0]), 1.0, tolerance=2e-3)


@pytest.mark.parametrize(("input_size", "hidden_size", "output_size"), [(2, 129, 1), (9, 100, 1), (2, 100, 10)])
def test_unsupported_sizes_have_no_candidate(input_size, hidden_size, output_size):
    assert list_fused_models(TanhRNN(input_size, hidden_size, torch.zeros(output_size)), CrossEntropy(), True) == {}


@pytest.mark.slow
def test_stack_selects_the_kernels_and_matches_reference(monkeypatch):
    seconds = iter([3.0, 2.0, 1.0])
    monkeypatch.setattr(candidates, "measure_seconds", lambda function, device: next(seconds))
    spec = {"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "optimizer": "nag", "mu_max": 0.9}
    stack = build_stack(spec | {"epsilon": 0.01, "seeds": 1, "batch_size": 4, "updates": cost_model.MIN_FUSED_UPDATES})
    stack.context.cuda = UncapturedRuntime()
    with interpret_kernels():
        stack.run_updates(2)
    reference = ReferenceBackend(stack.context, stack.runs)
    reference.run_updates(2)
    assert stack.selection.name == "persistent RNN kernels (16 samples)"
    torch.testing.assert_close(stack.state_dict(), reference.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_largest_tile_fits_shared_memory_and_serves_every_stack_width(architecture):
    generator = MemorizationGenerator(10, 5, 80)
    with compile_kernels(architecture) as kernels:
        for seed_indices in ([0] * 16, [0, 0, 1], [0]):
            modules, params, batch = build_problem(generator, 100, 100, seed_indices)
            PersistentRnnModel(modules[0], generator.loss, TF32_TILES[0], True).compute_gradient(params, {}, batch, 1.0)
    assert [kernel.name for kernel in kernels] == ["forward_kernel", "backward_kernel"]
    assert all("tf32" in kernel.ptx for kernel in kernels)
