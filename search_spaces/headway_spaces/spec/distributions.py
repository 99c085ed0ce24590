"""The distributions that `random` and `tpe` sample from, and the `{distribution: NAME, ...}` syntax."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from statistics import NormalDist
from typing import Any

from headway_spaces.errors import SpecError
from headway_spaces.spec import validators
from headway_workers.options import Option

# The parameters of each numeric distribution, with their defaults. None marks a required parameter.
PARAMETER_DEFAULTS: dict[str, dict[str, float | None]] = {
    "uniform": {"from": None, "to": None},
    "int_uniform": {"from": None, "to": None},
    "log_uniform": {"from": None, "to": None},
    "normal": {"mu": 0.0, "sigma": 1.0},
    "log_normal": {"mu": 0.0, "sigma": 1.0},
    "beta": {"a": 1.0, "b": 1.0},
}
_TAIL_PROBABILITY = 1e-6  # truncates an unbounded distribution at 4.75 standard deviations
_PROBABILITY_TOLERANCE = 1e-6
_NUMBER_OPTION, _POSITIVE_OPTION = Option("", float, None, ""), Option("", float, None, "", gt=0)
_PROBABILITY_OPTION = Option("", float, None, "", ge=0, le=1)


class Distribution(ABC):
    """Converts between a field's values and fractions in [0, 1]. A distribution counts as one value of its axis."""

    @abstractmethod
    def get_value(self, fraction: float) -> Any:
        """Return the quantile at `fraction`."""

    @abstractmethod
    def get_fraction(self, value: Any) -> float | None:
        """Invert `get_value`. Return None if `value` is outside the distribution."""

    @abstractmethod
    def to_document(self) -> dict[str, Any]:
        """Return the distribution in spec syntax."""


@dataclass(frozen=True)
class CategoricalDistribution(Distribution):
    """Listed values, which are equally probable unless `probabilities` is set."""

    values: tuple[Any, ...]
    probabilities: tuple[float, ...] | None = None

    @cached_property
    def _cumulative_weights(self) -> list[float]:
        return list(accumulate(self.probabilities or [1] * len(self.values), initial=0))

    def get_value(self, fraction: float) -> Any:
        weights = self._cumulative_weights
        return self.values[min(bisect_right(weights, fraction * weights[-1]), len(self.values)) - 1]

    def get_fraction(self, value: Any) -> float | None:
        if value not in self.values:
            return None
        index, weights = self.values.index(value), self._cumulative_weights
        return (weights[index] + weights[index + 1]) / 2 / weights[-1]

    def to_document(self) -> dict[str, Any]:
        probabilities = {"probabilities": list(self.probabilities)} if self.probabilities else {}
        return {"distribution": "categorical", "values": list(self.values), **probabilities}


@dataclass(frozen=True)
class NumericDistribution(Distribution):
    """A distribution of `PARAMETER_DEFAULTS`. With `step`, samples are rounded to its nearest multiple."""

    name: str
    parameters: tuple[float, float]
    step: float | None
    is_integer: bool

    def _compute_quantile(self, fraction: float) -> float:
        first, second = self.parameters
        if self.name == "int_uniform":
            return min(first + math.floor(fraction * (second - first + 1)), second)
        if self.name == "uniform":
            return (1 - fraction) * first + fraction * second
        if self.name == "log_uniform":
            return math.exp((1 - fraction) * math.log(first) + fraction * math.log(second))
        fraction = min(max(fraction, _TAIL_PROBABILITY), 1 - _TAIL_PROBABILITY)
        if self.name == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(first, second, fraction))
        quantile = NormalDist(first, second).inv_cdf(fraction)
        return quantile if self.name == "normal" else math.exp(quantile)

    def _compute_probability(self, value: float) -> float:
        first, second = self.parameters
        if self.name == "int_uniform":
            return (value - first + 0.5) / (second - first + 1)
        if self.name == "uniform":
            return (value - first) / (second - first)
        if self.name == "normal":
            return NormalDist(first, second).cdf(value)
        if value <= 0:  # `step` rounded a positive sample to 0
            return 0.0
        if self.name == "beta":
            from scipy.special import betainc

            return float(betainc(first, second, min(value, 1)))
        if self.name == "log_uniform":
            return (math.log(value) - math.log(first)) / (math.log(second) - math.log(first))
        return NormalDist(first, second).cdf(math.log(value))

    @cached_property
    def _interquartile_range(self) -> float:
        return self._compute_quantile(0.75) - self._compute_quantile(0.25)

    def get_value(self, fraction: float) -> float:
        value = self._compute_quantile(fraction)
        if self.step:
            value = float(f"{round(value / self.step) * self.step:.12g}")
        elif resolution := min(self._interquartile_range, abs(value)):
            value = round(value, 4 - math.floor(math.log10(resolution)))
            if self.name.endswith("uniform"):
                value = min(max(value, self.parameters[0]), self.parameters[1])
        return round(value) if self.is_integer else float(value)

    def get_fraction(self, value: Any) -> float | None:
        if not isinstance(value, int | float) or not self.get_value(0) <= value <= self.get_value(1):
            return None
        return min(max(self._compute_probability(value), 0.0), 1.0)

    def to_document(self) -> dict[str, Any]:
        parameters = dict(zip(PARAMETER_DEFAULTS[self.name], self.parameters, strict=True))
        return {"distribution": self.name, **parameters, **({"step": self.step} if self.step else {})}


def _parse_categorical(field: str, raw: dict[str, Any], option: Option) -> CategoricalDistribution:
    fields = validators.parse_mapping(field, raw, ("distribution", "values", "probabilities"))
    items = validators.parse_list(f"{field}.values", fields.get("values", []))
    values = tuple(validators.parse_value(f"{field}.values", item, option) for item in items)
    if "probabilities" not in fields:
        return CategoricalDistribution(values)
    path = f"{field}.probabilities"
    items = validators.parse_list(path, fields["probabilities"])
    probabilities = [validators.parse_number(path, item, _PROBABILITY_OPTION) for item in items]
    if len(probabilities) != len(values) or abs(sum(probabilities) - 1) > _PROBABILITY_TOLERANCE:
        actual = f"{len(probabilities)} that sum to {sum(probabilities):g}"
        raise SpecError(path, f"expected {len(values)} probabilities that sum to 1, got {actual}.")
    possible_values = tuple(value for value, probability in zip(values, probabilities, strict=True) if probability)
    return CategoricalDistribution(possible_values, tuple(filter(None, probabilities)))


def parse_distribution(field: str, raw: dict[str, Any], option: Option) -> Distribution:
    """Parse a mapping with the key `distribution`. Every value that it can produce must be valid for `option`."""
    name = validators.parse_choice(f"{field}.distribution", raw["distribution"], [*PARAMETER_DEFAULTS, "categorical"])
    if name == "categorical":
        return _parse_categorical(field, raw, option)
    if option.value_type not in (int, float) or option.is_list:
        raise SpecError(field, f"{name} produces numbers, which this field does not take. Use categorical, or a list.")
    defaults = PARAMETER_DEFAULTS[name]
    fields = defaults | validators.parse_mapping(field, raw, ("distribution", *defaults, "step"))

    def parse_parameter(key: str) -> float:
        is_positive = key in ("sigma", "a", "b", "step") or name == "log_uniform"
        parameter_option = Option("", int, None, "") if name == "int_uniform" else _NUMBER_OPTION
        parameter_option = _POSITIVE_OPTION if is_positive else parameter_option
        return validators.parse_scalar(f"{field}.{key}", fields[key], parameter_option)

    first, second = map(parse_parameter, defaults)
    if "from" in defaults and not first < second:
        raise SpecError(field, f"the lower bound {first:g} must be below the upper bound {second:g}.")
    step = parse_parameter("step") if "step" in fields else None
    distribution = NumericDistribution(name, (first, second), step, option.value_type is int)
    try:
        for fraction in (0, 1):
            validators.parse_number(field, distribution.get_value(fraction), option)
    except (OverflowError, ValueError):
        raise SpecError(field, f"the values of this {name} distribution overflow. Use smaller parameters.") from None
    except SpecError as error:
        raise SpecError(field, f"{name} can produce an invalid value: {error.problems[0].message}") from None
    return distribution
