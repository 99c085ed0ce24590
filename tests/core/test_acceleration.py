"""Tests of the GPU code path that run on a CPU. `tests/gpu` has the tests that need a GPU."""

import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from headway_workers.core.batch_loader import BatchLoader
from headway_workers.core.models.vmap import VmapModel
from headway_workers.core.steppers.base import StackState
from headway_workers.core.steppers.first_order import FirstOrderStepper
from headway_workers.optimizers import RULES
from support.in_process import MISSING_DIRECTORY, build_stack
from support.small_curves import small_curves  # noqa: F401

# One benchmark per stacked model and data type. Together they cover every update rule and option.
SPECS = {
    "quadratic": {"benchmark": {"name": "quadratic", "noise": 0.1}, "optimizer": "adagrad", "clip_norm": [None, 0.1]},
    "autoencoder": {
        "benchmark": {"name": "curves", "layers": [6, 3], "cases": 32},
        "optimizer": ["cm", "nag"],
        "weight_decay": 0.1,
    },
    "addition": {"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "optimizer": "adamw"},
    "memorization": {"benchmark": {"name": "memorization-5", "length": 11, "hidden": 4}, "optimizer": "rmsprop"},
    "logreg": {
        "benchmark": "mnist-logreg",
        "optimizer": "adam",
        "weight_decay": 0,
        "diagnostics": {"gradient_lags": 2},
    },
    "lion": {"benchmark": "quadratic", "optimizer": "lion"},
    "muon": {"benchmark": {"name": "curves", "layers": [6, 3], "cases": 32}, "optimizer": "muon"},
    "resnet": {"benchmark": {"name": "cifar10-resnet18", "width": 2}, "optimizer": "nag"},
}
BASE_SPEC = {"mu_max": 0.9, "epsilon": [1e-3, 1e-4], "seeds": 2, "batch_size": 4, "precision": "float64"}
BASE_SPEC |= {"eval_cases": 4}


@pytest.fixture(params=SPECS)
def stack_factory(request):
    data_dir = (
        request.getfixturevalue("real_data_directory") if request.param in ("logreg", "resnet") else MISSING_DIRECTORY
    )
    return lambda: build_stack(BASE_SPEC | SPECS[request.param], data_dir)


class SingleDeviceMode(TorchDispatchMode):
    """Asserts that all tensors are on `device`, which excludes transfers in both directions."""

    def __init__(self, device):
        super().__init__()
        self.device, self.operation_count = device, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [leaf for leaf in torch.utils._pytree.tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        if "copy" not in str(operation) or all(tensor.is_cpu for tensor in tensors):
            tensors = [tensor for tensor in tensors if tensor.ndim]  # a Python scalar is passed as a kernel argument
        assert all(tensor.device.type == self.device for tensor in tensors), operation
        self.operation_count += 1
        return result


def test_update_has_no_host_reads_or_cross_device_operations(stack_factory):
    """Fake tensors have no values, so reading one raises. Autograd needs a driver for fake CUDA, but not for meta."""
    stack = stack_factory()
    context = stack.context
    is_autograd_used = isinstance(context.stacked_model, VmapModel)
    device = torch.device("cuda" if torch.backends.cuda.is_built() and not is_autograd_used else "meta")
    draws = [draw[0] for draw in context.data.draw_batches([0, 1], 0, 1)]
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        fake_context = copy.copy(context)
        fake_context.device = device
        fake_context.data = BatchLoader(context.task, context.workload, device, context.dtype, should_cast=True)
        params, buffers = (
            {name.partition("/")[2]: t.to(device) for name, t in stack.state_dict().items() if name.startswith(prefix)}
            for prefix in ("param/", "buffer/")
        )
        state = StackState(fake_context, stack.runs, params, buffers)
        stepper = FirstOrderStepper(state, RULES[context.workload.rule.name])
        column = state.build_column([0.5] * len(stack.runs))
        inputs = [column, column, column[:1], *(draw.to(device) for draw in draws)]
        with SingleDeviceMode(device.type) as mode:
            stepper.step(*inputs)
    assert mode.operation_count > 20
