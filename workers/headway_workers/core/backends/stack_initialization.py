"""Builds the tensors of a new stack, and verifies that its runs share everything that the stack holds once."""

import torch

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.base import BUFFER, PARAM, Runs
from headway_workers.core.context import TrainingContext
from headway_workers.core.initialization import get_named_tensors
from headway_workers.core.models.base import UnstackableError
from headway_workers.core.rule_optimizer import get_group_settings
from headway_workers.core.task import Params
from headway_workers.optimizers import RULES


def _get_model_key(run: RunHyperparameters) -> str:
    """Return a key that is equal for runs with the same initial model."""
    return repr((run.seed, run.init))


def _build_initial_row(context: TrainingContext, run: RunHyperparameters) -> Params:
    model = context.build_model(run.seed, run.init)
    is_built_in = not context.workload.profile.user_defined
    if not is_built_in and (name := context.snapshot_structure(model).find_difference(context.template_state)):
        raise UnstackableError(f"{name} differs between seeds, and is not a parameter or buffer")
    params, buffers = get_named_tensors(model)
    for name in sorted(context.backbone.names):
        if not context.backbone.has_values(name, buffers.pop(name)):
            raise UnstackableError(f"the frozen parameter {name} differs between seeds")
    tensors = {PARAM + name: p for name, p in params.items()} | {BUFFER + name: b for name, b in buffers.items()}
    return {name: tensor.clone() for name, tensor in tensors.items()}  # the next model may share their memory


@torch.no_grad()
def build_initial_tensors(context: TrainingContext, runs: Runs) -> Params:
    """Return the initial parameters and buffers as [run, ...] by checkpoint key, without `context.backbone`."""
    unique_runs = {_get_model_key(run): run for run in runs}
    initial_rows = {key: _build_initial_row(context, run) for key, run in unique_runs.items()}
    rows = [initial_rows[_get_model_key(run)] for run in runs]
    tensors = {name: torch.stack([row[name] for row in rows]).contiguous() for name in rows[0]}
    scales = torch.tensor([run.init_scale for run in runs], dtype=context.dtype)[:, None]
    for name, tensor in tensors.items():
        if name.startswith(PARAM) and tensor.ndim > 2:
            tensor.view(len(runs), -1).mul_(scales)
    return tensors


def remove_backbone(context: TrainingContext, checkpoint: Params) -> Params:
    """Return `checkpoint` without copies of `context.backbone`. Raise `UnstackableError` if a run has modified one."""
    names = {BUFFER + name: name for name in sorted(context.backbone.names) if BUFFER + name in checkpoint}
    for key, name in names.items():
        if not all(context.backbone.has_values(name, row) for row in checkpoint[key]):
            raise UnstackableError(f"the frozen parameter {name} differs between runs")
    return {key: tensor for key, tensor in checkpoint.items() if key not in names}


def verify_groups(context: TrainingContext, runs: Runs) -> None:
    """Raise `UnstackableError` unless each run's parameter groups equal the template's, which the stack uses."""
    if context.task.parameter_groups is None:
        return
    rule = RULES[context.workload.rule.name]
    expected = get_group_settings(context.template, context.task, rule)
    for run in {_get_model_key(run): run for run in runs}.values():
        if get_group_settings(context.build_model(run.seed, run.init), context.task, rule) != expected:
            raise UnstackableError("the result of parameter_groups differs between runs")
