"""The `Spec` model and its parser. Checks that require the dataset or the expanded grid run during planning."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import ErrorCollector, SpecError, format_value
from headway_spaces.search_registry import SEARCHES
from headway_spaces.spec import fields, validators
from headway_spaces.spec.exclusions import Exclusion, parse_exclusions
from headway_spaces.spec.fields import ALIASES, COMMON_FIELDS, COMPONENTS, FIELDS, Axes
from headway_spaces.spec.plugin_options import collect_plugin_options
from headway_spaces.spec.registry import BUILT_IN_REGISTRY, Registry
from headway_spaces.spec.target import Target, parse_target
from headway_spaces.spec.validators import normalize_name, parse_choice, parse_list, parse_mapping, parse_scalar
from headway_workers.benchmarks.base import Benchmark
from headway_workers.optimizers.base import Optimizer
from headway_workers.options import MAX_UPDATES, Option


@dataclass(frozen=True)
class Resources:
    """The `resources` section of a spec."""

    gpus: float | None = None  # per stack; None uses one GPU if the cluster has any
    cpus: int = 1  # per stack
    max_stacks: int | None = None  # concurrent stacks


@dataclass(frozen=True)
class Diagnostics:
    """The `diagnostics` section of a spec."""

    before_finish: bool = False
    gradient_lags: tuple[int, ...] = ()


@dataclass(frozen=True)
class Spec:
    """A validated spec. A setting is None if it is unset; planning resolves the defaults."""

    axes: Axes
    name: str | None = None
    seeds: list[int] | None = None
    metric: str | None = None
    goal: str | None = None
    select: str | dict[str, int] = "last"
    tune: list[str] = field(default_factory=lambda: ["mu_max", "epsilon"])
    validation: float = 0.0
    eval_at: list[int] | None = None
    eval_cases: int | None = None
    diagnostics: Diagnostics = Diagnostics()
    search: str = "grid"
    budget: int | None = None
    search_seed: int = 0
    across_mu_max: bool = False
    widen: bool = False
    confirm: int | None = None
    experiment: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    owner: str | None = None
    resources: Resources = Resources()
    priority: int = 0
    cache: bool = True
    backend: str | None = None  # None selects auto
    time_limit: float | None = None  # seconds
    target: Target | None = None
    exclude: list[Exclusion] | None = None

    @cached_property
    def benchmarks(self) -> dict[str, Benchmark]:
        return fields.get_benchmarks(self.axes)

    @cached_property
    def optimizers(self) -> dict[str, Optimizer]:
        """The definitions of the optimizers that the cells use, including a benchmark's default ones, by name."""
        entry_lists = (fields.get_optimizer_entries(self.axes, benchmark) for benchmark in self.benchmarks.values())
        return {entry.name: fields.get_optimizer(entry) for entries in entry_lists for entry in entries}

    @property
    def has_trial(self) -> bool:
        return any(benchmark.trial_fields is not None for benchmark in self.benchmarks.values())

    def is_excluded(self, values: Mapping[str, Any]) -> bool:
        """Return whether an entry of `exclude` matches the cell `values`."""
        return any(exclusion.matches_cell(values) for exclusion in self.exclude or ())

    def to_document(self) -> dict[str, Any]:
        """Return the canonical document, for which `parse_spec` returns an equal spec."""
        settings = {name: value for name in SETTING_PARSERS if (value := getattr(self, name)) is not None}
        for name in SETTING_GROUPS:
            group = {key: value for key, value in asdict(settings[name]).items() if value not in (None, ())}
            settings[name] = {key: list(value) if isinstance(value, tuple) else value for key, value in group.items()}
        if self.target:
            settings["target"] = self.target.to_document()
        if self.exclude:
            settings["exclude"] = [exclusion.to_document() for exclusion in self.exclude]
        return fields.serialize_axes(self.axes) | settings


SETTINGS = {
    option.name: option
    for option in (
        Option("name", str, None, "sweep name", ge=1, le=200),
        Option("metric", str, None, "metric that selects the winner", ge=1, le=200),
        Option("goal", str, None, "optimization direction of the metric", choices=("minimize", "maximize")),
        Option("validation", float, 0.0, "fraction of the training data to hold out", ge=0, lt=1),
        Option("eval_at", int, None, "updates to evaluate on the full splits", ge=1, le=MAX_UPDATES, is_list=True),
        Option("eval_cases", int, None, "samples per split at the other evaluation points", ge=1, le=10**9),
        Option("search", str, "grid", "search algorithm", choices=tuple(SEARCHES)),
        Option("budget", int, None, "total number of cells for random or tpe", ge=1, le=limits.MAX_RUNS),
        Option("search_seed", int, 0, "sampling seed for random and tpe", ge=0, le=2**32 - 1),
        Option("across_mu_max", bool, False, "race for one winner per configuration instead of one per mu_max"),
        Option("widen", bool, False, "add learning rates while the best one is on the grid boundary"),
        Option("confirm", int, None, "total seed count for each winner and its ties", ge=2, le=1000),
        Option("experiment", str, None, "MLflow experiment name", ge=1, le=200),
        Option("owner", str, None, "user who submitted the sweep", ge=1, le=200),
        Option("priority", int, 0, "scheduling priority; higher values run first", ge=-1000, le=1000),
        Option("cache", bool, True, "whether stored trainings may be reused"),
        Option(
            "backend",
            str,
            "auto",
            "reference forces a plain PyTorch loop; stacked and cuda_graphs skip the timing on a GPU",
            choices=("auto", "reference", "stacked", "cuda_graphs"),
        ),
    )
}
_RESOURCE_OPTIONS = (
    Option("gpus", float, None, "GPUs per stack", ge=0, le=1),
    Option("cpus", int, 1, "CPU cores per stack", ge=1, le=1024),
    Option("max_stacks", int, None, "maximum number of concurrent stacks", ge=1, le=limits.MAX_RUNS),
)
_DIAGNOSTIC_OPTIONS = (
    Option("before_finish", bool, False, "also report each metric just before the final drop in momentum"),
    Option("gradient_lags", int, None, "gradient correlation lags, in updates", ge=1, le=MAX_UPDATES, is_list=True),
)
SETTING_GROUPS = {"resources": (Resources, _RESOURCE_OPTIONS), "diagnostics": (Diagnostics, _DIAGNOSTIC_OPTIONS)}
SEARCH_OPTIONS = {"name": "search", "budget": "budget", "seed": "search_seed", "across_mu_max": "across_mu_max"}
SEED_OPTION = Option("seeds", int, None, "a list of seeds, or a seed count", ge=0, le=2**32 - 1)
_SEED_COUNT_OPTION = Option("seeds", int, None, "", ge=1, le=limits.MAX_RUNS)
_MEAN_OF_LAST_OPTION = Option("mean_of_last", int, None, "", ge=1, le=limits.MAX_CURVE_POINTS)
_TAG_OPTION = Option("tags", str, None, "MLflow tag value", le=5000)
_MIN_GPUS, _MAX_TAGS, _MAX_LAGS = 0.01, 50, 16


def _parse_seeds(raw: Any) -> list[int]:
    if not isinstance(raw, list):
        try:
            return list(range(parse_scalar("seeds", raw, _SEED_COUNT_OPTION)))
        except SpecError as error:
            hint = "A single number is a seed count; for specific seeds, use a list such as [0, 1, 2]."
            raise SpecError("seeds", f"{error.problems[0].message} {hint}") from None
    seeds = [parse_scalar("seeds", item, SEED_OPTION) for item in parse_list("seeds", raw)]
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise SpecError("seeds", f"{seed} is listed twice, which would underestimate the standard error. Remove one.")
    return seeds


def _parse_select(raw: Any) -> str | dict[str, int]:
    if isinstance(raw, dict) and raw:
        point_count = parse_mapping("select", raw, ["mean_of_last"])["mean_of_last"]
        return {"mean_of_last": parse_scalar("select.mean_of_last", point_count, _MEAN_OF_LAST_OPTION)}
    try:
        return parse_choice("select", raw, ("last", "best"))
    except SpecError:
        hint = "Use last, best or {mean_of_last: 5}."
        raise SpecError("select", f"unknown value {format_value(raw)}. {hint}") from None


def _parse_tune(raw: Any, registry: Registry = BUILT_IN_REGISTRY) -> list[str]:
    optimizer_options = [option.name for optimizer in registry.optimizers.values() for option in optimizer.options]
    nested_options = [f"{parent}.{option}" for parent, _, option in _iter_nested_options(registry)]
    aliases = {normalize_name(alias): name for alias, name in ALIASES.items() if alias not in optimizer_options}
    aliases |= {normalize_name(f"optimizer.{name}"): name for name in optimizer_options}
    names = [*FIELDS, "optimizer", *optimizer_options, *nested_options]
    items = parse_list("tune", raw)
    items = [aliases.get(normalize_name(item), item) if isinstance(item, str) else item for item in items]
    return list(dict.fromkeys(parse_choice("tune", item, names) for item in items))


def _list_trial_parameters(spec: Spec) -> list[str]:
    """Return the cell keys that the trials of `spec` receive, except for the length."""
    trials = [benchmark for benchmark in spec.benchmarks.values() if benchmark.trial_fields is not None]
    field_names = {name for trial in trials for name in trial.trial_fields or ()}.difference(fields.LENGTH_FIELDS)
    return [*sorted(field_names), *(f"benchmark.{option.name}" for trial in trials for option in trial.options)]


def _parse_tags(raw: Any) -> dict[str, str]:
    if not isinstance(raw, dict) or len(raw) > _MAX_TAGS:
        raise SpecError("tags", f"expected up to {_MAX_TAGS} tags such as {{team: vision}}, got {format_value(raw)}.")
    for key in raw:
        has_valid_characters = all(character.isalnum() or character in "_-. " for character in key)
        if not (has_valid_characters and 0 < len(key) <= 200) or key.startswith((".", "mlflow.", "headway.")):
            hint = "Use up to 200 letters, digits, spaces and _-. and do not start with 'mlflow.' or 'headway.'"
            raise SpecError("tags", f"{format_value(key)} is not a valid MLflow tag name. {hint}.")
    return {key: parse_scalar(f"tags.{key}", value, _TAG_OPTION) for key, value in raw.items()}


def _parse_group(name: str, raw: Any) -> Any:
    group_class, group_options = SETTING_GROUPS[name]
    options = {option.name: option for option in group_options}
    raw = parse_mapping(name, raw, options)
    values = {key: validators.parse_value(f"{name}.{key}", value, options[key]) for key, value in raw.items()}
    if "gradient_lags" in values:
        values["gradient_lags"] = lags = tuple(sorted(set(values["gradient_lags"])))
        if len(lags) > _MAX_LAGS:
            raise SpecError(f"{name}.gradient_lags", f"expected at most {_MAX_LAGS} lags, got {len(lags):,}.")
    if 0 < (gpus := values.get("gpus", 0)) < _MIN_GPUS:
        raise SpecError(f"{name}.gpus", f"{gpus} is too small. Use 0 for the CPU, or at least {_MIN_GPUS}.")
    return group_class(**values)


SETTING_PARSERS: dict[str, Callable[..., Any]] = {
    **{name: partial(validators.parse_value, name, option=option) for name, option in SETTINGS.items()},
    **{name: partial(_parse_group, name) for name in SETTING_GROUPS},
    "seeds": _parse_seeds,
    "select": _parse_select,
    "tune": _parse_tune,
    "tags": _parse_tags,
    "time_limit": partial(validators.parse_duration, "time_limit"),
    "target": parse_target,
    "exclude": partial(parse_exclusions, registry=BUILT_IN_REGISTRY),
}
_TOP_LEVEL_FIELDS = (*COMPONENTS, *FIELDS, *SETTING_PARSERS)
RESERVED_NAMES = (*COMPONENTS, *COMMON_FIELDS, *SETTING_PARSERS, "seed", "cells")  # invalid as an optimizer's option


def _iter_nested_options(registry: Registry) -> Iterator[tuple[str, str, str]]:
    """Yield (parent field, component name, option name) for each option that is only valid in a component entry."""
    for parent, definitions in registry.components.items():
        if parent != "optimizer":
            yield from ((parent, entry.name, option.name) for entry in definitions.values() for option in entry.options)


def _check_misplaced_options(raw: Mapping[str, Any], registry: Registry, plugin_options: Iterable[str]) -> None:
    """Reject a component option at the top level. The hint prefers a component that the spec uses."""
    used_names = fields.find_component_names(raw)
    unknown_keys = raw.keys() - {*_TOP_LEVEL_FIELDS, *ALIASES, *plugin_options}
    if matches := [match for match in _iter_nested_options(registry) if match[2] in unknown_keys]:
        parent, name, key = min(matches, key=lambda match: normalize_name(match[1]) not in used_names.get(match[0], ()))
        raise SpecError(key, f"this option is valid only in {parent}. Write {parent}: {{name: {name}, {key}: ...}}.")


def _flatten_search_options(document: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `search: {name: tpe, budget: 30, seed: 1}` to the equivalent top-level settings."""
    options = parse_mapping("search", document["search"], SEARCH_OPTIONS)
    settings = {SEARCH_OPTIONS[key]: value for key, value in options.items()}
    if duplicates := settings.keys() & document.keys() - {"search"}:
        raise SpecError(min(duplicates), "the field is set both at the top level and inside search. Remove one.")
    return {"search": None} | settings


def parse_spec(raw: Mapping[str, Any], registry: Registry = BUILT_IN_REGISTRY) -> Spec:
    """Validate a decoded document. `registry` contains the built-in components and any plug-ins."""
    optimizer_names = fields.find_component_names(raw)["optimizer"]
    optimizers = [
        optimizer for name, optimizer in registry.optimizers.items() if normalize_name(name) in optimizer_names
    ]
    plugin_options = collect_plugin_options(optimizers, RESERVED_NAMES)
    _check_misplaced_options(raw, registry, plugin_options)
    document = parse_mapping("", raw, [*_TOP_LEVEL_FIELDS, *plugin_options], ALIASES)
    if isinstance(document.get("search"), dict):
        document |= _flatten_search_options(document)
    parsers = SETTING_PARSERS | {
        name: partial(SETTING_PARSERS[name], registry=registry) for name in ("tune", "exclude")
    }
    raw_axes = {name: value for name, value in document.items() if name not in parsers}
    settings: dict[str, Any] = {}
    errors = ErrorCollector()
    with errors.collect_errors():
        settings["axes"] = fields.parse_axes("", raw_axes, registry, plugin_options)
    with errors.collect_errors():
        if "benchmark" not in document:
            raise SpecError("benchmark", f"the field is required. Use one of: {', '.join(registry.benchmarks)}.")
    for name in (name for name in document if name in parsers):
        with errors.collect_errors():
            settings[name] = parsers[name](document[name])
    errors.raise_collected()
    spec = Spec(**settings)
    if any(benchmark.trial_fields is None for benchmark in spec.benchmarks.values()):
        fields.check_length_fields("", spec.axes)
    if "tune" in document:
        return spec
    return replace(spec, tune=list(dict.fromkeys([*spec.tune, *_list_trial_parameters(spec)])))
