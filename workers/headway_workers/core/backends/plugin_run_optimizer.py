"""Steps the optimizers of an `@optimizer` plug-in for one reference run."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.core.backends.run_optimizer import Closure, Groups, cache_schedule
from headway_workers.core.plugin_optimizer import apply_group_scales, create_optimizers
from headway_workers.core.task import Params
from headway_workers.plugin_error import PluginError
from headway_workers.schedules import CONSTANT


class PluginOptimizer:
    """The optimizers of an `@optimizer` plug-in, with the rate schedule and `clip_norm`."""

    def __init__(
        self, workload: Workload, run: RunHyperparameters, model: nn.Module, groups: Groups, update: int
    ) -> None:
        self.plugin_optimizers: Sequence[Optimizer] = create_optimizers(model, run)
        self._has_stepped = update > 0
        self._parameters, self._clip_norm = list(model.parameters()), run.clip_norm
        self.get_rate_factor = cache_schedule(replace(run.rate, epsilon=1.0), workload.updates)
        self._takes_closure = [bool(inspect.signature(item.step).parameters) for item in self.plugin_optimizers]
        apply_group_scales(self.plugin_optimizers, groups, run)
        self._call_mode_method("train")
        assert run.optimizer
        self._name, self._initial_rates = run.optimizer.name, self._get_rates()
        self.is_scheduled = run.rate.schedule.name != CONSTANT.name or run.rate.warmup > 1

    def _get_rates(self) -> list[float]:
        groups = (group for optimizer in self.plugin_optimizers for group in optimizer.param_groups)
        return [float(group["lr"]) for group in groups if group.get("lr") is not None]

    def _require_scheduled_rates(self, factor: float) -> None:
        pairs = zip(self._get_rates(), self._initial_rates, strict=False)  # an optimizer may add groups
        if not all(math.isclose(rate, factor * initial_rate, rel_tol=1e-5) for rate, initial_rate in pairs):
            raise PluginError(
                f"The optimizer {self._name} changes its own lr, which conflicts with the spec's schedule. "
                "Set epsilon_schedule: constant and warmup: 0, or move the change into a @schedule function."
            )

    def _call_mode_method(self, name: str) -> None:
        for optimizer in self.plugin_optimizers:
            if callable(method := getattr(optimizer, name, None)):
                method()

    def step(self, update: int, closure: Closure) -> None:
        def compute_clipped_gradients() -> Tensor:
            with torch.enable_grad():
                loss = closure()
            self.clip_gradients()
            return loss

        # Under a constant schedule, an optimizer that adapts its own `lr` is not overridden.
        if (factor := self.get_rate_factor(update)) != (self.get_rate_factor(update - 1) if update else 1):
            self.set_rates(factor)
        self._has_stepped = True
        loss = compute_clipped_gradients()  # SAM reads the gradients before it calls the closure
        try:
            for optimizer, takes_closure in self.iter_optimizers():
                if takes_closure:
                    optimizer.step(_skip_first_call(compute_clipped_gradients, loss, optimizer))
                else:
                    optimizer.step()
        except Exception:  # a matrix factorization, as in SOAP, raises on the values of a diverged run
            if self._is_finite(loss):
                raise
            for p in self._parameters:
                if p.requires_grad:
                    p.data.fill_(torch.nan)
        if self.is_scheduled:
            self._require_scheduled_rates(factor)

    def clip_gradients(self) -> None:
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._clip_norm)

    def iter_optimizers(self) -> Iterator[tuple[Optimizer, bool]]:
        """Yield each optimizer and whether it takes a closure. Each one finds the gradients that the first found."""
        gradients = [p.grad for p in self._parameters] if len(self.plugin_optimizers) > 1 else []
        for item in zip(self.plugin_optimizers, self._takes_closure, strict=True):
            for p, gradient in zip(self._parameters, gradients, strict=False):
                if p.grad is not gradient:  # an earlier optimizer has called the closure again, or `zero_grad`
                    p.grad = gradient
            yield item

    def set_rates(self, factor: float) -> None:
        for group in (group for optimizer in self.plugin_optimizers for group in optimizer.param_groups):
            if isinstance(rate := group.get("lr"), Tensor):
                rate.copy_(group.setdefault("initial_lr", rate.clone()) * factor)
            elif rate is not None:
                group["lr"] = group.setdefault("initial_lr", rate) * factor

    def _is_finite(self, loss: Tensor) -> bool:
        states = [list(optimizer.state.values()) for optimizer in self.plugin_optimizers]
        leaves = tree_leaves([loss, [(p, p.grad) for p in self._parameters if p.requires_grad], states])
        return all(leaf.to_dense().isfinite().all() for leaf in leaves if isinstance(leaf, Tensor))

    @contextmanager
    def move_to_theta(self) -> Iterator[None]:
        """Call `eval()` and `train()`, and undo the rounding error that the round trip leaves in the parameters."""
        if not self._has_stepped:  # `eval()` may need the state that the first step creates
            yield
            return
        optimizers = [optimizer for optimizer in self.plugin_optimizers if hasattr(optimizer, "eval")]
        parameters = [p for optimizer in optimizers for p in _iter_parameters(optimizer) if p.requires_grad]
        saved_values = [p.detach().clone() for p in parameters]
        self._call_mode_method("eval")
        yield
        self._call_mode_method("train")
        for p, values in zip(parameters, saved_values, strict=True):
            p.data.copy_(values)

    def move_to_checkpoint(self) -> AbstractContextManager[None]:
        return nullcontext()

    def state_dict(self) -> Params:
        return {}

    def load_state_dict(self, state: Params) -> None:
        pass


def _iter_parameters(optimizer: Optimizer) -> Iterator[Tensor]:
    return (p for group in optimizer.param_groups for p in group["params"])


def calls_closure_first(optimizer: Optimizer) -> bool:
    """Return whether `step` is known to call its closure before anything else."""
    return type(optimizer).__module__.startswith("torch.optim.")


def _skip_first_call(closure: Closure, loss: Tensor, optimizer: Optimizer) -> Callable[[], Any]:
    """Return a closure whose first call returns `loss`, unless `optimizer` has invalidated the gradients by then."""
    parameters = (
        [] if calls_closure_first(optimizer) else [p for p in _iter_parameters(optimizer) if p.grad is not None]
    )
    fingerprint, call_count = _compute_fingerprint(parameters), 0

    def call_closure() -> Tensor:
        nonlocal call_count
        call_count += 1
        if call_count > 1:
            return closure()
        has_gradients = any(p.grad is not None and (p.grad.is_sparse or p.grad.any()) for p in parameters)
        is_valid = not parameters or (has_gradients and _compute_fingerprint(parameters) == fingerprint)
        return loss if is_valid else closure()

    return call_closure


@torch.no_grad()
def _compute_fingerprint(parameters: list[Tensor]) -> Any:
    """Return the version counters, and the norms, which also reflect a write through `.data`."""
    return parameters and ([p._version for p in parameters], torch.stack(torch._foreach_norm(parameters)).tolist())
