"""Steps a reference run's optimizer with its schedule and step counters on the device, so a graph can capture it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim
from torch.utils._python_dispatch import TorchDispatchMode

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.graphs.inputs import ScheduleTables
from headway_workers.core.backends.graphs.tensor_scalars import TensorScalarMode
from headway_workers.core.backends.plugin_run_optimizer import PluginOptimizer, calls_closure_first
from headway_workers.core.backends.run_optimizer import BuiltInOptimizer
from headway_workers.core.candidates import CandidateError

# These classes count steps on the host, unless a group sets `capturable`. A subclass may read the counters.
_FUSED_CLASSES = (optim.Adam, optim.AdamW)
_CAPTURABLE_CLASSES = (*_FUSED_CLASSES, optim.Adadelta, optim.Adamax, optim.NAdam, optim.RMSprop)
_COUNTER_KEYS = ("step", "mu_product")
_MISSING = object()

_Item = tuple[dict[str, Any], str, Any]  # a dictionary, a key and a value


class DeviceStep(ABC):
    """An optimizer step that leaves the optimizer's Python state unchanged."""

    def __init__(self, tables: ScheduleTables) -> None:
        self._tables = tables
        self.counters: list[Tensor] = []  # device copies of state that the optimizer keeps on the host

    @abstractmethod
    def use_device_scalars(self) -> AbstractContextManager[None]:
        """Return the context for `step` and for the weight average."""

    @abstractmethod
    def step(self, loss: Tensor) -> None:
        """Update the parameters from their gradients."""

    @abstractmethod
    def update_host_state(self, update: int) -> None:
        """Bring the optimizer's Python state to the start of `update`, after replays of the step."""


@contextmanager
def _replace_items(items: list[_Item]) -> Iterator[None]:
    """Set dictionary items temporarily. Raise `CandidateError` if the block assigns one of them."""
    original_values = [dictionary.get(key, _MISSING) for dictionary, key, _ in items]
    for dictionary, key, value in items:
        dictionary[key] = value
    try:
        yield
        if assigned_keys := [key for dictionary, key, value in items if dictionary.get(key) is not value]:
            raise CandidateError(f"the optimizer assigns {assigned_keys[0]}")
    finally:
        for (dictionary, key, _), value in zip(items, original_values, strict=True):
            dictionary[key] = value
            if value is _MISSING:
                del dictionary[key]


class BuiltInDeviceStep(DeviceStep):
    """Runs a `RuleOptimizer` with coefficients from tables. Its counters are integers that grow by one per update."""

    def __init__(self, tables: ScheduleTables, optimizer: BuiltInOptimizer, run: RunHyperparameters) -> None:
        super().__init__(tables)
        self._owner, self._optimizer, self._run = optimizer, optimizer.rule_optimizer, run
        self._host_counters: list[tuple[dict[str, Any], str]] = []

    def _read_coefficients(self, t: int, step_count: int, lr_scale: float = 1) -> dict[str, Any]:
        optimizer, run = self._optimizer, self._run
        key = t_offset, step_offset, _ = t - self._owner.update, step_count - self._owner.update, lr_scale

        def compute_coefficients(updates: np.ndarray) -> dict[str, Any]:
            mu, epsilon = (
                s.compute_values(updates + t_offset, optimizer.update_count) for s in (run.momentum, run.rate)
            )
            hyperparams = {"mu": mu, "epsilon": epsilon * lr_scale, "t": updates + step_offset, **run.constants}
            return dict(optimizer.rule.compute_coefficients(hyperparams))

        def compute_table(updates: np.ndarray) -> np.ndarray:
            columns = compute_coefficients(updates)
            return np.stack([columns[name] for name in names], 1)

        coefficients = compute_coefficients(np.array([self._owner.update], dtype=float))
        names = [name for name, value in coefficients.items() if isinstance(value, np.ndarray)]
        return coefficients | dict(zip(names, self._tables.read_row(key, compute_table), strict=True))

    @contextmanager
    def use_device_scalars(self) -> Iterator[None]:
        optimizer = self._optimizer
        counters = [(group, "t", group["t"]) for group in optimizer.param_groups]
        counters += [(state, "step", state["step"]) for state in optimizer.state.values() if state]
        try:
            with _replace_items([(vars(optimizer), "get_coefficients", self._read_coefficients)]), TensorScalarMode():
                yield
        finally:
            self._host_counters = [(owner, key) for owner, key, value in counters if owner[key] != value]
            for owner, key, value in counters:
                owner[key] = value

    def step(self, loss: Tensor) -> None:
        self._optimizer.step()

    def update_host_state(self, update: int) -> None:
        for owner, key in self._host_counters:
            owner[key] += update - self._owner.update
        self._owner.update = update


class _SinglePassClosure(TorchDispatchMode):
    """A closure that returns the known loss, where the reference backend would never compute the gradients again."""

    def __init__(self, loss: Tensor, optimizer: optim.Optimizer) -> None:
        super().__init__()
        self._loss, self._is_loss_valid = loss, True
        self._gradients = [(p, p.grad) for group in optimizer.param_groups for p in group["params"]]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._is_loss_valid &= not func._schema.is_mutable
        return func(*args, **(kwargs or {}))

    def get_loss(self) -> Tensor:
        if not self._is_loss_valid or any(p.grad is not gradient for p, gradient in self._gradients):
            raise CandidateError("the optimizer calls the closure twice, or after it has modified a tensor")
        self._is_loss_valid = False
        return self._loss


class PluginDeviceStep(DeviceStep):
    """Runs a plug-in's optimizers with a tensor as `lr`, and with the `capturable` variants of `torch.optim`."""

    def __init__(self, tables: ScheduleTables, optimizer: PluginOptimizer, device: torch.device) -> None:
        super().__init__(tables)
        self._optimizer, self._host_counters, self._items = optimizer, list[Tensor](), list[_Item]()
        groups = [group for item in optimizer.plugin_optimizers for group in item.param_groups]
        self._scheduled_groups = [group for group in groups if optimizer.is_scheduled and group.get("lr") is not None]
        self._initial_rates = [float(group.get("initial_lr", group["lr"])) for group in self._scheduled_groups]
        for item in optimizer.plugin_optimizers:
            if type(item) in _CAPTURABLE_CLASSES:
                self._items.append((vars(item), "_warned_capturable_if_run_uncaptured", True))
                for group in item.param_groups:
                    self._add_capturable_items(item, group, device)

    def _add_capturable_items(self, optimizer: optim.Optimizer, group: dict[str, Any], device: torch.device) -> None:
        self._items.append((group, "capturable", True))
        if group["capturable"] or group.get("fused"):
            return
        if type(optimizer) in _FUSED_CLASSES and all(p.is_floating_point() for p in group["params"]):
            self._items += [(group, "fused", True), (group, "foreach", False)]
        for state in (optimizer.state.get(p, {}) for p in group["params"]):
            for key in state.keys() & _COUNTER_KEYS:
                self._host_counters.append(state[key])
                self.counters.append(state[key].to(device, copy=True))
                self._items.append((state, key, self.counters[-1]))

    def _compute_rates(self, updates: np.ndarray) -> np.ndarray:
        return np.outer([self._optimizer.get_rate_factor(int(update)) for update in updates], self._initial_rates)

    @contextmanager
    def use_device_scalars(self) -> Iterator[None]:
        rates = list(self._tables.read_row("lr", self._compute_rates)) if self._scheduled_groups else []
        is_fused = any(key == "fused" for _, key, _ in self._items)
        rates = [rate.float() for rate in rates] if is_fused else rates  # the fused kernels take no other dtype
        versions = [rate._version for rate in rates]
        rate_items = [(group, "lr", rate) for group, rate in zip(self._scheduled_groups, rates, strict=True)]
        with _replace_items([*self._items, *rate_items]), TensorScalarMode() if rates else nullcontext():
            yield
        if versions != [rate._version for rate in rates]:
            raise CandidateError("the optimizer modifies lr in place")

    def step(self, loss: Tensor) -> None:
        self._optimizer.clip_gradients()
        for optimizer, takes_closure in self._optimizer.iter_optimizers():
            if not takes_closure:
                optimizer.step()
                continue
            closure = _SinglePassClosure(loss, optimizer)
            with nullcontext() if calls_closure_first(optimizer) else closure:
                optimizer.step(closure.get_loss)  # type: ignore[arg-type]

    def update_host_state(self, update: int) -> None:
        if self._scheduled_groups:
            self._optimizer.set_rates(self._optimizer.get_rate_factor(update - 1))
        if self.counters:
            torch._foreach_copy_(self._host_counters, torch.stack(self.counters).cpu().unbind())
