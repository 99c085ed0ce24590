"""Parses and validates the value of a single spec field."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError, WithJsonSchema

from headway_spaces import limits
from headway_spaces.errors import SpecError, format_value, suggest_name
from headway_workers.options import Option

_FINITE_FLOAT = TypeAdapter(FiniteFloat)
_COMMA_HINT = "Write decimals with a point (0.9), thousands without a comma (50000), and lists as [0.9, 0.99]"
_BOUND_LABELS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
# The longest name of each unit comes first, since the pattern tries them in order.
_UNIT_NAMES = {1: "second sec s", 60: "minute min m", 3600: "hour hr h", 86400: "day d"}
_SECONDS_PER_UNIT = {unit: seconds for seconds, names in _UNIT_NAMES.items() for unit in names.split()}
_TERM_PATTERN = rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS_PER_UNIT)})(?:(?<=[a-z]{{2}})s)? ?"
_DURATION_OPTION = Option("seconds", float, None, "", gt=0, le=10**9)


def get_type_adapter(option: Option) -> TypeAdapter[Any]:
    """Return the cached pydantic adapter that validates one scalar of `option` and generates its JSON Schema."""
    bounds = (option.ge, option.gt, option.le, option.lt)
    return _build_type_adapter(option.value_type, option.choices, option.nullable, *bounds)


@cache
def _build_type_adapter(value_type: Any, choices: tuple[str, ...], is_nullable: bool, *bounds: Any) -> TypeAdapter[Any]:
    ge, gt, le, lt = bounds
    annotation: Any = Annotated[value_type, Field(ge=ge, gt=gt, le=le, lt=lt)]
    if choices:
        annotation = Literal[choices]
    elif value_type is str:
        # The bounds apply to the length after whitespace is stripped, which JSON Schema cannot express.
        annotation = Annotated[str, Field(min_length=ge, max_length=le), WithJsonSchema({"type": "string"})]
    return TypeAdapter(annotation | None if is_nullable else annotation)


def normalize_name(name: str) -> str:
    """Return the key by which names are compared: `NAG` becomes `nag`, and `shb_dw` becomes `shb-dw`."""
    return name.strip().casefold().replace("_", "-").replace(" ", "-")


def parse_choice(field: str, raw: Any, names: Iterable[str], extra_hint: str = "") -> str:
    """Return the element of `names` that matches `raw` after normalization."""
    canonical_names = {normalize_name(name): name for name in names}
    if isinstance(raw, str) and normalize_name(raw) in canonical_names:
        return canonical_names[normalize_name(raw)]
    has_comma = isinstance(raw, str) and "," in raw
    hint = "Write multiple values as a list: [a, b]." if has_comma else suggest_name(str(raw), canonical_names.values())
    raise SpecError(field, f"unknown value {format_value(raw)}. {hint}{extra_hint}")


def parse_mapping(field: str, raw: Any, names: Iterable[str], aliases: Mapping[str, str] = {}) -> dict[str, Any]:
    """Return `raw` with canonical keys, rejecting unknown and duplicate keys. A name shadows an equal alias."""
    if not isinstance(raw, dict):
        raise SpecError(field, f"{format_value(raw)} is not a mapping. Write it as {{name: value}}.")
    valid_keys = {normalize_name(name): name for name in names}
    valid_aliases = {normalize_name(alias): name for alias, name in aliases.items() if name in valid_keys.values()}
    valid_keys |= {alias: name for alias, name in valid_aliases.items() if alias not in valid_keys}
    raw_keys: dict[str, str] = {}
    for key in raw:
        path = f"{field}.{format_value(key)[1:-1]}".removeprefix(".")
        if (name := valid_keys.get(normalize_name(key))) is None:
            raise SpecError(path, f"unknown field. {suggest_name(key, dict.fromkeys(valid_keys.values()))}")
        if name in raw_keys:
            hint = " epsilon is the learning rate; Adam's eps is adam_eps." if name == "epsilon" else ""
            raise SpecError(path, f"'{raw_keys[name]}' and '{key}' both set {name}. Remove one.{hint}")
        raw_keys[name] = key
    return {name: raw[key] for name, key in raw_keys.items()}


def parse_number(field: str, raw: Any, option: Option) -> float:
    """Return `raw` as a finite number with the type of `option` and within its bounds."""
    if isinstance(raw, str) and re.fullmatch(r"[\s\d.eE+-]+(,[\s\d.eE+-]+)+", raw):
        raise SpecError(field, f"{format_value(raw)} contains a comma. {_COMMA_HINT}.")
    if isinstance(raw, str) and re.match(r"0\d", raw):  # YAML splits [0,001] and [1,000] at the comma
        reason = "has a leading 0, so it may be part of a number with a comma"
        raise SpecError(field, f"{format_value(raw)} {reason}. {_COMMA_HINT}.")
    try:
        # Integers are parsed as floats first, to accept 5e4. Adding 0.0 converts -0.0 to 0.0.
        number = _FINITE_FLOAT.validate_python(None if isinstance(raw, bool) else raw) + 0.0
        is_integer = option.value_type is int and number.is_integer()
        return get_type_adapter(option).validate_python(int(number) if is_integer else number)
    except ValidationError as error:
        raise SpecError(field, _format_number_error(error.errors()[0]["type"], raw, option)) from None


def _format_number_error(error_type: str, raw: Any, option: Option) -> str:
    if error_type == "int_from_float":
        return f"{format_value(raw)} is not an integer."
    if error_type.startswith(("greater_than", "less_than")):
        bounds = {label: getattr(option, name) for name, label in _BOUND_LABELS.items()}
        expected = " and ".join(f"{label} {bound:,}" for label, bound in bounds.items() if bound is not None)
        return f"{str(raw)[:60]} is out of range. The value must be {expected}."
    return f"{format_value(raw)} is not a finite number. Use a value such as 100, 0.9 or 1e-3."


def parse_scalar(field: str, raw: Any, option: Option) -> Any:
    """Return `raw` as one scalar of `option`, or raise a `SpecError` for `field`."""
    if option.nullable and (raw is None or (isinstance(raw, str) and normalize_name(raw) == "none")):
        return None
    if raw is None:
        raise SpecError(field, "the field has no value. Set a value, or remove the field.")
    if option.choices:
        return parse_choice(field, raw, option.choices)
    if option.value_type not in (bool, str):
        return parse_number(field, raw, option)
    if option.value_type is str:
        if isinstance(raw, dict | list):
            raise SpecError(field, f"{format_value(raw)} is not a string. Enclose the value in quotes.")
        raw = str(raw).lower() if isinstance(raw, bool) else str(raw)
        raw = raw.strip() if option.help else raw  # a plug-in's option has no help text, and its value is not modified
    try:
        return get_type_adapter(option).validate_python(raw)
    except ValidationError:
        length_range = f"{option.ge or 0} to {option.le} characters"
        expected = "be true or false" if option.value_type is bool else f"have {length_range}"
        raise SpecError(field, f"{format_value(raw)} must {expected}.") from None


def parse_duration(field: str, raw: Any) -> float:
    """Return a duration in seconds, from a number or from a string such as `90m`, `1h 30m` or `01:30:00`."""
    text = raw.strip().lower() if isinstance(raw, str) and len(raw) < 100 else ""
    text = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", text)
    if re.fullmatch(f"(?:{_TERM_PATTERN})+", text):
        raw = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_TERM_PATTERN, text))
    elif not re.fullmatch(r"[\d._e+-]+", text or str(raw)):
        raise SpecError(field, f"{format_value(raw)} is not a duration such as 90s, 30m, 2h, 1d or 01:30:00.")
    return parse_scalar(field, raw, _DURATION_OPTION)


def parse_list(field: str, raw: Any) -> list[Any]:
    """Return `raw` as a non-empty list, wrapping a single value."""
    if raw == []:
        raise SpecError(field, "the list is empty. Add at least one value, or remove the field.")
    if isinstance(raw, list) and len(raw) > limits.MAX_RUNS:
        raise SpecError(field, f"the list has {len(raw):,} values, over the limit of {limits.MAX_RUNS:,}.")
    return raw if isinstance(raw, list) else [raw]


def parse_value(field: str, raw: Any, option: Option) -> Any:
    """Return one value of `option`: a list of scalars if `option.is_list`, otherwise a scalar."""
    if option.is_list:
        return [parse_scalar(field, item, option) for item in parse_list(field, raw)]
    return parse_scalar(field, raw, option)
