"""Formats numbers, field values and cells as short strings."""

import math
import textwrap
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from headway_spaces.results.models import CellSummary, Interval

_UNLABELED_FIELDS = ("benchmark", "optimizer")
_FIELD_SYMBOLS = {"mu_max": "μ", "epsilon": "ε"}


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrap_chart_text(text: str) -> str:
    """Wrap and truncate a title or legend entry. Matplotlib's own wrapping would parse `$` in user text as math."""
    return textwrap.fill(text, 56, max_lines=3, placeholder=" …")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} s"


def _count_significant_digits(number: str) -> int:
    return len(Decimal(number).normalize().as_tuple().digits)


def format_field_value(value: Any) -> str:
    """Round a float with 10+ significant digits, as a range generates, to 6, unless fewer than 4 would remain."""
    if isinstance(value, float):
        exact_text, rounded_text = f"{value:.12g}", f"{value:.6g}"
        should_round = _count_significant_digits(exact_text) >= 10 and _count_significant_digits(rounded_text) >= 4
        return rounded_text if should_round else exact_text
    return "none" if value is None else replace_unprintable(str(value))


def _format_field(name: str, value: Any) -> str:
    text = format_field_value(value)
    return text if name in _UNLABELED_FIELDS else f"{_FIELD_SYMBOLS.get(name, name.rpartition('.')[2])} {text}"


def format_label(fields: Mapping[str, Any]) -> str:
    """Return the label of a configuration or cell, such as `nag, period 25, μ 0.9`."""
    return ", ".join(_format_field(name, value) for name, value in fields.items()) or "all"


def format_cell_label(cell: CellSummary) -> str:
    """Return the label of the configuration and the tuned values of `cell`."""
    return format_label(cell.configuration | cell.displayed_values)


def format_estimate(mean: float, ci95: Interval | None) -> str:
    """Format as `mean [low, high]`, since an interval on the log scale is not symmetric about its mean."""
    if ci95 is None or ci95[0] == ci95[1]:
        return f"{mean:.4g}"
    low, high = ci95
    # Use enough significant digits to show two digits of the interval's width.
    relative_width = high / max(abs(low), abs(high)) - low / max(abs(low), abs(high))
    digit_count = min(max(2, 2 + math.ceil(-math.log10(max(relative_width, 1e-15)) - 0.5)), 6)
    low_text, high_text = (f"{float(f'{bound:.{digit_count}g}'):g}" for bound in ci95)
    return f"{mean:.{max(4, digit_count)}g} [{low_text}, {high_text}]"


def format_inline_yaml(value: Any) -> str:
    """Format `value` in YAML flow style, abbreviating lists of more than 12 items."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_inline_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        items = value if len(value) <= 12 else [*value[:3], f"... {len(value) - 4:,} more ...", value[-1]]
        return f"[{', '.join(map(format_inline_yaml, items))}]"
    return format_field_value(value)
