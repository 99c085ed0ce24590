"""User-facing descriptions of the available benchmarks, optimizers, schedules and presets."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.discovery import discover_plugins
from headway.settings import Settings
from headway_spaces.presets import get_preset_summary, load_presets
from headway_spaces.spec.json_schema import build_spec_schema
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.options import ComponentDefinition
from headway_workers.plugins.manifest import PluginKind
from headway_workers.schedules import BUILT_IN_RATE_SCHEDULES


class OptionInfo(BaseModel):
    """An option of a benchmark or an optimizer."""

    default: Any = Field(description="The value used if the spec omits the option.")
    help: str = Field(description="Description of the option.")


class KindInfo(BaseModel):
    """An optimizer or a schedule, or the fields that a benchmark has in common with one."""

    name: str = Field(description="The name to use in a spec.")
    summary: str = Field(description="One-line description.")
    options: dict[str, OptionInfo] = Field(description="The options, by name.")
    defaults: dict[str, Any] = Field(description="Default values of spec fields when this component is selected.")


class BenchmarkInfo(KindInfo):
    """A built-in benchmark."""

    metrics: dict[str, str] = Field(description="The goal of each metric, by name. The first metric is the default.")
    optimizer_defaults: dict[str, dict[str, Any]] = Field(description="Benchmark-specific defaults, by optimizer.")
    parameters: int = Field(description="Number of model parameters with the default options.")


class PluginInfo(BaseModel):
    """A plug-in, described without executing it. A plan or `headway check` reports further details."""

    name: str = Field(description="The name to use in a spec.")
    summary: str = Field(description="One-line description.")
    plugin: str = Field(description="Location of the code that declares the plug-in.")
    kind: PluginKind = Field(
        default="benchmark", exclude_if=lambda kind: kind == "benchmark", description="Omitted for a benchmark."
    )


class ComponentPluginInfo(PluginInfo, KindInfo):
    """A plug-in optimizer or schedule. `options` and `defaults` are empty, since its code is not executed."""


class PresetInfo(BaseModel):
    """A predefined spec."""

    name: str = Field(description="The name to pass instead of a spec file.")
    summary: str = Field(description="One-line description.")
    spec: str = Field(description="The spec, as YAML.")


def _describe_component(component: ComponentDefinition) -> dict[str, Any]:
    options = {option.name: OptionInfo(default=option.default, help=option.help) for option in component.options}
    return {"name": component.name, "summary": component.summary, "options": options}


def list_benchmarks() -> list[BenchmarkInfo]:
    """Return the built-in benchmarks."""
    return [
        BenchmarkInfo(
            **_describe_component(benchmark),
            defaults=dict(benchmark.defaults),
            metrics={metric.name: metric.goal for metric in benchmark.metrics},
            optimizer_defaults={name: dict(values) for name, values in benchmark.optimizer_defaults.items()},
            parameters=benchmark.get_profile(benchmark.build_config().options).parameter_count,
        )
        for benchmark in BENCHMARKS.values()
    ]


def list_plugins(settings: Settings, plugin_files: Sequence[Path] = (), field: str = "benchmark") -> list[PluginInfo]:
    """Return the discoverable plug-ins that are values of the spec field `field`, including those in `plugin_files`."""
    return [
        PluginInfo(name=plugin.name, summary=plugin.summary, plugin=plugin.location, kind=plugin.kind)
        for plugin in chain.from_iterable(discover_plugins(settings.plugin_dir, plugin_files).plugins.values())
        if FIELDS_BY_KIND[plugin.kind] == field
    ]


def list_component_plugins(settings: Settings, plugin_files: Sequence[Path], field: str) -> list[ComponentPluginInfo]:
    """Return the plug-ins for `optimizer` or `epsilon_schedule`, with the fields of a built-in component."""
    plugins = list_plugins(settings, plugin_files, field)
    return [ComponentPluginInfo(**dict(plugin), options={}, defaults={}) for plugin in plugins]


def build_editor_schema(settings: Settings, plugin_files: Sequence[Path] = ()) -> dict[str, Any]:
    """Return a standalone JSON Schema of a spec that also accepts the names of plug-ins."""
    plugins = {field: list_plugins(settings, plugin_files, field) for field in set(FIELDS_BY_KIND.values())}
    schema = build_spec_schema({field: [plugin.name for plugin in group] for field, group in plugins.items()})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def list_optimizers() -> list[KindInfo]:
    """Return the built-in optimizers, with their options and defaults."""
    optimizers = OPTIMIZERS.values()
    return [KindInfo(**_describe_component(optimizer), defaults=dict(optimizer.defaults)) for optimizer in optimizers]


def list_schedules() -> list[KindInfo]:
    """Return the built-in learning rate schedules, with their options."""
    return [KindInfo(**_describe_component(schedule), defaults={}) for schedule in BUILT_IN_RATE_SCHEDULES.values()]


def list_presets() -> list[PresetInfo]:
    """Return the predefined specs, with their YAML text."""
    return [PresetInfo(name=name, summary=get_preset_summary(text), spec=text) for name, text in load_presets().items()]
