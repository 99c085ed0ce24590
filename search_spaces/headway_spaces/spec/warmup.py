"""The spec field `warmup`: an update count or, if it is below 1, a fraction of the run."""

from typing import Any

from headway_spaces.errors import SpecError, format_value
from headway_spaces.spec.axes import Axis, GridRange, RangeDistribution, parse_axis, remove_duplicates
from headway_spaces.spec.validators import parse_list, parse_number
from headway_workers.options import MAX_UPDATES, Option

_HELP = "learning rate warmup: a number of updates or, if below 1, a fraction of the run"
WARMUP_OPTION = Option("warmup", float, 0, _HELP, ge=0, le=MAX_UPDATES)
_COUNT_OPTION = Option("warmup", int, 0, _HELP, ge=0, le=MAX_UPDATES)


def parse_warmup_axis(field: str, raw: Any) -> Axis:
    """Parse an axis in which each update count is an int and each fraction is a float."""
    if not isinstance(raw, dict):
        return remove_duplicates(_parse_warmup(field, item) for item in parse_list(field, raw))
    axis = parse_axis(field, raw, WARMUP_OPTION)
    source = axis if isinstance(axis, GridRange) else axis[0]
    if isinstance(source, GridRange | RangeDistribution):
        endpoints = [source.start, source.stop]
    else:
        endpoints = [source] if isinstance(source, float) else [source.get_value(0), source.get_value(1)]
    if 0 < max(endpoints) < 1:
        return [value or 0 for value in axis]
    if "distribution" not in raw and not all(float(value).is_integer() for value in endpoints):
        hint = "Use two fractions below 1, or two integers."
        raise SpecError(field, f"the range has a fractional endpoint, but extends to {max(endpoints):g}. {hint}")
    return parse_axis(field, raw, _COUNT_OPTION)


def _parse_warmup(field: str, raw: Any) -> float:
    if (value := parse_number(field, raw, WARMUP_OPTION)).is_integer():
        return int(value)
    if value > 1:
        hint = "Use a number of updates, or a fraction of the run below 1."
        raise SpecError(field, f"{format_value(raw)} is not an integer. {hint}")
    return value


def count_warmup_updates(warmup: float, updates: int) -> int:
    """Convert a value of `warmup` to an update count, for a run of length `updates`."""
    return round(warmup * updates if warmup < 1 else warmup)
