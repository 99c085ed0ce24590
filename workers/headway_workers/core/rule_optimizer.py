"""A built-in update rule as a `torch.optim.Optimizer`.

The reference backend trains with this optimizer, and `headway export` copies the source of both classes into the
exported file. The classes may therefore use only `torch` and `contextmanager` at runtime.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from headway_workers.core.parameter_groups import GroupSettings, read_parameter_groups
from headway_workers.core.task import Task


class TensorList:
    """Applies a tensor method to several tensors in one call of torch's `_foreach` kernels."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors

    def call_foreach(self, name: str, *args: Any, **kwargs: Any) -> "TensorList":
        operands = [argument.tensors if isinstance(argument, TensorList) else argument for argument in args]
        result = getattr(torch, "_foreach_" + name)(self.tensors, *operands, **kwargs)
        return self if name[-1] == "_" else TensorList(list(result))

    def __getattr__(self, name: str) -> Callable[..., "TensorList"]:
        return lambda *args, **kwargs: self.call_foreach(name, *args, **kwargs)

    def __mul__(self, factor: Any) -> "TensorList":
        return self.call_foreach("mul", factor)

    __rmul__ = __mul__

    def square(self) -> "TensorList":
        return self.call_foreach("mul", self)

    def square_(self) -> "TensorList":
        return self.call_foreach("mul_", self)

    def addcmul_(self, first: "TensorList", second: Any, value: float = 1) -> "TensorList":
        if isinstance(second, TensorList):
            return self.call_foreach("addcmul_", first, second, value=value)
        torch._foreach_add_(self.tensors, first.tensors, alpha=value * second)
        return self


class RuleOptimizer(torch.optim.Optimizer):
    """Applies `rule` to `params`. Between updates, the parameters are at the next gradient's evaluation point.

    For NAG, that point is ahead of theta. `momentum` and `learning_rate` map an update index to mu and epsilon.
    `weight_decay` applies to parameters of two or more dimensions. A parameter with no gradient is skipped, as in
    `torch.optim`. With `should_overwrite_gradients`, `step` uses the gradients as scratch memory.

    `params` is a module, parameters, or groups with the optional keys `lr_scale`, `weight_decay_scale` and
    `is_hidden_matrix`. A rule with a matrix update needs a module, or the groups from `split_groups`.
    """

    def __init__(
        self,
        params: nn.Module | Iterable[Any],
        rule: Any,
        momentum: Callable[[int], float],
        learning_rate: Callable[[int], float],
        update_count: int,
        constants: Mapping[str, float],
        weight_decay: float,
        clip_norm: float | None,
        should_overwrite_gradients: bool = False,
    ) -> None:
        if isinstance(params, torch.nn.Module):
            params = self.split_groups(params, [{"params": params.parameters()}], rule)
        super().__init__(params, {"t": 0, "lr_scale": 1, "weight_decay_scale": 1})
        if getattr(rule, "matrix_slots", None) and any("is_hidden_matrix" not in group for group in self.param_groups):
            raise ValueError("params does not mark the hidden matrices. Pass the model instead of model.parameters().")
        self.rule, self.momentum, self.learning_rate, self.update_count = rule, momentum, learning_rate, update_count
        self.constants, self.weight_decay, self.clip_norm = constants, weight_decay, clip_norm
        self.should_overwrite_gradients = should_overwrite_gradients

    @staticmethod
    def split_groups(model: nn.Module, groups: Iterable[Mapping[str, Any]], rule: Any) -> list[dict[str, Any]]:
        """Return `groups`, each split by `is_hidden_matrix` if `rule` has a matrix update and the key is unset."""
        if not getattr(rule, "matrix_slots", None):
            return [dict(group) for group in groups]
        matrices = rule.find_hidden_matrices(model)
        subgroups = []
        for group in groups:
            parameters = [group["params"]] if isinstance(group["params"], torch.Tensor) else list(group["params"])
            flags = [p.ndim > 1 and bool(group.get("is_hidden_matrix", p in matrices)) for p in parameters]
            for is_matrix in sorted(set(flags)):
                members = [p for p, flag in zip(parameters, flags, strict=True) if flag == is_matrix]
                subgroups.append({**group, "params": members, "is_hidden_matrix": is_matrix})
        return subgroups

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def get_coefficients(self, t: int, step_count: int, lr_scale: float = 1) -> Any:
        epsilon = self.learning_rate(t) * lr_scale
        return self.rule.compute_coefficients(
            {"mu": self.momentum(t), "epsilon": epsilon, "t": step_count, **self.constants}
        )

    def get_slot_names(self, group: dict[str, Any]) -> Any:
        """Return the names of the state tensors of each parameter in `group`."""
        return self.rule.matrix_slots if self.has_matrix_update(group) else self.rule.slots

    def has_matrix_update(self, group: dict[str, Any]) -> bool:
        return bool(group.get("is_hidden_matrix") and getattr(self.rule, "matrix_slots", None))

    def gather_tensors(self, tensors: list[Any]) -> TensorList:
        if any(map(torch.is_complex, tensors)):
            tensors = [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]
        return TensorList(tensors)

    def gather_slots(self, parameters: list[Tensor]) -> dict[str, TensorList]:
        states = [self.state[p] for p in parameters]
        return {slot: self.gather_tensors([state[slot] for state in states]) for slot in self.rule.slots}

    def shift_tensors(
        self, theta: TensorList, slots: dict[str, TensorList], t: int, sign: int, coefficients: Any = None
    ) -> None:
        """Move parameters from theta to the point of update t's gradient, or back if `sign` is -1."""
        if "lookahead" in self.constants and 0 < t < self.update_count:
            direction, distance = self.rule.get_lookahead(slots, coefficients or self.get_coefficients(t, t))
            theta.addcmul_(direction, distance, value=sign)

    def shift_parameters(self, parameters: Iterable[Tensor], t: int, sign: int) -> None:
        if "lookahead" in self.constants and (updated_parameters := [p for p in parameters if self.state.get(p)]):
            self.shift_tensors(self.gather_tensors(updated_parameters), self.gather_slots(updated_parameters), t, sign)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.set_grad_enabled(True):
            loss = closure() if closure else None
            torch.set_grad_enabled(False)
            batches = [self.batch_parameters(group) for group in self.param_groups]
            if self.clip_norm:
                parameters = [p for group in self.param_groups for p in group["params"]]
                torch.nn.utils.clip_grad_norm_(parameters, self.clip_norm)
            for group, group_batches in zip(self.param_groups, batches, strict=True):
                for (step_count, is_decayed, _), parameters in group_batches.items():
                    self.update_parameters(parameters, group, step_count, is_decayed)
                group["t"] += 1
        return loss

    def update_parameters(
        self, parameters: list[Any], group: dict[str, Any], step_count: int | None, is_decayed: bool
    ) -> None:
        """Update `parameters`. A `step_count` of None means no gradient, so only the lookahead is updated."""
        t, weight_decay = group["t"], self.weight_decay * group["weight_decay_scale"]
        if step_count is None:
            self.shift_parameters(parameters, t, -1)
            self.shift_parameters(parameters, t + 1, 1)
            return
        coefficients = self.get_coefficients(t, step_count, group["lr_scale"])
        gradients = [p.grad if self.should_overwrite_gradients else p.grad.clone() for p in parameters]
        if self.has_matrix_update(group):
            for p, gradient in zip(parameters, gradients, strict=True):
                state = {slot: self.state[p][slot][None] for slot in self.rule.matrix_slots}
                self.rule.apply_matrix_update(p[None], gradient[None], state, weight_decay, coefficients)
            return
        theta, slots, g = self.gather_tensors(parameters), self.gather_slots(parameters), self.gather_tensors(gradients)
        if is_decayed:
            self.rule.apply_weight_decay(theta, theta, g, weight_decay, coefficients)
        self.shift_tensors(theta, slots, t, -1, coefficients)
        self.rule.apply_update(theta, g, slots, coefficients)
        self.shift_tensors(theta, slots, t + 1, 1)

    def batch_parameters(self, group: dict[str, Any]) -> dict[tuple[int | None, bool, int], list[Any]]:
        """Increment the step count of each parameter with a gradient, and group the parameters by update call.

        Parameters that share memory are updated sequentially, as `torch.optim` does on a CPU.
        """
        batches: dict[tuple[int | None, bool, int], list[Any]] = {}
        alias_counts: dict[int, int] = {}
        for p in group["params"]:
            if (gradient := p.grad) is None:
                batches.setdefault((None, False, 0), []).append(p)
                continue
            if gradient.is_sparse:
                p.grad = gradient.to_dense()
            if not (state := self.state[p]):
                state.update({slot: torch.zeros_like(p) for slot in self.get_slot_names(group)}, step=0)
            alias_index = alias_counts[p.data_ptr()] = alias_counts.get(p.data_ptr(), -1) + 1
            batches.setdefault((state["step"], self.weight_decay > 0 and p.ndim > 1, alias_index), []).append(p)
            state["step"] += 1
        return batches

    @contextmanager
    def at_theta(self) -> Iterator[None]:
        """Temporarily move the parameters to theta, the point at which metrics are evaluated."""
        saved_values = {p: p.detach().clone() for p in self.state} if "lookahead" in self.constants else {}
        with torch.no_grad():
            for group in self.param_groups:
                self.shift_parameters(group["params"], group["t"], -1)
        try:
            yield
        finally:
            for p, values in saved_values.items():
                p.data.copy_(values)


def build_parameter_groups(model: nn.Module, task: Task, rule: object) -> list[dict[str, Any]]:
    """Return torch parameter groups that hold each parameter of `model` once, with both scales set.

    If `rule` has a matrix update, each group also has `is_hidden_matrix`. Raise `PluginError` for invalid groups.
    """
    get_groups = task.parameter_groups
    groups = read_parameter_groups(model, get_groups) if get_groups else [{"params": list(model.parameters())}]
    return RuleOptimizer.split_groups(model, [{"lr_scale": 1, "weight_decay_scale": 1} | g for g in groups], rule)


def get_group_settings(model: nn.Module, task: Task, rule: object) -> dict[str, GroupSettings]:
    """Return the settings of the group of each trainable parameter, by name."""
    settings: dict[Tensor, GroupSettings] = {}
    for group in build_parameter_groups(model, task, rule):
        is_hidden_matrix = bool(getattr(rule, "matrix_slots", None) and group["is_hidden_matrix"])
        values = GroupSettings(group["lr_scale"], group["weight_decay_scale"], is_hidden_matrix)
        settings |= dict.fromkeys(group["params"], values)
    return {name: settings[p] for name, p in model.named_parameters() if p.requires_grad}
