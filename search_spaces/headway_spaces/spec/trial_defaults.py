"""Validates and completes a trial's `defaults`, so that `benchmark: NAME` is a complete spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headway_spaces.errors import Problem, SpecError
from headway_spaces.spec.distributions import Distribution
from headway_spaces.spec.fields import ALIASES, parse_axes, serialize_axes
from headway_spaces.spec.model import SETTING_PARSERS
from headway_spaces.spec.validators import parse_mapping

# For a parameter that has no default.
_FALLBACKS = {
    "epsilon": [0.1, 0.03, 0.01, 0.003, 0.001],
    "mu_max": 0.9,
    "weight_decay": 0.0,
    "batch_size": 64,
    "epochs": 10,
    "updates": 1000,
}


@dataclass(frozen=True)
class TrialDefaults:
    """`document` is in spec syntax. `probe_values` has one value of each field, for the run at submission."""

    document: dict[str, Any]
    metric: str | None
    probe_values: dict[str, Any]


def complete_trial_defaults(name: str, parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> TrialDefaults:
    """Merge the decorator's `defaults` over `parameters`, which has a default or None for each field of the loop."""
    try:
        fields = parse_mapping("", defaults, [*parameters, "updates", "seeds", "metric"], ALIASES)
        seeds = SETTING_PARSERS["seeds"](fields.pop("seeds", 1))
        if seeds != list(range(len(seeds))):
            raise SpecError("seeds", "expected a seed count. Only a spec can list individual seeds.")
        metric = SETTING_PARSERS["metric"](fields.pop("metric")) if "metric" in fields else None
        fallbacks = {field: _FALLBACKS[field] if value is None else value for field, value in parameters.items()}
        axes = parse_axes("", fallbacks | fields)
    except SpecError as error:
        first, *rest = (Problem(f"{name}'s defaults.{problem.field}", problem.message) for problem in error.problems)
        raise SpecError(first.field, first.message, *rest) from None
    # The smallest value is the least likely to diverge, and the fastest.
    probe_values = {
        field: min(value.get_value(0.5) if isinstance(value, Distribution) else value for value in axes[field])
        for field in parameters
    }
    return TrialDefaults(serialize_axes(axes) | {"seeds": len(seeds)}, metric, probe_values)
