"""Base classes of optimizer definitions and update rules. This package does not import torch at run time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from headway_workers.options import ComponentConfig, ComponentDefinition
from headway_workers.schedules import MomentumSchedule

if TYPE_CHECKING:
    from torch import Tensor, nn


Hyperparams = Mapping[str, "Tensor"]
State = Mapping[str, "Tensor"]


class Rule(ABC):
    """A parameter update rule. Optimizers with the same rule and rule options can share a stack."""

    name: str
    is_first_order = False  # only first-order runs can be raced, and can train on the reference backend

    @property
    @abstractmethod
    def state_copy_count(self) -> int:
        """The size of the optimizer state, as a multiple of the parameter count."""

    def resolve_batch_size(self, options: Mapping[str, Any], batch_size: int, train_samples: int | None) -> int:
        """Return the number of samples per gradient, which determines the length of an epoch."""
        return batch_size

    def count_resident_samples(self, options: Mapping[str, Any], batch_size: int, train_samples: int | None) -> int:
        """Return the number of samples whose activations are in memory simultaneously."""
        return batch_size

    def count_processed_samples(
        self, options: Mapping[str, Any], batch_size: int, train_samples: int | None, update_count: int
    ) -> int:
        """Return an upper bound on the samples processed per update, averaged over a run."""
        return batch_size


class FirstOrderRule(Rule):
    """A rule that requires one gradient per update.

    The methods receive one parameter at a time, flattened to [run, n]. `state` has one tensor of that shape per name
    in `slots`, initialized to zero. `hyperparams` holds [run, 1] tensors: `mu`, `epsilon`, `t` (from 0) and the run's
    constants. `coefficients` is the result of `compute_coefficients`.
    The reference backend passes a `TensorList` instead of each tensor, and floats in `coefficients`. The fused dense
    kernels pass symbols, which support the tensor methods that `core.kernels.epilogues` lists.

    A rule that needs a parameter's shape sets `matrix_slots`, and implements `find_hidden_matrices` and
    `apply_matrix_update`. `headway export` copies the methods into one class, so they cannot use `super()` or globals.
    """

    is_first_order = True
    slots: tuple[str, ...]
    matrix_slots: tuple[str, ...] | None = None  # replaces `slots` for a hidden matrix; None if there is no such update

    @property
    def state_copy_count(self) -> int:
        return len(self.slots)

    def compute_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        """Return `hyperparams` extended with the coefficients that all parameters share in one update."""
        return hyperparams

    def get_lookahead(self, state: State, coefficients: Hyperparams) -> tuple[Tensor, Tensor]:
        """Return (d, c), for a gradient at theta + c d. Called only if `coefficients` has `lookahead`."""
        raise NotImplementedError

    def apply_weight_decay(
        self, theta: Tensor, point: Tensor, g: Tensor, weight_decay: Tensor, coefficients: Hyperparams
    ) -> None:
        """Apply weight decay in place: g <- g + weight_decay point, where `g` is the gradient at `point`."""
        g.addcmul_(point, weight_decay)

    @abstractmethod
    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        """Update `theta` and `state` in place. `g` may be overwritten."""

    def find_hidden_matrices(self, model: nn.Module) -> set[nn.Parameter]:
        """Return the parameters of `model` that take `apply_matrix_update`."""
        return set()

    def apply_matrix_update(
        self, theta: Tensor, g: Tensor, state: State, weight_decay: Tensor, coefficients: Hyperparams
    ) -> None:
        """Update a hidden matrix, in place of `apply_weight_decay` and `apply_update`.

        `theta`, `g` and `state` are [run, *shape] tensors on both backends. `weight_decay` and `coefficients` broadcast
        to that shape.
        """
        raise NotImplementedError

    def list_method_names(self) -> list[str]:
        """Return the names of the methods that an exported copy of this rule needs."""
        names = [name for cls in reversed(type(self).__mro__) for name in vars(cls) if callable(getattr(cls, name, 0))]
        excluded_names = {*dir(Rule), "list_method_names"}
        if self.matrix_slots is None:
            excluded_names |= {"find_hidden_matrices", "apply_matrix_update"}
        return [name for name in dict.fromkeys(names) if name not in excluded_names]


@dataclass(frozen=True)
class RuleSettings:
    """The inputs of a rule for one cell. An omitted constant defaults to 0."""

    momentum: MomentumSchedule
    constants: Mapping[str, float] = field(default_factory=dict)
    rule_options: Mapping[str, Any] = field(default_factory=dict)


MOMENTUM_FIELDS = frozenset({"mu_max", "momentum_schedule", "finish"})


@dataclass(frozen=True, kw_only=True)
class Optimizer(ComponentDefinition):
    """The definition of an optimizer that a spec can select by name.

    Attributes:
        defaults: Default values of spec fields. These values override a benchmark's `defaults`, and are overridden by
            the benchmark's `optimizer_defaults`.
        incomparable_fields: The spec fields (`epsilon`, `mu_max`, `length`) whose values are not comparable with those
            of SGD with momentum.
        momentum_hint: For an optimizer without momentum, names its variants with momentum in errors and warnings.
        settings_fields: The spec fields whose values `build_settings` receives in addition to the options.
        find_unused_fields: Returns the fields that have no effect, given a cell's values and whether the benchmark
            has a fixed training set.
    """

    rule: Rule
    family: str
    ignored_fields: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    incomparable_fields: frozenset[str] = frozenset()
    momentum_hint: str | None = None
    settings_fields: tuple[str, ...] = ()
    build_settings: Callable[[MomentumSchedule, Mapping[str, Any]], RuleSettings] = RuleSettings
    find_unused_fields: Callable[[Mapping[str, Any], bool], set[str]] = lambda values, has_train_set: set()

    def build_rule_config(self, settings: RuleSettings) -> ComponentConfig:
        return ComponentConfig(self.rule.name, settings.rule_options)
