"""Axes of swept fields: a list of values, an evenly spaced range, or a distribution to sample from."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.spec import validators
from headway_spaces.spec.distributions import Distribution as Distribution
from headway_spaces.spec.distributions import parse_distribution
from headway_workers.options import Option


@dataclass(frozen=True)
class GridRange:
    """`count` values from `start` to `stop`, inclusive. Iteration is lazy, so size limits can be checked first."""

    start: float
    stop: float
    count: int
    scale: str
    is_integer: bool

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[float]:
        return (self.get_value(index / max(self.count - 1, 1)) for index in range(self.count))

    def get_value(self, fraction: float) -> float:
        """Return the value at `fraction` of the range, from 0 to 1, rounded to 12 significant digits."""
        if fraction in (0, 1):
            return self.stop if fraction else self.start
        if self.scale == "log":
            value = math.exp((1 - fraction) * math.log(self.start) + fraction * math.log(self.stop))
        else:
            value = (1 - fraction) * self.start + fraction * self.stop
        low, high = sorted((self.start, self.stop))
        return round(value) if self.is_integer else min(max(float(f"{value:.12g}"), low), high)

    def to_document(self) -> dict[str, Any]:
        return {"from": self.start, "to": self.stop, "count": self.count, "scale": self.scale}


@dataclass(frozen=True)
class RangeDistribution(Distribution):
    """A range without `count`, which a search samples from."""

    start: float
    stop: float
    scale: str
    is_integer: bool
    is_momentum: bool  # the log scale applies to 1 - mu, so that 0.9, 0.99 and 0.999 are evenly spaced

    def _apply_scale(self, value: float) -> float:
        return value if self.scale == "linear" else math.log(1 - value if self.is_momentum else value)

    def get_value(self, fraction: float) -> float:
        """Return the rounded value at `fraction` of the range, from 0 to 1."""
        value = (1 - fraction) * self._apply_scale(self.start) + fraction * self._apply_scale(self.stop)
        if self.scale == "log":
            value = float(f"{math.exp(value):.4g}")
            value = round(1 - value, 15) if self.is_momentum else value
        elif not self.is_integer:
            value = round(value, 4 - math.floor(math.log10(abs(self.stop - self.start))))
        low, high = sorted((self.start, self.stop))
        return min(max(round(value) if self.is_integer else value, low), high)

    def get_fraction(self, value: Any) -> float | None:
        """Invert `get_value`. Return None if `value` is outside the range."""
        if not isinstance(value, int | float) or not min(self.start, self.stop) <= value <= max(self.start, self.stop):
            return None
        start, stop = self._apply_scale(self.start), self._apply_scale(self.stop)
        return (self._apply_scale(value) - start) / (stop - start)

    def to_document(self) -> dict[str, Any]:
        return {"from": self.start, "to": self.stop, "scale": self.scale}


Axis = list[Any] | GridRange

_COUNT_OPTION = Option("count", int, None, "", ge=1, le=limits.MAX_RUNS)


def _parse_range(field: str, raw: Any, option: Option) -> Axis:
    fields = validators.parse_mapping(field, raw, ("from", "to", "count", "scale"))
    if missing_keys := [key for key in ("from", "to") if key not in fields]:
        example = "{from: 1e-4, to: 1e-1, count: 7, scale: log}"
        raise SpecError(field, f"the range has no '{missing_keys[0]}'. Example: {example}.")
    start, stop = (validators.parse_number(f"{field}.{key}", fields[key], option) for key in ("from", "to"))
    is_sampled, is_integer = "count" not in fields, option.value_type is int
    is_momentum = is_sampled and option.name == "mu_max"
    default_scale = "log" if is_sampled and option.name in ("mu_max", "epsilon") else "linear"
    scale = validators.parse_choice(f"{field}.scale", fields.get("scale", default_scale), ("linear", "log"))
    if scale == "log" and min(start, stop) <= 0 and not is_momentum:
        raise SpecError(field, f"a log range requires positive endpoints, got {min(start, stop)}. Use scale: linear.")
    if is_sampled:
        return [start if math.isclose(start, stop) else RangeDistribution(start, stop, scale, is_integer, is_momentum)]
    count = validators.parse_scalar(f"{field}.count", fields["count"], _COUNT_OPTION)
    if count == 1 and start != stop:
        raise SpecError(f"{field}.count", "1 value cannot include both endpoints. Use 2 or more.")
    return GridRange(start, stop, count, scale, is_integer)


def parse_axis(field: str, raw: Any, option: Option) -> Axis:
    """Parse a single value, a list, a range or a distribution into an axis without duplicates."""
    if isinstance(raw, dict) and "distribution" in raw:
        return [parse_distribution(field, raw, option)]
    if isinstance(raw, dict) and option.value_type in (int, float) and not option.is_list:
        return _parse_range(field, raw, option)
    items = validators.parse_list(field, raw)
    if option.is_list and not all(isinstance(item, list) for item in items):
        items = [items]
    return remove_duplicates(validators.parse_value(field, item, option) for item in items)


def get_value_key(item: Any) -> str:
    """Return a key that is equal for floats that agree to 12 significant digits, the precision of a range."""
    if isinstance(item, list):
        return repr([get_value_key(element) for element in item])
    return f"{item:.12g}" if isinstance(item, float) else repr(item)


def remove_duplicates(values: Iterable[Any]) -> list[Any]:
    """Keep the first of the values that differ only by rounding error, such as 0.3 and 0.1 + 0.2."""
    unique_values: dict[str, Any] = {}
    for item in values:
        unique_values.setdefault(get_value_key(item), item)
    return list(unique_values.values())
