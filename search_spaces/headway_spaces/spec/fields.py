"""Declares, parses and serializes the spec fields that can be swept."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from headway_spaces.errors import ErrorCollector, SpecError, format_value
from headway_spaces.spec.axes import Axis, Distribution, GridRange, parse_axis
from headway_spaces.spec.former_defaults import FORMER_DEFAULTS
from headway_spaces.spec.registry import BUILT_IN_REGISTRY, Registry
from headway_spaces.spec.validators import normalize_name, parse_choice, parse_list, parse_mapping
from headway_spaces.spec.warmup import WARMUP_OPTION, parse_warmup_axis
from headway_workers.benchmarks.base import Benchmark
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import TRIAL_RULE
from headway_workers.options import MAX_UPDATES, ComponentDefinition, Option
from headway_workers.schedules import BUILT_IN_RATE_SCHEDULES, MIN_FACTOR_OPTION

_FIELD_ALIASES = {"mu_max": ("momentum", "beta", "μ_max"), "epsilon": ("lr", "learning_rate", "ε")}
ALIASES = {alias: name for name, aliases in _FIELD_ALIASES.items() for alias in aliases}
LENGTH_FIELDS = ("updates", "epochs")  # mutually exclusive ways to set the run length
TRIAL_OPTIMIZER_NAME = "custom"
# The parameter through which a trial's loop receives each spec field.
TRIAL_PARAMETERS = {"epsilon": "lr", "mu_max": "momentum"} | {
    name: name for name in ("weight_decay", "batch_size", *LENGTH_FIELDS)
}
_PRECISIONS = ("auto", "float32", "float64", "tf32", "bfloat16")

COMMON_FIELDS = {
    option.name: option
    for option in (
        Option("mu_max", float, 0.0, "maximum momentum", ge=0, lt=1),
        Option("epsilon", float, None, "learning rate", gt=0),
        Option("momentum_schedule", str, "constant", "schedule that increases momentum to mu_max (cm, nag)"),
        Option("finish", int, 0, "final updates with momentum capped at 0.9 (cm, nag)", ge=0, le=MAX_UPDATES),
        Option("epsilon_schedule", str, "constant", "learning rate schedule"),
        WARMUP_OPTION,
        Option("weight_decay", float, 0.0, "L2 penalty on parameters of two or more dimensions", ge=0),
        Option("clip_norm", float, None, "maximum gradient norm", gt=0, nullable=True),
        Option("init", str, "torch", "weight initializer"),
        Option("init_scale", float, 1.0, "multiplies the initial parameters of two or more dimensions", ge=0),
        Option("batch_size", int, None, "samples per batch", ge=1, le=10**7),
        Option("accumulate", int, 1, "batches whose gradients are averaged in one update", ge=1, le=10**6),
        Option(
            "ema", float, None, "decay of a weight average, which adds the ema_* metrics", gt=0, lt=1, nullable=True
        ),
        Option("updates", int, None, "run length, in updates", ge=1, le=MAX_UPDATES),
        Option("epochs", int, None, "run length, in passes over the training set", ge=1, le=MAX_UPDATES),
        Option("eval_every", int, None, "evaluation interval, in updates", ge=1, le=MAX_UPDATES, nullable=True),
        Option("precision", str, "auto", "floating-point precision", choices=_PRECISIONS),
    )
}
_OPTIMIZER_OPTIONS = [option for optimizer in OPTIMIZERS.values() for option in optimizer.options]
# If several optimizers have an option with the same name, the first declaration defines the top-level field.
FIELDS = COMMON_FIELDS | {
    option.name: next(first for first in _OPTIMIZER_OPTIONS if first.name == option.name)
    for option in _OPTIMIZER_OPTIONS
}
# A cell has these keys only if its spec sets them, so that the cells of stored sweeps keep their identity.
IMPLICIT_FIELDS = {name: COMMON_FIELDS[name].default for name in ("accumulate", "ema")}
_IMPLICIT_SCHEDULE_VALUES = {f"epsilon_schedule.{MIN_FACTOR_OPTION.name}": MIN_FACTOR_OPTION.default}

# Fields whose value selects a component by name, optionally with options.
COMPONENTS = BUILT_IN_REGISTRY.components
PLUGIN_FIELDS = {"benchmark": "benchmark", "optimizer": "optimizer", "epsilon_schedule": "schedule"}  # field: kind

Axes = dict[str, Axis]


@dataclass(frozen=True)
class ComponentAxes:
    """A component entry of a spec: the component's name and the axes of its options."""

    name: str
    axes: Axes
    definition: ComponentDefinition = dataclasses.field(compare=False, repr=False)


def parse_axes(
    path: str,
    raw: Mapping[str, Any],
    registry: Registry = BUILT_IN_REGISTRY,
    options: Mapping[str, Sequence[Option]] = {},
) -> Axes:
    """Parse fields whose keys are already canonical. `path` prefixes the field names in errors.

    `options` has declarations that replace those in `FIELDS`. The first one that accepts a field's value parses it.
    """
    axes: Axes = {}
    errors = ErrorCollector()
    for name, value in raw.items():
        field = f"{path}.{name}".removeprefix(".")
        with errors.collect_errors():
            if name in COMPONENTS:
                axes[name] = [_parse_component(field, name, item, registry) for item in parse_list(field, value)]
            else:
                axes[name] = parse_field_axis(field, value, *(options.get(name) or [FIELDS[name]]))
    errors.raise_collected()
    return axes


def parse_field_axis(field: str, raw: Any, *options: Option) -> Axis:
    """Parse `raw` with the first of `options` that accepts it, or raise the error of the first."""
    if len(options) > 1:
        for option in options:
            with suppress(SpecError):
                return parse_axis(field, raw, option)
    return parse_warmup_axis(field, raw) if options[0] is WARMUP_OPTION else parse_axis(field, raw, options[0])


def check_length_fields(path: str, axes: Axes) -> None:
    """Raise `SpecError` if `axes` sets the length twice. Only a trial can have both fields."""
    if all(name in axes for name in LENGTH_FIELDS):
        raise SpecError(f"{path}.epochs".removeprefix("."), "updates and epochs both set the length. Remove one.")


def find_field_name(key: str, names: Iterable[str]) -> str | None:
    """Return the element of `names` that equals `key` after normalization, or None."""
    return next((name for name in names if normalize_name(name) == normalize_name(key)), None)


def get_implicit_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default of each key that applies to the cell `values` even if the cell omits it."""
    schedule = BUILT_IN_RATE_SCHEDULES.get(values.get("epsilon_schedule", ""))
    has_decay = schedule is not None and MIN_FACTOR_OPTION in schedule.options
    return IMPLICIT_FIELDS | _IMPLICIT_SCHEDULE_VALUES if has_decay else IMPLICIT_FIELDS


def get_components(axis: Axis) -> list[ComponentAxes]:
    """Return the component entries of `axis`, or an empty list for an axis of plain values."""
    is_component_axis = isinstance(axis, list) and axis and isinstance(axis[0], ComponentAxes)
    return cast(list[ComponentAxes], axis) if is_component_axis else []


def get_benchmarks(axes: Axes) -> dict[str, Benchmark]:
    """Return the definitions of the benchmarks in `axes`, keyed by name."""
    entries = get_components(axes["benchmark"])
    return {entry.name: entry.definition for entry in entries if isinstance(entry.definition, Benchmark)}


def get_optimizer_entries(axes: Axes, benchmark: Benchmark) -> list[ComponentAxes]:
    """Return the optimizer entries in `axes`, or the default entries of `benchmark` if there are none."""
    if benchmark.trial_fields is not None:
        optimizer = _define_trial_optimizer(benchmark.trial_fields)
        return [ComponentAxes(optimizer.name, {}, optimizer)]
    if "optimizer" not in axes:
        axes = parse_axes("", {"optimizer": benchmark.defaults["optimizer"]})
    return get_components(axes["optimizer"])


def _define_trial_optimizer(trial_fields: frozenset[str]) -> Optimizer:
    """Return the placeholder optimizer of a trial. `updates` applies to every trial, as the length of its curves."""
    return Optimizer(
        name=TRIAL_OPTIMIZER_NAME,
        summary="the trial's own training loop",
        rule=TRIAL_RULE,
        family=TRIAL_OPTIMIZER_NAME,
        ignored_fields=frozenset(COMMON_FIELDS.keys() - trial_fields - {"updates"}),
    )


def get_optimizer(entry: ComponentAxes) -> Optimizer:
    """Return the definition of an optimizer entry."""
    return cast(Optimizer, entry.definition)


def find_component_names(raw: Mapping[str, Any]) -> dict[str, set[str]]:
    """Return the normalized names that an unvalidated document gives for each field that accepts plug-ins."""
    entries = {field: _find_entries(raw, field) for field in PLUGIN_FIELDS}
    entries["epsilon_schedule"] += [
        schedule for optimizer in entries["optimizer"] for schedule in _find_entries(optimizer, "epsilon_schedule")
    ]
    return {
        field: {normalize_name(name) for entry in field_entries if isinstance(name := entry.get("name"), str)}
        for field, field_entries in entries.items()
    }


def _find_entries(raw: Mapping[str, Any], field: str) -> list[dict[str, Any]]:
    keys = [key for key in raw if normalize_name(key) == normalize_name(field)]
    return [normalize_entry(entry) for key in keys for entry in parse_list(key, raw[key])]


def normalize_entry(raw: Any) -> dict[str, Any]:
    """Return a component entry as a new mapping with a canonical `name` key."""
    if not isinstance(raw, dict):
        return {"name": raw}
    return {"name" if "name" not in raw and normalize_name(key) == "name" else key: raw[key] for key in raw}


def _parse_component(field: str, component_type: str, raw: Any, registry: Registry) -> ComponentAxes:
    entry, definitions = normalize_entry(raw), registry.components[component_type]
    if "name" not in entry:
        raise SpecError(
            field, f"{format_value(raw)} has no name. Write it as {{name: {next(iter(definitions))}, ...}}."
        )
    kind = PLUGIN_FIELDS.get(component_type)
    hint = f" Load a custom {kind} with --plugin FILE or HEADWAY_PLUGIN_DIR." if kind else ""
    definition = definitions[parse_choice(field, entry.pop("name"), definitions, hint)]
    name, path = definition.name, f"{field}.{definition.name}"
    options = {option.name: option for option in definition.options}
    if component_type != "optimizer":
        entry = parse_mapping(path, entry, options)
        if component_type == "benchmark":
            entry |= {key: options[key].default for key in FORMER_DEFAULTS.get(name, ()) if key not in entry}
        axes = {key: parse_axis(f"{path}.{key}", value, options[key]) for key, value in entry.items()}
        return ComponentAxes(name, axes, definition)
    entry = parse_mapping(path, entry, COMMON_FIELDS | options, ALIASES)
    optimizer = registry.optimizers[name]
    if ignored_field := min(entry.keys() & optimizer.ignored_fields, default=None):
        hint = f" {optimizer.momentum_hint}" if optimizer.momentum_hint else ""
        raise SpecError(f"{path}.{ignored_field}", f"{name} has no {ignored_field}. Remove it from this entry.{hint}")
    axes = parse_axes(path, entry, registry, {key: [option] for key, option in options.items()})
    check_length_fields(path, axes)
    return ComponentAxes(name, axes, definition)


def serialize_axes(axes: Axes) -> dict[str, Any]:
    """Convert axes to spec syntax; the inverse of `parse_axes`."""
    return {name: serialize_axis(axis) for name, axis in axes.items()}


def serialize_axis(axis: Axis) -> Any:
    """Convert one axis to spec syntax."""
    if isinstance(axis, GridRange):
        return axis.to_document()
    return _serialize_value(axis[0]) if len(axis) == 1 else [_serialize_value(value) for value in axis]


def _serialize_value(value: Any) -> Any:
    if isinstance(value, ComponentAxes):
        return {"name": value.name, **serialize_axes(value.axes)} if value.axes else value.name
    return value.to_document() if isinstance(value, Distribution) else value
