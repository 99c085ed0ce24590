"""Definitions and stage schedules of the Hessian-free optimizers. `core.steppers.hessian_free` implements them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import sumprod
from typing import Any

from headway_workers.optimizers.base import Optimizer, Rule, RuleSettings
from headway_workers.options import Option
from headway_workers.schedules import MomentumSchedule


@dataclass(frozen=True)
class Stage:
    """A range of updates with fixed settings.

    The training set is split into `gradient_chunks` chunks for the gradient, and `curvature_chunks` for the curvature.
    """

    updates: int
    cg_steps: int
    mu: float  # capped by the run's mu_max
    gradient_chunks: int
    curvature_chunks: int
    get_rate_factor: Callable[[float], float] = lambda t: 1.0  # multiplies the run's epsilon
    weight_decay_factor: float = 1.0  # multiplies the run's weight decay
    has_line_search: bool = False


# Sutskever et al. (2013) specify stage lengths in CG steps. They omit the length of the second Curves stage, and state
# only that the last stage's weight decay is almost 0, so 5,000 updates and the factor 0.01 are Headway's choices. They
# describe the full-batch stages as a return to Martens's method, which is assumed to include its line search.
STAGES = {
    "curves": (
        Stage(5000, 50, 0.95, 16, 16),
        Stage(5000, 50, 0.999, 16, 16, get_rate_factor=lambda t: 500 / (t - 4000)),
        Stage(500, 200, 0.995, 1, 1, has_line_search=True),
        Stage(2500, 200, 0.995, 1, 1, weight_decay_factor=0.01, has_line_search=True),
    ),
    "mnist": (
        Stage(500, 50, 0.95, 20, 20),
        Stage(4500, 50, 0.995, 20, 20, get_rate_factor=lambda t: 250 / t),
        Stage(2500, 50, 0.995, 1, 20, has_line_search=True),
    ),
}


def get_stages(options: Mapping[str, Any]) -> tuple[Stage, ...]:
    """Return the named stage schedule, or a single stage built from `options`."""
    if options["stages"] in STAGES:
        return STAGES[options["stages"]]
    chunk_count, has_line_search = options["chunks"], options["line_search"]
    gradient_chunks = 1 if has_line_search else chunk_count
    return (Stage(0, options["cg_steps"], 1.0, gradient_chunks, chunk_count, has_line_search=has_line_search),)


def find_stage(options: Mapping[str, Any], update: int) -> tuple[Stage, float]:
    """Return the stage that contains `update`, and its learning rate factor. The last stage is unbounded."""
    t, end = update / (options["stage_scale"] or 1), 0
    for stage in get_stages(options):
        end += stage.updates
        if t < end:
            break
    return stage, stage.get_rate_factor(t)


class HessianFreeRule(Rule):
    """The sample and memory requirements of a Hessian-free update."""

    name = "hessian-free"
    state_copy_count = 24  # the CG vectors, and the iterates kept for backtracking

    def resolve_batch_size(self, options: Mapping[str, Any], batch_size: int, train_samples: int | None) -> int:
        if train_samples is None:
            return batch_size
        return max(1, train_samples // get_stages(options)[0].gradient_chunks)

    def count_resident_samples(self, options: Mapping[str, Any], batch_size: int, train_samples: int | None) -> int:
        min_chunk_count = min(stage.curvature_chunks for stage in get_stages(options))
        return 2 * (batch_size if train_samples is None else train_samples // min_chunk_count)

    def count_processed_samples(
        self, options: Mapping[str, Any], batch_size: int, train_samples: int | None, update_count: int
    ) -> int:
        stages = get_stages(options)
        ends = accumulate(stage.updates * (options["stage_scale"] or 1) for stage in stages[:-1])
        boundaries = [0, *(min(end, update_count) for end in ends), update_count]
        lengths = [end - start for start, end in pairwise(boundaries)]
        sample_counts = [
            batch_size * (2 + stage.cg_steps)
            if train_samples is None
            else train_samples * (2 / stage.gradient_chunks + stage.cg_steps / stage.curvature_chunks)
            for stage in stages
        ]
        return round(sumprod(lengths, sample_counts) / update_count)


def _build_hf_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    return RuleSettings(momentum, rule_options={**options, "stages": "none", "stage_scale": None, "line_search": True})


def _build_hf_momentum_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    unused_fields = _find_unused_fields(options, has_train_set=False)
    rule_options = {name: None if name in unused_fields else value for name, value in options.items()}
    return RuleSettings(momentum, rule_options={**rule_options, "line_search": False})


def _find_unused_fields(values: Mapping[str, Any], has_train_set: bool) -> set[str]:
    unused_fields = {"cg_steps", "chunks"} if values.get("stages") in STAGES else {"stage_scale"}
    return unused_fields | {"batch_size"} if has_train_set else unused_fields


def _build_options(cg_steps: int, chunk_count: int) -> tuple[Option, ...]:
    return (
        Option("cg_steps", int, cg_steps, "maximum CG steps per update", ge=1, le=10_000),
        Option("chunks", int, chunk_count, "number of training set chunks, used cyclically", ge=1, le=10_000),
        Option("damping", float, 45.0, "lambda at the first update", gt=0),
        Option("damping_factor", float, 2 / 3, "factor that decreases lambda; its inverse increases it", gt=0, le=1),
    )


_COMMON_ARGUMENTS: dict[str, Any] = {
    "rule": HessianFreeRule(),
    "family": "hessian-free",
    "find_unused_fields": _find_unused_fields,
    "ignored_fields": frozenset({"momentum_schedule", "finish", "clip_norm"}),
    "incomparable_fields": frozenset({"epsilon", "mu_max", "length"}),
}
_DEFAULTS = {"epsilon": [1.0], "mu_max": [0.95], "epsilon_schedule": ["constant"]}

OPTIMIZERS = (
    Optimizer(
        name="hf",
        summary="Martens's Hessian-free method",
        options=_build_options(cg_steps=250, chunk_count=8),
        defaults=_DEFAULTS | {"updates": [250]},
        build_settings=_build_hf_settings,
        **_COMMON_ARGUMENTS,
    ),
    Optimizer(
        name="hf-momentum",
        summary="momentum-like Hessian-free: minibatches without a line search",
        options=(
            *_build_options(cg_steps=50, chunk_count=20),
            Option("stages", str, "none", "a schedule that replaces cg_steps and chunks", choices=("none", *STAGES)),
            Option("stage_scale", float, 1.0, "multiplies the length of every stage", gt=0),
        ),
        defaults=_DEFAULTS | {"updates": [1000]},
        build_settings=_build_hf_momentum_settings,
        **_COMMON_ARGUMENTS,
    ),
)
