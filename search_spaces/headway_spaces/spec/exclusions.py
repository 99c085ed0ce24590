"""Parses the spec field `exclude`, a list of partial cells, and matches a single cell against it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import SpecError, format_value
from headway_spaces.spec import fields
from headway_spaces.spec.axes import Axis, RangeDistribution, get_value_key, remove_duplicates
from headway_spaces.spec.registry import Registry
from headway_spaces.spec.validators import parse_choice, parse_list, parse_mapping
from headway_workers.options import Option

_EXAMPLE = "{optimizer: cm, mu_max: [0.99, 0.999]}"


@dataclass(frozen=True)
class Condition:
    """The values of one cell key that an exclusion matches. A range without `count` is a closed interval."""

    axis: Axis

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        if isinstance(first := next(iter(self.axis)), RangeDistribution):
            return min(first.start, first.stop), max(first.start, first.stop)
        return None

    @cached_property
    def value_keys(self) -> frozenset[str]:
        return frozenset(map(get_value_key, self.axis))

    def matches_value(self, value: Any) -> bool:
        if self.interval:
            return isinstance(value, int | float) and self.interval[0] <= value <= self.interval[1]
        return get_value_key(value) in self.value_keys


@dataclass(frozen=True)
class Exclusion:
    """One entry of `exclude`. It matches the cells that satisfy all of its conditions."""

    conditions: dict[str, Condition]  # by cell key, such as `mu_max` or `benchmark.length`

    def matches_cell(self, values: Mapping[str, Any]) -> bool:
        values = fields.get_implicit_values(values) | dict(values)
        return all(key in values and condition.matches_value(values[key]) for key, condition in self.conditions.items())

    def to_document(self) -> dict[str, Any]:
        return fields.serialize_axes({key: condition.axis for key, condition in self.conditions.items()})


def parse_exclusions(raw: Any, registry: Registry) -> list[Exclusion] | None:
    """Parse the value of `exclude`. Return None for an empty list."""
    if raw == []:
        return None
    if len(entries := parse_list("exclude", raw)) > limits.MAX_EXCLUSIONS:
        hint = "Combine entries, using lists of values."
        raise SpecError("exclude", f"{len(entries):,} entries exceed the limit of {limits.MAX_EXCLUSIONS}. {hint}")
    options = _collect_options(registry)
    return [_parse_exclusion(f"exclude.{index}", entry, registry, options) for index, entry in enumerate(entries)]


def _collect_options(registry: Registry) -> dict[str, list[Option]]:
    """Return the declarations of each cell key. Several components can declare an option with the same name."""
    options = {name: [option] for name, option in fields.COMMON_FIELDS.items()}
    for parent, definitions in registry.components.items():
        prefix = "" if parent == "optimizer" else f"{parent}."
        for option in (option for definition in definitions.values() for option in definition.options):
            options.setdefault(prefix + option.name, []).append(option)
    return options


def _parse_exclusion(path: str, raw: Any, registry: Registry, options: Mapping[str, list[Option]]) -> Exclusion:
    if not isinstance(raw, dict) or not raw:
        raise SpecError(path, f"expected a partial cell such as {_EXAMPLE}, got {format_value(raw)}.")
    components = registry.components
    document: dict[str, Any] = {}
    for key, value in _iter_flattened_items(raw, components):
        ((name, value),) = parse_mapping(path, {key: value}, [*components, *options], fields.ALIASES).items()
        if name in document:
            raise SpecError(f"{path}.{name}", "the entry sets this field twice. Use one list of values.")
        document[name] = value
    conditions = {}
    for key, value in document.items():
        field = f"{path}.{key}"
        if key not in components:
            conditions[key] = Condition(_parse_values(field, value, options[key]))
        elif any(isinstance(item, dict) for item in parse_list(field, value)):
            raise SpecError(field, "a list can contain only names. Write one entry for each component with options.")
        else:
            conditions[key] = Condition(
                [parse_choice(field, item, components[key]) for item in parse_list(field, value)]
            )
    return Exclusion(conditions)


def _iter_flattened_items(raw: Mapping[str, Any], components: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the items of `raw`, converting `init: {name: sparse, fan_in: 5}` to the keys `init` and `init.fan_in`."""
    for key, value in raw.items():
        parent = fields.find_field_name(key, components)
        if parent is None or not isinstance(value, dict) or not value:
            yield key, value
            continue
        entry = fields.normalize_entry(value)
        if "name" in entry:
            yield parent, entry.pop("name")
        prefix = "" if parent == "optimizer" else f"{parent}."
        yield from _iter_flattened_items({prefix + name: item for name, item in entry.items()}, components)


def _parse_values(field: str, raw: Any, options: list[Option]) -> Axis:
    """Return the values of `raw` under each of `options` that accepts it."""
    if isinstance(raw, dict) and "distribution" in raw:
        raise SpecError(field, "a distribution cannot be excluded. Use values, or a range such as {from: 1, to: 2}.")
    axes = []
    for option in options:
        with suppress(SpecError):
            axes.append(fields.parse_field_axis(field, raw, option))
    first_axis, *other_axes = axes or [fields.parse_field_axis(field, raw, options[0])]
    if isinstance(raw, dict):
        return first_axis
    return remove_duplicates(value for axis in (first_axis, *other_axes) for value in axis)
