"""Optimizer updates on a stack of runs."""

import logging
from importlib.util import find_spec

import torch

from headway_workers.core.models.dense import DenseModel
from headway_workers.core.steppers.base import StackState, StackUpdate, Stepper, UpdateBuilders
from headway_workers.core.steppers.first_order import FirstOrderStepper
from headway_workers.core.steppers.hessian_free import HessianFreeStepper
from headway_workers.optimizers.base import FirstOrderRule, Rule

log = logging.getLogger(__name__)

FUSED_DENSE = "fused dense kernels"


def build_stepper(rule: Rule, stack: StackState) -> Stepper:
    """Return the stepper that applies `rule` to `stack`."""
    return FirstOrderStepper(stack, rule) if isinstance(rule, FirstOrderRule) else HessianFreeStepper(stack)


def list_fused_updates(stack: StackState, stepper: FirstOrderStepper) -> UpdateBuilders:
    """Return the updates that fuse the model with the rule. If a dense model has none, log the reason."""
    model = stack.context.stacked_model
    if not isinstance(model, DenseModel):
        return {}
    if reason := stepper.find_fusion_obstacle() or _find_kernel_obstacle(stack):
        log.info("The stack does not use %s: %s", FUSED_DENSE, reason)
        return {}

    def build_update() -> StackUpdate:
        from headway_workers.core.steppers.fused_dense import FusedDenseUpdate  # imports Triton

        return FusedDenseUpdate(stack, stepper, model)

    return {FUSED_DENSE: build_update}


def _find_kernel_obstacle(stack: StackState) -> str | None:
    if other_dtypes := {stack.context.dtype, *(tensor.dtype for tensor in stack.params.values())} - {torch.float32}:
        return f"the kernels need torch.float32, and the stack uses {other_dtypes.pop()}"
    if stack.context.is_cuda and torch.cuda.get_device_capability(stack.context.device) < (8, 0):
        return "the kernels need a GPU of compute capability 8.0 or higher"
    return None if find_spec("triton") else "Triton is not installed"
