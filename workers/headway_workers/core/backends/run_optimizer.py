"""The interface of the optimizer of one reference run, and its implementation for the built-in rules."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.core.backends.base import STATE
from headway_workers.core.rule_optimizer import RuleOptimizer
from headway_workers.core.task import Params
from headway_workers.optimizers import RULES
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

# A checkpoint key that is present only if a parameter has missed an update. The stacked backend cannot restore it.
STEP_COUNTS = "step_counts"
_SCHEDULE_BATCH_SIZE = 1024  # updates whose schedule values are computed together

Groups = list[dict[str, Any]]  # the result of `build_parameter_groups`
Closure = Callable[[], Tensor]  # replaces the gradients by those of the current update, and returns the loss


class RunOptimizer(Protocol):
    """`plugin_optimizers` are checkpointed with the model's Python state, and the rest through `state_dict`."""

    plugin_optimizers: Sequence[Optimizer]

    def step(self, update: int, closure: Closure) -> None: ...

    def move_to_theta(self) -> AbstractContextManager[None]:
        """Temporarily move the parameters to the point at which they are evaluated."""

    def move_to_checkpoint(self) -> AbstractContextManager[None]:
        """Temporarily move the parameters to the point at which they are checkpointed."""

    def state_dict(self) -> Params: ...

    def load_state_dict(self, state: Params) -> None: ...


class BuiltInOptimizer:
    """A `RuleOptimizer`, whose state has the layout of the stacked backend's."""

    plugin_optimizers: Sequence[Optimizer] = ()

    def __init__(
        self, workload: Workload, run: RunHyperparameters, model: nn.Module, groups: Groups, update: int
    ) -> None:
        self._workload, self._run, self._groups, self.update = workload, run, groups, update
        self._parameters, self._rule = dict(model.named_parameters()), RULES[workload.rule.name]
        self._is_trainable = [p.requires_grad for p in self._parameters.values()]
        self._loaded_state: Params = {}

    @cached_property
    def rule_optimizer(self) -> RuleOptimizer:
        """Created at the first update, since a process's first optimizer takes a second to import `torch._dynamo`."""
        run, state, update_count = self._run, self._loaded_state, self._workload.updates
        mu, epsilon = (cache_schedule(schedule, update_count) for schedule in (run.momentum, run.rate))
        options = (update_count, run.constants, run.weight_decay, run.clip_norm)
        optimizer = RuleOptimizer(self._groups, self._rule, mu, epsilon, *options, should_overwrite_gradients=True)
        slot_names = {p: optimizer.get_slot_names(group) for group in optimizer.param_groups for p in group["params"]}
        step_counts = state[STEP_COUNTS].tolist() if STEP_COUNTS in state else self._get_default_step_counts()
        for (name, p), step_count in zip(self._parameters.items(), step_counts, strict=True):
            if step_count:
                slots = {slot: state[f"{STATE}{slot}/{name}"].view(p.shape) for slot in slot_names[p]}
                optimizer.state[p] = {slot: torch.empty_like(p).copy_(values) for slot, values in slots.items()}
                optimizer.state[p]["step"] = step_count
        for group in optimizer.param_groups:
            group["t"] = self.update
            with torch.no_grad():
                optimizer.shift_parameters(group["params"], self.update, 1)
        self._loaded_state = {}
        return optimizer

    def _get_default_step_counts(self) -> list[int]:
        return [self.update if is_trainable else 0 for is_trainable in self._is_trainable]

    def step(self, update: int, closure: Closure) -> None:
        self.rule_optimizer.step(closure)
        self.update = update + 1

    def move_to_theta(self) -> AbstractContextManager[None]:
        return self.rule_optimizer.at_theta() if "rule_optimizer" in vars(self) else nullcontext()

    move_to_checkpoint = move_to_theta

    def state_dict(self) -> Params:
        state, step_counts = dict[str, Tensor](), []
        for name, p in self._parameters.items():
            slots = dict(self.rule_optimizer.state.get(p, {}))
            step_counts.append(slots.pop("step", 0))
            state |= {f"{STATE}{slot}/{name}": tensor.reshape(-1) for slot, tensor in slots.items()}
        if step_counts != self._get_default_step_counts():
            state[STEP_COUNTS] = torch.tensor(step_counts)
        return state

    def load_state_dict(self, state: Params) -> None:
        self._loaded_state = {name: t for name, t in state.items() if name.startswith((STATE, STEP_COUNTS))}


def cache_schedule(schedule: MomentumSchedule | LearningRateSchedule, update_count: int) -> Callable[[int], float]:
    """Return a function from an update to the value of `schedule`, which computes the values in batches."""

    @lru_cache(maxsize=2)
    def compute_batch(index: int) -> list[float]:
        t = index * _SCHEDULE_BATCH_SIZE + np.arange(_SCHEDULE_BATCH_SIZE, dtype=float)
        return schedule.compute_values(t, update_count).tolist()

    return lambda update: compute_batch(update // _SCHEDULE_BATCH_SIZE)[update % _SCHEDULE_BATCH_SIZE]
