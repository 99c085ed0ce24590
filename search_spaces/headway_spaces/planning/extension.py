"""Parses and applies extensions, which add values, seeds or budget to the spec of an existing sweep."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.planning.grid import build_subgrids
from headway_spaces.search_registry import SAMPLING_SEARCHES
from headway_spaces.spec import fields
from headway_spaces.spec.axes import Axis, GridRange, get_value_key, remove_duplicates
from headway_spaces.spec.fields import ALIASES, COMPONENTS, FIELDS, IMPLICIT_FIELDS, LENGTH_FIELDS, Axes, ComponentAxes
from headway_spaces.spec.loader import load_document
from headway_spaces.spec.model import RESERVED_NAMES, SETTING_PARSERS, Spec
from headway_spaces.spec.plugin_options import collect_plugin_options
from headway_spaces.spec.registry import BUILT_IN_REGISTRY, Registry
from headway_spaces.spec.validators import parse_choice, parse_mapping


@dataclass(frozen=True)
class Extension:
    """A validated extension."""

    axes: Axes
    seeds: list[int]
    budget: int | None
    cells: str  # the cells that receive the new seeds: all, table or best


def load_extension_document(content: bytes) -> dict[str, Any]:
    """Decode the JSON or YAML bytes of an extension."""
    return load_document(content, hint="Example extensions: 'epsilon: [0.3]' or 'seeds: [3, 4]'.")


def parse_extension(raw: Mapping[str, Any], registry: Registry = BUILT_IN_REGISTRY) -> Extension:
    """Validate a decoded extension, independently of the spec that it extends."""
    plugin_options = collect_plugin_options(registry.optimizers.values(), RESERVED_NAMES)
    values = parse_mapping("", raw, [*COMPONENTS, *FIELDS, *plugin_options, "seeds", "budget", "cells"], ALIASES)
    cells = parse_choice("cells", values.pop("cells", "all"), ("all", "table", "best"))
    if not values:
        raise SpecError("spec", "the extension adds nothing. Add values, such as 'epsilon: [0.3]', or seeds.")
    if cells != "all" and values.keys() != {"seeds"}:
        raise SpecError("cells", f"{cells} only adds seeds to winners. Extend the grid in a separate request.")
    seeds = SETTING_PARSERS["seeds"](values.pop("seeds")) if "seeds" in values else []
    budget = SETTING_PARSERS["budget"](values.pop("budget")) if "budget" in values else None
    return Extension(fields.parse_axes("", values, registry, plugin_options), seeds, budget, cells)


def apply_extension(spec: Spec, extension: Extension) -> Spec:
    """Return a spec with the cells and seeds of both `spec` and `extension`."""
    if spec.search in SAMPLING_SEARCHES and extension.axes:
        raise SpecError(next(iter(extension.axes)), f"{spec.search} samples its cells. Extend its budget or seeds.")
    if extension.budget and spec.budget and extension.budget < spec.budget:
        raise SpecError("budget", f"{extension.budget:,} is below the current {spec.budget:,}. Specify the new total.")
    if not spec.has_trial:
        fields.check_length_fields("", extension.axes)
    axes = dict(spec.axes)
    new_axes = _snap_floats(extension.axes, {get_value_key(value): value for value in _iter_floats(axes)})
    for name in sorted(new_axes, key=lambda name: name not in ("benchmark", "optimizer")):
        axes = _add_optimizers(axes, new_axes[name]) if name == "optimizer" else _add_values(axes, name, new_axes[name])
    seeds = list(dict.fromkeys([*(spec.seeds or ()), *extension.seeds]))
    return replace(spec, axes=axes, seeds=seeds, budget=extension.budget or spec.budget)


def _iter_floats(item: Any) -> Iterator[float]:
    if isinstance(item, float):
        yield item
    elif isinstance(item, ComponentAxes):
        yield from _iter_floats(item.axes)
    elif isinstance(item, dict | list | GridRange):
        for child in item.values() if isinstance(item, dict) else item:
            yield from _iter_floats(child)


def _snap_floats(item: Any, existing_values: Mapping[str, float]) -> Any:
    """Replace each float that differs only by rounding error from an existing value or a short decimal.

    Cells are identified by exact values. The short decimals cover defaults and learning rates added by `widen`.
    """
    if isinstance(item, float):
        key = get_value_key(item)
        new_value = existing_values.get(key, float(key) if math.isclose(item, float(key), rel_tol=1e-14) else item)
        return item if item < 1 <= new_value else new_value  # mu_max and the decay factors must stay below 1
    if isinstance(item, ComponentAxes):
        return replace(item, axes=_snap_floats(item.axes, existing_values))
    if isinstance(item, dict):
        return {name: _snap_floats(child, existing_values) for name, child in item.items()}
    return [_snap_floats(child, existing_values) for child in item] if isinstance(item, list) else item


def _merge_axis(name: str, old_axis: Axis, new_axis: Axis) -> Axis:
    if len(values := remove_duplicates([*old_axis, *new_axis])) > limits.MAX_RUNS:
        raise SpecError(name, f"the axis would have {len(values):,} values, over the limit of {limits.MAX_RUNS:,}.")
    return old_axis if len(values) == len(old_axis) else values


def _get_shared_optimizer_entries(axes: Axes) -> list[ComponentAxes]:
    first, *rest = (fields.get_optimizer_entries(axes, benchmark) for benchmark in fields.get_benchmarks(axes).values())
    if any(entries != first for entries in rest):
        raise SpecError("optimizer", "the benchmarks have different default optimizers. Submit a new, larger spec.")
    return first


def _add_optimizers(axes: Axes, new_axis: Axis) -> Axes:
    """Add optimizer entries. A new entry inherits unset fields from the first existing entry with the same name."""
    entries = _get_shared_optimizer_entries(axes)
    base_axes = {entry.name: entry.axes for entry in reversed(entries)}
    new_entries = fields.get_components(new_axis)
    new_entries = [replace(entry, axes=base_axes.get(entry.name, {}) | entry.axes) for entry in new_entries]
    return axes | {"optimizer": _merge_axis("optimizer", entries, new_entries)}


def _add_values(axes: Axes, name: str, new_axis: Axis) -> Axes:
    """Add values of field `name` to the optimizer entries that do not override it, or to all if all override it."""
    if name == "benchmark":
        return axes | {name: _merge_axis(name, axes[name], new_axis)}
    grids = [grid for grid in build_subgrids(axes) if name not in grid.definition.ignored_fields]
    grids = [grid for grid in grids if name in grid.axes or name in IMPLICIT_FIELDS]
    if not grids and (
        trials := [
            benchmark for benchmark in fields.get_benchmarks(axes).values() if benchmark.trial_fields is not None
        ]
    ):
        raise SpecError(name, f"the sweep of {trials[0].name} was submitted without this field. Submit a new spec.")
    if not grids:
        other_unit = "epochs" if name == "updates" else "updates"
        hint = f" The sweep's length is specified in {other_unit}." if name in LENGTH_FIELDS else ""
        raise SpecError(name, f"no optimizer of this sweep uses this field.{hint}")
    inheriting_grids = [grid for grid in grids if name not in grid.entry_fields]
    if inheriting_grids and name in axes:
        return axes | {name: _merge_axis(name, axes[name], new_axis)}
    defaults = [grid.axes.get(name, [IMPLICIT_FIELDS.get(name)]) for grid in inheriting_grids]
    is_trial = all(grid.optimizer == fields.TRIAL_OPTIMIZER_NAME for grid in grids)  # has no entry to set the field in
    if defaults and (is_trial or name not in LENGTH_FIELDS) and all(axis == defaults[0] for axis in defaults):
        return axes | {name: _merge_axis(name, defaults[0], new_axis)}
    target_keys = {(grid.optimizer, grid.entry_fields) for grid in inheriting_grids or grids}
    entries = _get_shared_optimizer_entries(axes)
    targets = [entry for entry in entries if (entry.name, frozenset(entry.axes)) in target_keys]
    new_entries = [replace(entry, axes=entry.axes | {name: new_axis}) for entry in targets]
    return axes | {"optimizer": _merge_axis("optimizer", entries, new_entries)}
