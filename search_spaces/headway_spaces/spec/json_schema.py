"""Generates the JSON Schema of a canonical spec, for the OpenAPI document and for editors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headway_spaces import limits
from headway_spaces.spec.distributions import PARAMETER_DEFAULTS
from headway_spaces.spec.fields import ALIASES, COMPONENTS, FIELDS
from headway_spaces.spec.model import SEARCH_OPTIONS, SEED_OPTION, SETTING_GROUPS, SETTINGS
from headway_spaces.spec.target import TARGET_OPTIONS
from headway_spaces.spec.validators import get_type_adapter
from headway_workers.options import ComponentDefinition, Option

Schema = dict[str, Any]
PluginNames = Mapping[str, Sequence[str]]

_COUNT_SCHEMA = {"type": "integer", "minimum": 1}
_DISTRIBUTION_SCHEMA = {
    "type": "object",
    "properties": {"distribution": {"enum": [*PARAMETER_DEFAULTS, "categorical"]}},
    "required": ["distribution"],
}


def _build_object_schema(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _build_array_schema(item: Schema) -> Schema:
    return {"type": "array", "items": item, "minItems": 1}


def _build_union_schema(item: Schema, *alternatives: Schema) -> Schema:
    """Return a schema that accepts `item`, a list of `item`, or one of `alternatives`."""
    return {"anyOf": [item, _build_array_schema(item), *alternatives]}


def _build_value_schema(option: Option) -> Schema:
    scalar = get_type_adapter(option).json_schema()
    return {"description": option.help, **(_build_union_schema(scalar) if option.is_list else scalar)}


def _build_value_schemas(options: Iterable[Option]) -> Schema:
    return {option.name: _build_value_schema(option) for option in options}


def _build_axis_schema(option: Option, plugins: PluginNames) -> Schema:
    if option.name in COMPONENTS:
        return {"description": option.help, **_build_component_schema(option.name, plugins)}
    value = _build_value_schema(option)
    if option.value_type not in (int, float) or option.is_list:
        return {"description": option.help, **_build_union_schema(value, _DISTRIBUTION_SCHEMA)}
    range_fields = {"from": value, "to": value, "count": _COUNT_SCHEMA, "scale": {"enum": ["linear", "log"]}}
    range_schema = _build_object_schema(range_fields, "from", "to")
    return {"description": option.help, **_build_union_schema(value, range_schema, _DISTRIBUTION_SCHEMA)}


def _build_axis_schemas(options: Iterable[Option], plugins: PluginNames) -> Schema:
    schemas = {option.name: _build_axis_schema(option, plugins) for option in options}
    return schemas | {alias: schemas[name] for alias, name in ALIASES.items() if name in schemas}


def _build_component_schema(field: str, plugins: PluginNames) -> Schema:
    # Components share a schema only if their options are identical, since same-named options can differ in bounds.
    groups: dict[str, list[ComponentDefinition]] = defaultdict(list)
    for definition in COMPONENTS[field].values():
        groups[field if field == "optimizer" else repr(definition.options)].append(definition)
    variants: list[Schema] = [{"enum": list(COMPONENTS[field])}]
    for group in groups.values():
        axes = _build_axis_schemas(FIELDS.values() if field == "optimizer" else group[0].options, plugins)
        variants.append(_build_object_schema({"name": {"enum": [member.name for member in group]}, **axes}, "name"))
    if plugins.get(field):  # a plug-in's options are unavailable until its file is executed
        plugin_name = {"enum": list(plugins[field])}
        variants += [plugin_name, {"type": "object", "properties": {"name": plugin_name}, "required": ["name"]}]
    return _build_union_schema({"anyOf": variants})


def build_spec_schema(plugins: PluginNames | Sequence[str] = ()) -> Schema:
    """Return the JSON Schema of a spec. `plugins` lists additional component names to accept, by spec field."""
    plugins = plugins if isinstance(plugins, Mapping) else {"benchmark": plugins}
    seed_list = _build_array_schema(_build_value_schema(SEED_OPTION))
    mean_of_last = _build_object_schema({"mean_of_last": _COUNT_SCHEMA}, "mean_of_last")
    target_options = _build_value_schemas(TARGET_OPTIONS.values())
    properties = {
        "benchmark": _build_component_schema("benchmark", plugins),
        "optimizer": _build_component_schema("optimizer", plugins),
        **_build_axis_schemas(FIELDS.values(), plugins),
        **_build_value_schemas(SETTINGS.values()),
        **{name: _build_object_schema(_build_value_schemas(options)) for name, (_, options) in SETTING_GROUPS.items()},
        "seeds": {"description": SEED_OPTION.help, "anyOf": [_COUNT_SCHEMA, seed_list]},
        "select": {"anyOf": [{"enum": ["last", "best"]}, mean_of_last]},
        "tune": _build_union_schema({"type": "string"}),
        "time_limit": {"description": "seconds, or a duration such as 30m", "type": ["number", "string"]},
        "target": {
            "description": "adds the metric updates_to_target",
            "anyOf": [target_options["value"], _build_object_schema(target_options, "value")],
        },
        "exclude": {
            "description": "partial cells to omit",
            "type": "array",
            "items": {"type": "object", "minProperties": 1},
            "maxItems": limits.MAX_EXCLUSIONS,
        },
        "tags": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    search_options = {key: properties[name] for key, name in SEARCH_OPTIONS.items()}
    properties["search"] = {"anyOf": [properties["search"], _build_object_schema(search_options, "name")]}
    example = {"benchmark": "quadratic", "optimizer": ["cm", "nag"], "mu_max": [0.5, 0.9], "epsilon": [0.1, 1]}
    return {"title": "Spec", **_build_object_schema(properties, "benchmark"), "examples": [example]}


def build_extension_schema() -> Schema:
    """Return the JSON Schema of an extension."""
    spec_properties = build_spec_schema()["properties"]
    properties = {name: spec_properties[name] for name in (*COMPONENTS, *FIELDS, *ALIASES, "seeds", "budget")}
    properties["cells"] = {"description": "the cells that receive the new seeds", "enum": ["all", "table", "best"]}
    return {"title": "Extension", **_build_object_schema(properties), "examples": [{"epsilon": [0.3]}]}
