"""Translates the `parameters` of a W&B sweep file into spec axes and options."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import ErrorCollector, SpecError, format_value
from headway_spaces.spec.axes import parse_axis
from headway_spaces.spec.distributions import Distribution, parse_distribution
from headway_spaces.spec.fields import COMMON_FIELDS
from headway_spaces.spec.model import SEED_OPTION
from headway_spaces.spec.validators import normalize_name, parse_choice, parse_list, parse_mapping, parse_scalar
from headway_workers.options import Option
from headway_workers.trials.script import ScriptParameter
from headway_workers.trials.spec_fields import SEED, find_spec_field

_BOUNDS, _MOMENTS = ("min", "max"), ("mu", "sigma")
# The spec's distribution and the accepted keys for each W&B distribution. A `q_` prefix adds the key `q`.
_DISTRIBUTIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    "uniform": ("uniform", _BOUNDS),
    "log_uniform": ("log_uniform", _BOUNDS),
    "log_uniform_values": ("log_uniform", _BOUNDS),
    "normal": ("normal", _MOMENTS),
    "log_normal": ("log_normal", _MOMENTS),
    "beta": ("beta", ("a", "b")),
}
_DISTRIBUTIONS |= {f"q_{name}": (target, (*keys, "q")) for name, (target, keys) in _DISTRIBUTIONS.items()}
_DISTRIBUTIONS |= {
    "int_uniform": ("int_uniform", _BOUNDS),
    "inv_log_uniform": ("log_uniform", _BOUNDS),
    "inv_log_uniform_values": ("log_uniform", _BOUNDS),
    "constant": ("", ("value",)),
    "categorical": ("", ("values", "probabilities")),
    "categorical_w_probabilities": ("", ("values", "probabilities")),
}
_NUMBER_OPTION = Option("", float, None, "")


@dataclass
class TranslatedParameters:
    """The parameters of one file. Each is in `fields` or in `option_axes`, in spec syntax."""

    script_parameters: list[ScriptParameter] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    option_axes: dict[str, Any] = field(default_factory=dict)
    options: list[Option] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # one value for each entry of `fields` except `seeds`
    combination_count: int = 1  # of the listed values


def _iter_leaves(key: str, raw: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yield (key for errors, path, definition) for each parameter that has no nested parameters."""
    if not isinstance(raw, dict) or not raw:
        raise SpecError(key, f"expected a mapping such as {{lr: {{values: [0.1, 0.01]}}}}, got {format_value(raw)}.")
    for name, definition in raw.items():
        if isinstance(definition, dict) and "parameters" in definition:
            nested = parse_mapping(f"{key}.{name}", definition, ["parameters"])["parameters"]
            yield from _iter_leaves(f"{key}.{name}.parameters", nested, (*parents, name))
        else:
            yield f"{key}.{name}", (*parents, name), definition


def _infer_distribution(key: str, raw: Any) -> str:
    if isinstance(raw, dict):
        if "distribution" in raw:
            return parse_choice(f"{key}.distribution", raw["distribution"], _DISTRIBUTIONS)
        if "value" in raw or "values" in raw:
            return "constant" if "value" in raw else "categorical"
        if raw.keys() & _BOUNDS:
            return "int_uniform" if all(type(raw.get(bound)) is int for bound in _BOUNDS) else "uniform"
    raise SpecError(
        key, f"expected a mapping with value, values, min and max, or distribution, got {format_value(raw)}."
    )


def _translate_distribution(key: str, name: str, raw: dict[str, Any], is_grid: bool) -> list[Any] | dict[str, Any]:
    """Return the values of a numeric distribution in a grid, or otherwise the distribution in spec syntax."""
    target, keys = _DISTRIBUTIONS[name]
    required_keys = {*raw, *(_BOUNDS if "min" in keys else ())}
    numbers = {
        item: parse_scalar(f"{key}.{item}", raw.get(item), _NUMBER_OPTION) for item in keys if item in required_keys
    }
    document: dict[str, Any] = {"distribution": target}
    if "min" in keys:
        low, high = numbers.pop("min"), numbers.pop("max")
        if low > high:
            raise SpecError(key, f"min ({low:g}) is above max ({high:g}). Swap them.")
        if name.endswith("log_uniform"):  # the bounds are natural logarithms, of 1 / x for inv_log_uniform
            if max(abs(low), abs(high)) > 700:
                raise SpecError(key, f"min and max of {name} are natural logarithms. Use {name}_values for values.")
            low, high = map(math.exp, (-high, -low) if name.startswith("inv") else (low, high))
        if target == "log_uniform" and low <= 0:
            raise SpecError(f"{key}.min", f"{name} requires a positive min, got {low:g}.")
        if name == "int_uniform":
            low, high = (parse_scalar(f"{key}.{bound}", raw[bound], Option("", int, None, "")) for bound in _BOUNDS)
        if low == high:
            return [low]
        document |= {"from": low, "to": high}
    if "q" in keys:
        step = numbers.pop("q", 1)
        document["step"] = int(step) if type(raw.get("q", 1)) is int else step
    document |= numbers
    parse_distribution(key, document, _NUMBER_OPTION)
    if not is_grid:
        return document
    if name not in ("int_uniform", "q_uniform"):
        raise SpecError(key, f"method: grid cannot enumerate {name}. List values, or use method: random or bayes.")
    step = document.get("step", 1)
    count = (
        high - low + 1 if name == "int_uniform" else math.ceil(min((high - low) / step, 1e18) - 1e-9)
    )  # excludes max
    if count > limits.MAX_RUNS:
        raise SpecError(key, f"the range has {count:,} values, over the limit of {limits.MAX_RUNS:,}.")
    values = [float(f"{low + index * step:.15g}") for index in range(count)]
    return list(map(int, values)) if type(step) is int and float(low).is_integer() else values


def _build_option(name: str, values: list[Any]) -> Option | None:
    """Return an option that passes each of `values` to the script unchanged, or None if there is none."""
    value_types, is_nullable = {type(value) for value in values if value is not None}, None in values
    if value_types == {str}:
        choices = tuple(dict.fromkeys(value for value in values if value is not None))
        names = [*map(normalize_name, choices), *["none"] * is_nullable]
        is_distinct = len(set(names)) == len(names)
        return Option(name, str, values[0], "", choices=choices, nullable=is_nullable) if is_distinct else None
    if value_types in ({bool}, {int}, {float}, {int, float}):
        if any(not abs(value) <= 2**53 for value in values if value is not None):  # a spec parses numbers as floats
            return None
        value_type = float if float in value_types else value_types.pop()
        return Option(name, value_type, values[0] and value_type(values[0]), "", nullable=is_nullable)
    return None


def _get_typical_value(key: str, axis: Any, option: Option) -> Any:
    """Return the first value of a list, or the median of a distribution. Raise `SpecError` if `axis` is invalid."""
    value = next(iter(parse_axis(key, axis, option)))
    return value.get_value(0.5) if isinstance(value, Distribution) else value


def _add_field(result: TranslatedParameters, name: str, axis: Any, option: Option) -> bool:
    """Add `axis` as the spec field `name`. Return False if the field is taken, or cannot hold the values."""
    if option.value_type not in (int, float) or option.nullable:
        return False
    try:
        if name == SEED:
            seeds = [parse_scalar(name, seed, SEED_OPTION) for seed in parse_list(name, axis)]
            return option.value_type is int and result.fields.setdefault("seeds", seeds) is seeds
        if name in result.fields or (COMMON_FIELDS[name].value_type is int and option.value_type is float):
            return False
        default = _get_typical_value(name, axis, COMMON_FIELDS[name])
        result.defaults[name], result.fields[name] = min(axis) if isinstance(axis, list) else default, axis
    except SpecError:
        return False
    return True


def _add_parameter(result: TranslatedParameters, key: str, path: tuple[str, ...], raw: Any, is_grid: bool) -> None:
    distribution = _infer_distribution(key, raw)
    raw = parse_mapping(key, raw, ("distribution", *_DISTRIBUTIONS[distribution][1]))
    name, taken_names = ".".join(path), {"name", *(normalize_name(option.name) for option in result.options)}
    while normalize_name(name) in taken_names:
        name += "_"
    axis: Any
    if distribution == "constant":
        axis = [raw.get("value")]
    elif distribution.startswith("categorical"):
        axis = parse_list(f"{key}.values", raw.get("values", []))
    else:
        axis = _translate_distribution(key, distribution, raw, is_grid)
    is_json = False
    if isinstance(axis, dict):
        is_integer = distribution == "int_uniform" or type(axis.get("step")) is int
        option = Option(name, int if is_integer else float, None, "")
    else:
        result.combination_count *= len(axis)
        if (typed_option := _build_option(name, axis)) is None:
            axis, is_json = list(map(json.dumps, axis)), True
        # Choices are matched without regard to case, so texts that differ only in case need a free string.
        option = typed_option or _build_option(name, axis) or Option(name, str, axis[0], "")
        if "probabilities" in raw:
            if is_grid:
                raise SpecError(f"{key}.probabilities", "method: grid trains every value. Remove probabilities.")
            axis = {"distribution": "categorical", "values": axis, "probabilities": raw["probabilities"]}
    option = replace(option, default=_get_typical_value(key, axis, option))
    source = find_spec_field(path[-1].rpartition(".")[2])
    if not (source and _add_field(result, source, axis, option)):
        source, result.option_axes[name] = f"benchmark.{name}", axis
        result.options.append(option)
    result.script_parameters.append(ScriptParameter(path, source, is_json))


def translate_parameters(raw: Any, is_grid: bool) -> TranslatedParameters:
    """Translate every parameter, or raise a `SpecError` that names each key that cannot be translated."""
    result, errors = TranslatedParameters(), ErrorCollector()
    for key, path, definition in _iter_leaves("parameters", raw):
        with errors.collect_errors():
            _add_parameter(result, key, path, definition, is_grid)
    errors.raise_collected()
    return result
