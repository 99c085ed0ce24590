"""Resolves the benchmark, optimizer and schedule names of a spec to plug-ins."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.discovery import DiscoveredPlugin, DiscoveryResult, discover_plugins
from headway.settings import Settings
from headway_spaces import limits
from headway_spaces.errors import SpecError, format_value, suggest_name
from headway_spaces.spec.registry import BUILT_IN_REGISTRY
from headway_spaces.spec.validators import normalize_name


def _find_plugin(field: str, name: str, discovery: DiscoveryResult) -> DiscoveredPlugin | None:
    """Return the plug-in that `name` selects for `field`, or None if spec validation handles the name."""
    built_in_names = BUILT_IN_REGISTRY.components[field]
    plugins = discovery.plugins.get(name, [])
    if not (matches := [plugin for plugin in plugins if FIELDS_BY_KIND[plugin.kind] == field]):
        if name in built_in_names or not (discovery.plugins or discovery.errors):
            return None
        if plugins:
            kind = plugins[0].kind
            raise SpecError(field, f"{name} is declared with @{kind}. Use it as the value of {FIELDS_BY_KIND[kind]}.")
        names = [group[0].name for group in discovery.plugins.values() if FIELDS_BY_KIND[group[0].kind] == field]
        hint = suggest_name(name, [*built_in_names, *names])
        raise SpecError(field, " ".join([f"{format_value(name)} is not known.", hint, *discovery.errors]))
    if name in built_in_names or name in BUILT_IN_REGISTRY.benchmarks:  # a sweep stores all plug-ins by benchmark name
        raise SpecError(field, f"{matches[0].location} declares {name}, which is built in. Rename its function.")
    if len(plugins) > 1:
        raise SpecError(field, f"both {plugins[0].location} and {plugins[1].location} declare {name}. Rename one.")
    return plugins[0]


def resolve_plugins(
    names_by_field: Mapping[str, Iterable[str]],
    settings: Settings,
    files: Sequence[Path] = (),
    functions: Sequence[DiscoveredPlugin] = (),
) -> list[DiscoveredPlugin]:
    """Return the plug-ins among the names. Raise `SpecError` for an unknown or ambiguous name.

    `functions` shadow the plug-ins of the same name in `files`, in the plug-in directory and in entry points.
    """
    names = sorted({(field, normalize_name(name)) for field, names in names_by_field.items() for name in names})
    are_built_in = all(name in BUILT_IN_REGISTRY.components[field] for field, name in names)
    if are_built_in and not (files or functions or settings.plugin_dir):
        return []
    discovery = discover_plugins(settings.plugin_dir, files)
    discovery.plugins |= {normalize_name(function.name): [function] for function in functions}
    plugins = [plugin for field, name in names if (plugin := _find_plugin(field, name, discovery))]
    if len(plugins) > limits.MAX_PLUGINS:
        raise SpecError("benchmark", f"a sweep may have at most {limits.MAX_PLUGINS} plug-ins, got {len(plugins)}.")
    return plugins
