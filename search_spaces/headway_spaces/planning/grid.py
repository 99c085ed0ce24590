"""Expands axes into cells. A cell is a flat dict, with component options under keys such as `init.fan_in`."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.planning.exclusion_masks import GridMatcher, Mask
from headway_spaces.spec import fields
from headway_spaces.spec.axes import Axis, parse_axis
from headway_spaces.spec.exclusions import Exclusion
from headway_spaces.spec.fields import (
    COMMON_FIELDS,
    IMPLICIT_FIELDS,
    LENGTH_FIELDS,
    Axes,
    ComponentAxes,
    get_components,
)
from headway_workers.benchmarks.base import Benchmark
from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import TRIAL_RULE
from headway_workers.options import ComponentConfig, Option

CellValues = dict[str, Any]  # cells are identified by `get_cell_key`, in which key order is significant

# The last axis varies fastest, so the cells of a configuration are contiguous and ordered as in the papers' tables.
_AXIS_ORDER = (*(name for name in COMMON_FIELDS if name not in ("mu_max", "epsilon")), "mu_max", "epsilon")


@dataclass(frozen=True)
class Subgrid:
    """The resolved axes of one optimizer entry on one benchmark entry."""

    axes: Axes
    inherited_fields: frozenset[str]  # set at the top level of the spec
    entry_fields: frozenset[str]  # set in the optimizer entry
    definition: Optimizer
    exclusions: Sequence[Exclusion] = ()

    @property
    def benchmark(self) -> str:
        return get_components(self.axes["benchmark"])[0].name

    @property
    def optimizer(self) -> str:
        return str(next(iter(self.axes["optimizer"])))

    @cached_property
    def _inclusion_mask(self) -> Mask:
        check_unfiltered_size(_count_cells(self.axes))
        return ~GridMatcher().compute_mask(self.axes, self.exclusions)

    def count_cells(self) -> int:
        return int(self._inclusion_mask.sum()) if self.exclusions else _count_cells(self.axes)

    def iter_cells(self) -> Iterator[CellValues]:
        return _expand_axes("", self.axes, self._inclusion_mask.tolist() if self.exclusions else None)

    def iter_cell_groups(self, names: Container[str]) -> Iterator[tuple[CellValues, int]]:
        """Group the cells by their values of the fields `names`, and yield each group's first cell and its size."""
        if not self.exclusions:
            axes = {name: axis if name in names else _truncate_axis(axis) for name, axis in self.axes.items()}
            group_size = self.count_cells() // _count_cells(axes)
            yield from ((values, group_size) for values in _expand_axes("", axes))
            return
        groups: dict[str, list[CellValues]] = defaultdict(list)
        for values in self.iter_cells():
            groups[repr([item for item in values.items() if item[0].partition(".")[0] in names])].append(values)
        yield from ((group[0], len(group)) for group in groups.values())


def check_unfiltered_size(cell_count: int) -> None:
    """Raise `SpecError` if a grid of `cell_count` cells is too large to match against `exclude`."""
    if cell_count > limits.MAX_CELLS_BEFORE_EXCLUDE:
        size = f"{cell_count:,} cells before exclude, over the limit of {limits.MAX_CELLS_BEFORE_EXCLUDE:,}"
        raise SpecError("spec", f"the grid has {size}. Use fewer values.")


def _truncate_axis(axis: Axis) -> Axis:
    if isinstance(first := next(iter(axis)), ComponentAxes):
        return [replace(first, axes={name: _truncate_axis(option) for name, option in first.axes.items()})]
    return [first]


def _get_default_values(options: Iterable[Option]) -> dict[str, Any]:
    return {option.name: option.default for option in options if option.default is not None or option.nullable}


def _build_default_layers(benchmark: Benchmark, optimizer: Optimizer) -> list[Axes]:
    """Return the layers of default axes, in descending order of precedence."""
    benchmark_defaults = {name: value for name, value in benchmark.defaults.items() if name in COMMON_FIELDS}
    fallbacks = _get_default_values(option for name, option in COMMON_FIELDS.items() if name not in IMPLICIT_FIELDS)
    layers = (benchmark.optimizer_defaults.get(optimizer.name, {}), optimizer.defaults, benchmark_defaults, fallbacks)
    options = {option.name: [option] for option in optimizer.options}
    option_layer: Axes = {
        name: [list(value) if isinstance(value, tuple) else value]
        for name, value in _get_default_values(optimizer.options).items()
    }
    return [*(fields.parse_axes("", layer, options=options) for layer in layers), option_layer]


def _fill_options(field: str, entry: ComponentAxes, layers: list[Axes]) -> ComponentAxes:
    """Fill unset options of `entry` from a same-named entry in `layers`, or else from the component's defaults."""
    implicit_values = fields.get_implicit_values({field: entry.name})
    options = (option for option in entry.definition.options if f"{field}.{option.name}" not in implicit_values)
    axes: Axes = {name: [value] for name, value in _get_default_values(options).items()}
    for layer in reversed(layers):
        matches = [other for other in get_components(layer.get(field, [])) if other.name == entry.name]
        if len(matches) == 1 and not (entry.name == "step" and entry.axes.keys() & {"at_epochs", "at_updates"}):
            axes |= matches[0].axes
    return replace(entry, axes=axes | entry.axes)


class _SubgridFactory:
    """Builds the subgrids of one spec, caching the axes that they share."""

    def __init__(self, axes: Axes) -> None:
        self._axes, self._benchmarks = axes, fields.get_benchmarks(axes)
        self._default_layers: dict[tuple[str, str], list[Axes]] = {}
        self._option_axes: dict[tuple[str, str], Axis] = {}

    def iter_subgrids(self) -> Iterator[Subgrid]:
        for benchmark in get_components(self._axes["benchmark"]):
            for entry in fields.get_optimizer_entries(self._axes, self._benchmarks[benchmark.name]):
                yield self._build_subgrid(benchmark, entry)

    def _build_subgrid(self, benchmark: ComponentAxes, entry: ComponentAxes) -> Subgrid:
        optimizer = fields.get_optimizer(entry)
        if (key := (benchmark.name, entry.name)) not in self._default_layers:
            self._default_layers[key] = _build_default_layers(self._benchmarks[benchmark.name], optimizer)
        layers = [entry.axes, self._axes, *self._default_layers[key]]
        axes: Axes = {"benchmark": [_fill_options("benchmark", benchmark, [])], "optimizer": [entry.name]}
        options, inherited_fields = {option.name: option for option in optimizer.options}, set()
        for name in [*options, *_AXIS_ORDER]:
            if name in optimizer.ignored_fields:
                axes |= {name: [0.0]} if name == "mu_max" else {}
                continue
            is_length = name in LENGTH_FIELDS and optimizer.rule is not TRIAL_RULE
            exclusive_fields = LENGTH_FIELDS if is_length else (name,)
            layer_index = next((index for index, layer in enumerate(layers) if layer.keys() & exclusive_fields), None)
            if layer_index is None:
                _check_optional_field(name, self._benchmarks[benchmark.name], optimizer)
            elif name in layers[layer_index]:
                axis, default_layers = layers[layer_index][name], layers[max(layer_index + 1, 2) :]
                axes[name] = [_fill_options(name, item, default_layers) for item in get_components(axis)] or axis
                if layer_index == 1:
                    inherited_fields.add(name)
        axes |= {
            name: self._convert_option_axis(entry.name, options[name]) for name in inherited_fields & options.keys()
        }
        return Subgrid(axes, frozenset(inherited_fields), frozenset(entry.axes), optimizer)

    def _convert_option_axis(self, optimizer_name: str, option: Option) -> Axis:
        """Parse a top-level axis as `option`, since optimizers can declare one name with different types or bounds."""
        if (key := (optimizer_name, option.name)) not in self._option_axes:
            try:
                self._option_axes[key] = parse_axis(option.name, fields.serialize_axis(self._axes[option.name]), option)
            except SpecError as error:
                hint = f"This top-level value also applies to {optimizer_name}. Set it in each optimizer's entry."
                raise SpecError(option.name, f"{error.problems[0].message} {hint}") from None
        return self._option_axes[key]


def _check_optional_field(name: str, benchmark: Benchmark, optimizer: Optimizer) -> None:
    """Raise `SpecError` unless a cell can omit the field `name`, which has no value and no default."""
    if benchmark.trial_fields is not None:
        if name in benchmark.trial_fields:
            raise SpecError(name, f"the field is required, since {benchmark.name} has no default for it. Set a value.")
    elif name not in IMPLICIT_FIELDS:
        hint = f"Write optimizer: {{name: {optimizer.name}, {name}: ...}}."
        raise SpecError(name, f"{optimizer.name} has no default for this field on {benchmark.name}. {hint}")


def build_subgrids(axes: Axes) -> list[Subgrid]:
    """Return a subgrid per benchmark and optimizer entry. Precedence: optimizer entry, top level, defaults."""
    if (count := len(axes["benchmark"]) * len(axes.get("optimizer", [None]))) > limits.MAX_SUBGRIDS:
        message = f"{count:,} benchmark-optimizer pairs exceed the limit of {limits.MAX_SUBGRIDS:,}."
        raise SpecError("optimizer", message)
    return list(_SubgridFactory(axes).iter_subgrids())


def _count_cells(axes: Axes) -> int:
    sizes = (sum(_count_cells(entry.axes) for entry in get_components(axis)) or len(axis) for axis in axes.values())
    return math.prod(sizes)


def _expand_axes(prefix: str, axes: Axes, mask: Sequence[bool] | None = None) -> Iterator[CellValues]:
    factors = [
        [{name: entry.name} | options for entry in entries for options in _expand_axes(f"{name}.", entry.axes)]
        if (entries := get_components(axis))
        else [{prefix + name: value} for value in axis]
        for name, axis in axes.items()
    ]
    for combination in product(*factors) if mask is None else compress(product(*factors), mask):
        yield {key: value for part in combination for key, value in part.items()}


def get_component_config(values: Mapping[str, Any], field: str) -> ComponentConfig:
    """Return the component that a cell selects for `field`, with its options."""
    prefix = f"{field}."
    options = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
    return ComponentConfig(values[field], options)


def omit_implicit_values(values: CellValues) -> CellValues:
    """Return `values` without the keys that have their implicit value, such as `accumulate: 1`."""
    implicit_items = fields.get_implicit_values(values).items()
    if values.items().isdisjoint(implicit_items):
        return values
    return dict(item for item in values.items() if item not in implicit_items)


def get_cell_key(values: CellValues) -> str:
    """Return the identity of a cell. A key with its implicit value equals an absent key."""
    return repr(omit_implicit_values(values))


def get_series_key(values: CellValues) -> str:
    """Return a key that is the same for cells that differ only in their learning rate."""
    return get_cell_key(values | {"epsilon": None})
