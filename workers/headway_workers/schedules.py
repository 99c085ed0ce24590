"""Momentum and learning rate as functions of the update t, which counts from 0."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headway_workers.options import MAX_UPDATES, ComponentConfig, ComponentDefinition, Option

Array = NDArray[np.float64]

CONSTANT = ComponentConfig("constant")
LOW_MOMENTUM = 0.9  # the momentum cap during `finish`, and the momentum of the first stage of `two-stage`


@dataclass(frozen=True, kw_only=True)
class ScheduleDefinition(ComponentDefinition):
    """A schedule. `compute_values` is vectorized over t; `formula` is its scalar Python source, for export.

    A plug-in has no `formula`, and has `compute_values` only in a process that has imported it.
    """

    compute_values: Callable[..., Array] | None
    formula: str | None

    def evaluate_at(self, t: Array, /, *arguments: float, **options: Any) -> Array:
        """Call `compute_values`, or raise `LookupError` for a plug-in that this process has not imported."""
        if self.compute_values is None:
            raise LookupError(f"The schedule plug-in {self.name} is not imported in this process.")
        return self.compute_values(t, *arguments, **options)


def _build_ramp(easing_function: Callable[[Array], Array]) -> Callable[..., Array]:
    def compute_ramp(t: Array, mu_max: float, updates: int, start: float, ramp: float) -> Array:
        progress = easing_function(np.minimum(t / max(ramp * updates - 1, 1), 1))
        return mu_max - (1 - progress) * max(mu_max - start, 0)

    return compute_ramp


_RAMP_PROGRESS_FORMULA = "min(t / max(ramp * updates - 1, 1), 1)"
_RAMP_OPTIONS = (
    Option("start", float, 0.5, "the momentum of the first update", ge=0, lt=1),
    Option("ramp", float, 0.5, "the ramp length as a fraction of the run", gt=0, le=1),
)

MOMENTUM_SCHEDULES = {
    definition.name: definition
    for definition in (
        ScheduleDefinition(
            name="constant",
            summary="constant mu_max",
            formula="mu_max",
            compute_values=lambda t, mu_max, updates: np.full_like(t, mu_max),
        ),
        ScheduleDefinition(
            name="sutskever",
            summary="min(1 - 1 / (2 (floor(t / period) + 1)), mu_max)",
            options=(Option("period", int, 250, "updates between increases", ge=1, le=MAX_UPDATES),),
            formula="min(1 - 0.5 / (t // period + 1), mu_max)",
            compute_values=lambda t, mu_max, updates, period: np.minimum(1 - 0.5 / (t // period + 1), mu_max),
        ),
        ScheduleDefinition(
            name="two-stage",
            summary="0.9 until switch, then mu_max",
            options=(Option("switch", int, 1000, "updates at 0.9", ge=0, le=MAX_UPDATES),),
            formula=f"{LOW_MOMENTUM} if t < switch else mu_max",
            compute_values=lambda t, mu_max, updates, switch: np.where(t < switch, LOW_MOMENTUM, mu_max),
        ),
        ScheduleDefinition(
            name="nesterov",
            summary="min(1 - 3 / (t + 5), mu_max)",
            formula="min(1 - 3 / (t + 5), mu_max)",
            compute_values=lambda t, mu_max, updates: np.minimum(1 - 3 / (t + 5), mu_max),
        ),
        ScheduleDefinition(
            name="linear",
            summary="linear ramp from start to mu_max",
            options=_RAMP_OPTIONS,
            formula=f"mu_max - (1 - {_RAMP_PROGRESS_FORMULA}) * max(mu_max - start, 0)",
            compute_values=_build_ramp(lambda x: x),
        ),
        ScheduleDefinition(
            name="cosine",
            summary="half a cosine from start to mu_max",
            options=_RAMP_OPTIONS,
            formula=f"mu_max - (1 + math.cos(math.pi * {_RAMP_PROGRESS_FORMULA})) / 2 * max(mu_max - start, 0)",
            compute_values=_build_ramp(lambda x: (1 - np.cos(np.pi * x)) / 2),
        ),
    )
}

# The schedule of SHB-DW. Only that optimizer selects it; it is not a valid `momentum_schedule`.
DESCENDING = ScheduleDefinition(
    name="descending",
    summary="max(mu_max decay^(t + 1), floor)",
    formula="max(mu_max * decay ** (t + 1), floor)",
    compute_values=lambda t, mu_max, updates, decay, floor: np.maximum(mu_max * decay ** (t + 1), floor),
)


@dataclass(frozen=True)
class MomentumSchedule:
    """A run's momentum, capped at `LOW_MOMENTUM` during the last `finish` updates."""

    mu_max: float
    schedule: ComponentConfig = CONSTANT
    finish: int = 0

    @property
    def definition(self) -> ScheduleDefinition:
        return DESCENDING if self.schedule.name == DESCENDING.name else MOMENTUM_SCHEDULES[self.schedule.name]

    def compute_values(self, t: Array, updates: int) -> Array:
        mu = self.definition.evaluate_at(t, self.mu_max, updates, **self.schedule.options)
        return np.where(t < updates - self.finish, mu, np.minimum(mu, LOW_MOMENTUM))

    def get_range(self, updates: int) -> tuple[float, float]:
        """Return the minimum and maximum momentum of a run. Schedules are monotonic, so the endpoints suffice."""
        finish_start = min(max(updates - self.finish, 1), updates)
        endpoints = [0, finish_start - 1, min(finish_start, updates - 1), updates - 1]
        mu = self.compute_values(np.array(endpoints, dtype=float), updates)
        return float(mu.min()), float(mu.max())

    def normalize(self, updates: int) -> "MomentumSchedule":
        """Return the simplest schedule with the same values, so that equal runs share a training."""
        minimum, maximum = self.get_range(updates)
        if minimum == maximum:
            return MomentumSchedule(maximum)
        if self.schedule.name in ("sutskever", "nesterov"):  # in these schedules mu_max is only a cap
            self = replace(self, mu_max=maximum)
        without_finish = replace(self, finish=0)
        return without_finish if self.finish and without_finish.get_range(updates)[1] <= LOW_MOMENTUM else self


def _compute_step_factors(
    t: Array, updates: int, at_updates: list[int], factor: float, min_factor: float = 0.0
) -> Array:
    return np.maximum(factor ** np.searchsorted(sorted(at_updates), t, side="right").astype(float), min_factor)


def _compute_cosine_factors(t: Array, updates: int, min_factor: float = 0.0) -> Array:
    return min_factor + (1 - min_factor) * (1 + np.cos(np.pi * t / updates)) / 2


def _compute_wsd_factors(t: Array, updates: int, decay: float = 1.0, min_factor: float = 0.0) -> Array:
    """Return factors that are exactly 1 until the decay starts, so that runs of different lengths share a prefix."""
    decay_updates = max(round(decay * updates, 6), 1)  # rounded because, for example, 0.07 * 100 is not exactly 7
    return 1 - (1 - min_factor) * np.maximum(1 - (updates - t) / decay_updates, 0)


MIN_FACTOR_OPTION = Option("min_factor", float, 0.0, "the fraction of epsilon at which the decay ends", ge=0, le=1)

BUILT_IN_RATE_SCHEDULES = {
    definition.name: definition
    for definition in (
        ScheduleDefinition(
            name="constant",
            summary="constant epsilon",
            formula="1",
            compute_values=lambda t, updates: np.ones_like(t),
        ),
        ScheduleDefinition(
            name="cosine",
            summary="half a cosine from epsilon to min_factor times epsilon",
            options=(MIN_FACTOR_OPTION,),
            formula="(1 + math.cos(math.pi * t / updates)) / 2",
            compute_values=_compute_cosine_factors,
        ),
        ScheduleDefinition(
            name="linear",
            summary="linear decay from epsilon to min_factor times epsilon",
            options=(MIN_FACTOR_OPTION,),
            formula="1 - t / updates",
            compute_values=_compute_wsd_factors,
        ),
        ScheduleDefinition(
            name="wsd",
            summary="warmup-stable-decay: constant epsilon, then linear decay over the last fraction of the run",
            options=(
                Option("decay", float, 0.2, "the decay length as a fraction of the run", gt=0, le=1),
                MIN_FACTOR_OPTION,
            ),
            formula="min((updates - t) / (decay * updates), 1)",
            compute_values=_compute_wsd_factors,
        ),
        ScheduleDefinition(
            name="step",
            summary="epsilon times factor at each step in at_epochs or at_updates",
            options=(
                Option("at_epochs", int, None, "epochs before each step", ge=1, le=MAX_UPDATES, is_list=True),
                Option("at_updates", int, None, "updates before each step", ge=1, le=MAX_UPDATES, is_list=True),
                Option("factor", float, 0.1, "learning rate multiplier per step", gt=0),
                MIN_FACTOR_OPTION,
            ),
            formula="factor ** sum(t >= at for at in at_updates)",
            compute_values=_compute_step_factors,
        ),
    )
}
RATE_SCHEDULES = dict(BUILT_IN_RATE_SCHEDULES)  # a worker adds the schedule plug-ins that it imports


@dataclass(frozen=True)
class LearningRateSchedule:
    """A run's learning rate. A `step` schedule must specify `at_updates`, not `at_epochs`."""

    epsilon: float
    schedule: ComponentConfig = CONSTANT
    warmup: int = 0

    @property
    def is_plugin(self) -> bool:
        """Whether the schedule is user code, in which case only a worker can call `compute_values`."""
        return self.schedule.name not in BUILT_IN_RATE_SCHEDULES

    @property
    def formula(self) -> str | None:
        """The Python source of the factor on `epsilon`, in terms of t, `updates` and the schedule's options."""
        if self.is_plugin:
            return None
        formula = RATE_SCHEDULES[self.schedule.name].formula
        if MIN_FACTOR_OPTION.name not in self.schedule.options:
            return formula
        is_floor = self.schedule.name == "step"
        return f"max({formula}, min_factor)" if is_floor else f"min_factor + (1 - min_factor) * ({formula})"

    def compute_values(self, t: Array, updates: int) -> Array:
        factor = RATE_SCHEDULES[self.schedule.name].evaluate_at(t, updates, **self.schedule.options)
        return self.epsilon * factor * np.minimum((t + 1) / max(self.warmup, 1), 1)
