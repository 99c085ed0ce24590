"""Selects the two fields that a heat map shows, and maps their values to coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator

from headway.reports.formatting import format_field_value
from headway.reports.scales import compute_axis_limits, is_logarithmic, set_plain_ticks
from headway_spaces.results.models import CellResult

_MAX_TICKS, _MAX_TICK_LENGTH = 10, 24
_AXIS_LABELS = {"epsilon": "ε", "mu_max": "μ_max"}
_MOMENTUM_TICKS = (0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9999)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


@dataclass(frozen=True)
class FieldAxis:
    """The values of the tuned field `name` in `cells`. If `name` is None, all cells have one position."""

    name: str | None
    cells: Sequence[CellResult]

    @property
    def label(self) -> str:
        return _AXIS_LABELS.get(self.name, self.name.rpartition(".")[2]) if self.name else ""

    def get_value(self, cell: CellResult) -> Any:
        return cell.tuned_values.get(self.name) if self.name else None

    @cached_property
    def values(self) -> list[Any]:
        """The distinct values: numbers in ascending order, then the others in the order of the cells."""
        values = {repr(value): value for value in map(self.get_value, self.cells)}.values()
        return [*sorted(filter(_is_number, values)), *(value for value in values if not _is_number(value))]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {repr(value): index for index, value in enumerate(self.values)}

    @cached_property
    def _is_numeric(self) -> bool:
        return all(map(_is_number, self.values))

    def get_index(self, cell: CellResult) -> int:
        return self._indices[repr(self.get_value(cell))]

    def set_index_ticks(self, axis: Axis, rotation: float = 0) -> None:
        """Label `axis` for the coordinates of `get_index`."""
        indices = range(0, len(self.values) if self.name else 0, math.ceil(len(self.values) / _MAX_TICKS))
        format_tick = "{:.3g}".format if self._is_numeric and len(self.values) > _MAX_TICKS else format_field_value
        labels = (format_tick(self.values[index]) for index in indices)
        labels = (text if len(text) <= _MAX_TICK_LENGTH else f"…{text[1 - _MAX_TICK_LENGTH :]}" for text in labels)
        axis.set_ticks(indices, list(labels), rotation=rotation)

    def get_coordinate(self, cell: CellResult) -> float:
        """Return the position of `cell` in a scatter plot."""
        if not self._is_numeric:
            return self.get_index(cell)
        return -math.log10(1 - self.get_value(cell)) if self.name == "mu_max" else float(self.get_value(cell))

    def set_coordinate_ticks(self, axis: Axis) -> None:
        """Scale and label `axis` for the coordinates of `get_coordinate`."""
        if not self._is_numeric:
            self.set_index_ticks(axis)
        elif self.name == "mu_max":
            momenta = self.values if len(self.values) <= 4 else _MOMENTUM_TICKS
            axis.set_major_locator(FixedLocator([-math.log10(1 - mu) for mu in momenta]))
            axis.set_major_formatter(lambda value, _: f"{1 - 10**-value + 0:.6g}")
        else:
            low, high = compute_axis_limits(self.values)
            set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
            set_scale("log" if is_logarithmic(low, high) else "linear")
            set_plain_ticks(axis, low, high)


def select_field_axes(cells: Sequence[CellResult]) -> tuple[FieldAxis, FieldAxis, list[FieldAxis]]:
    """Return the x axis, the y axis, and the other fields that vary. Varying fields precede constant ones."""
    names = dict.fromkeys(name for cell in cells for name in cell.displayed_values)
    ordered_names = [
        *(name for name in _AXIS_LABELS if name in names),
        *(name for name in names if name not in _AXIS_LABELS),
    ]
    field_axes = [FieldAxis(name, cells) for name in ordered_names]
    shown_axes = sorted(field_axes, key=lambda axis: len(axis.values) == 1)[:2]
    shown_names = [axis.name for axis in shown_axes]
    x_axis, y_axis, *_ = *(axis for axis in field_axes if axis.name in shown_names), *[FieldAxis(None, cells)] * 2
    return x_axis, y_axis, [axis for axis in field_axes if axis.name not in shown_names and len(axis.values) > 1]
