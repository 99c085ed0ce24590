"""Updates a stack with a first-order rule."""

from collections.abc import Mapping

import torch
from torch import Tensor

from headway_workers.core.gradient_correlation import GradientCorrelation
from headway_workers.core.rule_optimizer import get_group_settings
from headway_workers.core.steppers.base import StackState
from headway_workers.core.task import Params
from headway_workers.optimizers.base import FirstOrderRule, Hyperparams


class FirstOrderStepper:
    """Applies `rule` to all runs of a stack, with per-run hyperparameters as [run, 1] columns."""

    def __init__(self, stack: StackState, rule: FirstOrderRule) -> None:
        self._stack, self.rule = stack, rule
        runs, workload = stack.runs, stack.context.workload
        thetas = {name: tensor.view(tensor.shape[0], -1) for name, tensor in stack.params.items()}
        self._groups = get_group_settings(stack.context.template, stack.context.task, rule)
        self.slots: dict[str, Params] = {}
        for name, theta in thetas.items():
            slot_names = rule.matrix_slots if self._groups[name].is_hidden_matrix else rule.slots
            self.slots[name] = {slot: torch.zeros_like(theta) for slot in slot_names or ()}
        self._lr_scales = sorted({group.lr_scale for group in self._groups.values()})
        names = {name for run in runs for name in run.constants}
        self._constants = {name: stack.build_column([run.constants.get(name, 0.0) for run in runs]) for name in names}
        decays, clip_norms = [run.weight_decay for run in runs], [run.clip_norm for run in runs]
        decay_scales = {group.weight_decay_scale for group in self._groups.values()}
        decay_columns = {scale: stack.build_column([scale * decay for decay in decays]) for scale in decay_scales}
        self.weight_decays = {  # of the parameters that take weight decay
            name: decay_columns[group.weight_decay_scale]
            for name, group in self._groups.items()
            if group.is_hidden_matrix or (stack.params[name].ndim > 2 and any(decays))
        }
        max_norms = [clip_norm or torch.inf for clip_norm in clip_norms]
        self._clip_norm = stack.build_column(max_norms) if any(clip_norms) else None
        self._correlation = GradientCorrelation(workload.gradient_lags, list(thetas.values()))
        slot_state = {f"{slot}/{name}": tensor for name, slots in self.slots.items() for slot, tensor in slots.items()}
        self.state = self._correlation.state | slot_state

    def find_fusion_obstacle(self) -> str | None:
        """Return why the rule cannot be applied to each element of the gradient as soon as it is computed, or None."""
        workload = self._stack.context.workload
        if self._clip_norm is not None:
            return "clip_norm needs the norm of the whole gradient"
        if workload.accumulate > 1:
            return f"accumulate={workload.accumulate} sums the gradients of several batches"
        if workload.gradient_lags:
            return "the gradient correlation stores the whole gradient"
        if any(group.is_hidden_matrix for group in self._groups.values()):
            return f"the matrix update of {self.rule.name} is not elementwise"
        return None

    def compute_coefficients(
        self, mu: Tensor, epsilon: Tensor, t: Tensor, default_constants: Hyperparams
    ) -> dict[str, Hyperparams]:
        """Return the rule's coefficients for update `t`, by parameter name."""
        hyperparams = {"mu": mu, "t": t.to(mu.dtype), **default_constants, **self._constants}
        coefficients_by_scale = {
            scale: self.rule.compute_coefficients(
                {"epsilon": epsilon if scale == 1 else epsilon * scale, **hyperparams}
            )
            for scale in self._lr_scales
        }
        return {name: coefficients_by_scale[group.lr_scale] for name, group in self._groups.items()}

    def step(self, mu: Tensor, epsilon: Tensor, t: Tensor, *draws: Tensor) -> None:
        stack, coefficients = self._stack, self.compute_coefficients(mu, epsilon, t, {})
        points = self._compute_points(coefficients)
        gradient = stack.compute_gradient(points, stack.buffers, draws)
        g = {name: gradient[name].reshape(theta.shape[0], -1) for name, theta in stack.params.items()}
        self._correlation.record_gradients(list(g.values()), t)
        if self._clip_norm is not None:
            _clip_gradients(list(g.values()), self._clip_norm)
        for name, point in points.items():
            self._update_parameter(name, g[name], point, coefficients[name])

    def _update_parameter(self, name: str, g: Tensor, point: Tensor, coefficients: Hyperparams) -> None:
        """Apply weight decay and the update, given the gradient `g` at `point`."""
        if self._groups[name].is_hidden_matrix:
            self._update_matrix(name, g, self.weight_decays[name], coefficients)
            return
        theta = self._stack.params[name].view(g.shape[0], -1)
        g = g.reshape(theta.shape)
        if name in self.weight_decays:
            self.rule.apply_weight_decay(theta, point.view_as(theta), g, self.weight_decays[name], coefficients)
        self.rule.apply_update(theta, g, self.slots[name], coefficients)

    def _update_matrix(self, name: str, g: Tensor, weight_decay: Tensor, coefficients: Mapping[str, Tensor]) -> None:
        theta = self._stack.params[name]
        shape = (-1, *[1] * (theta.ndim - 1))
        slots = {slot: tensor.view_as(theta) for slot, tensor in self.slots[name].items()}
        columns = {key: column.view(shape) for key, column in coefficients.items()}
        self.rule.apply_matrix_update(theta, g.reshape_as(theta), slots, weight_decay.view(shape), columns)

    def collect_metrics(self) -> dict[str, Tensor]:
        return self._correlation.collect_metrics()

    def _compute_points(self, coefficients: Mapping[str, Hyperparams]) -> Params:
        """Return the point at which the gradient is taken, in the shapes of the parameters."""
        points = dict(self._stack.params)
        for name, theta in self._stack.params.items():
            if "lookahead" in coefficients[name]:
                lookahead = self.rule.get_lookahead(self.slots[name], coefficients[name])
                points[name] = theta.view(theta.shape[0], -1).addcmul(*lookahead).view_as(theta)
        return points


def _clip_gradients(gradients: list[Tensor], max_norm: Tensor) -> None:
    """Clip each run's total gradient norm to `max_norm`, as `torch.nn.utils.clip_grad_norm_` does."""
    norm = torch.stack([g.norm(dim=1) for g in gradients], 1).norm(dim=1, keepdim=True)
    factor = torch.where(max_norm.isinf(), 1, max_norm / (norm + 1e-6)).clamp_(max=1)
    for g in gradients:
        g.mul_(factor)
