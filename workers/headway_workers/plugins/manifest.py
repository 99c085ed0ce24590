"""The serializable description of a plug-in that a sweep stores."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from headway_workers.benchmarks.base import Benchmark, Metric, Options
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.optimizers.base import MOMENTUM_FIELDS, Optimizer
from headway_workers.optimizers.user_defined import PLUGIN_RULE
from headway_workers.options import Option
from headway_workers.plugins.snapshot import PluginAddress
from headway_workers.schedules import ScheduleDefinition
from headway_workers.stored_fields import optional_field

PluginKind = Literal["benchmark", "trial", "optimizer", "schedule"]
COMPONENT_KINDS = ("optimizer", "schedule")

_VALUE_TYPES = {value_type.__name__: value_type for value_type in (bool, int, float, str)}


@dataclass(frozen=True)
class TaskProfile:
    """A plug-in's model and dataset for one set of option values."""

    model: ModelProfile
    dataset: DatasetInfo
    couples_samples: bool


def serialize_option(option: Option) -> dict[str, Any]:
    return vars(option) | {"value_type": option.value_type.__name__}


def parse_option(fields: dict[str, Any]) -> Option:
    return replace(Option(**fields), value_type=_VALUE_TYPES[fields["value_type"]], choices=tuple(fields["choices"]))


def get_options_key(options: Options) -> str:
    return json.dumps(options, sort_keys=True)


@dataclass
class PluginManifest:
    """A plug-in's declaration and profiles, as reported by the probe."""

    name: str
    summary: str
    address: PluginAddress
    options: list[dict[str, Any]]  # the fields of each `Option`, with `value_type` as a type name
    metrics: tuple[Metric, ...]
    defaults: dict[str, Any]
    steady: bool
    data_version: str | None  # None unless `sources` is also declared
    profiles: dict[str, TaskProfile]  # keyed by `get_options_key`
    optimizer_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # by source file or imported package
    kind: PluginKind = optional_field("benchmark")
    trial_fields: tuple[str, ...] | None = optional_field(None)  # the spec fields that a trial's loop receives
    # The spec fields that an optimizer's function receives, each with its parameter's default or None.
    optimizer_fields: dict[str, Any] | None = optional_field(None)
    default_dataset: DatasetInfo | None = optional_field(None)  # a benchmark's data with its default options

    @property
    def default_options(self) -> Options:
        return {option["name"]: option["default"] for option in self.options}

    def find_nearest_profile(self, options: Options) -> TaskProfile:
        """Return the profile for `options`, or else the largest of those that share the most option values.

        The fallback serves options that TPE samples after the probe has exited.
        """
        if exact_match := self.profiles.get(get_options_key(options)):
            return exact_match

        def compute_similarity(key: str) -> tuple[int, int]:
            match_count = sum(options[name] == value for name, value in json.loads(key).items())
            return match_count, self.profiles[key].model.parameter_count

        nearest_profile = self.profiles[max(self.profiles, key=compute_similarity)]
        has_constant_data = len({profile.dataset for profile in self.profiles.values()}) == 1
        reason = next(filter(None, (profile.model.unstackable_reason for profile in self.profiles.values())), None)
        return TaskProfile(
            replace(nearest_profile.model, unstackable_reason=reason),
            nearest_profile.dataset if has_constant_data else replace(nearest_profile.dataset, checksum=()),
            any(profile.couples_samples for profile in self.profiles.values()),
        )

    def build_benchmark(self, profiler: Callable[[Options], TaskProfile] | None = None) -> Benchmark:
        """Return a `Benchmark` whose profiles come from `profiler`, or by default from the stored profiles."""
        get_profile = profiler or self.find_nearest_profile
        reuse_hint = " To enable reuse, set sources and data_version." if self.address.function else ""  # not a script
        reuse_note = f"Runs of {self.name} are not reused across sweeps.{reuse_hint}"
        return Benchmark(
            name=self.name,
            summary=self.summary,
            options=tuple(map(parse_option, self.options)),
            metrics=self.metrics,
            defaults=self.defaults,
            optimizer_defaults=self.optimizer_defaults,
            get_profile=lambda options: get_profile(options).model,
            describe_dataset=lambda options, data_dir: get_profile(options).dataset,
            couples_samples=lambda options: get_profile(options).couples_samples,
            steady=self.steady,
            note=reuse_note if self.data_version is None else None,
            trial_fields=None if self.trial_fields is None else frozenset(self.trial_fields),
        )

    def build_optimizer(self) -> Optimizer:
        """Return the definition of an optimizer plug-in. Its momentum is constant."""
        return Optimizer(
            name=self.name,
            summary=self.summary,
            options=tuple(map(parse_option, self.options)),
            rule=PLUGIN_RULE,
            family=self.name,
            ignored_fields=(MOMENTUM_FIELDS | {"epsilon", "weight_decay"}).difference(self.optimizer_fields or ()),
            defaults=self.defaults,
            incomparable_fields=frozenset({"epsilon", "mu_max"}),
        )

    def build_schedule(self) -> ScheduleDefinition:
        """Return the definition of a schedule plug-in, whose values only the probe and the workers can compute."""
        options = tuple(map(parse_option, self.options))
        return ScheduleDefinition(
            name=self.name, summary=self.summary, options=options, formula=None, compute_values=None
        )
