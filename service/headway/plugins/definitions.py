"""Converts plug-in manifests to the definitions that a spec selects by name."""

from collections.abc import Callable, Iterable, Mapping

from headway_spaces.errors import Problem, SpecError
from headway_spaces.spec.fields import ALIASES, COMMON_FIELDS, parse_axes, serialize_axes
from headway_spaces.spec.registry import BUILT_IN_REGISTRY, Registry
from headway_spaces.spec.validators import parse_mapping
from headway_workers.benchmarks.base import Options
from headway_workers.plugins.manifest import PluginManifest, TaskProfile

# The spec field that selects each kind of plug-in.
FIELDS_BY_KIND = {
    "benchmark": "benchmark",
    "trial": "benchmark",
    "optimizer": "optimizer",
    "schedule": "epsilon_schedule",
}
_DEFAULT_MOMENTUM = 0.9


def build_registry(
    manifests: Iterable[PluginManifest], profilers: Mapping[str, Callable[[Options], TaskProfile]] = {}
) -> Registry:
    """Return the built-in components and the plug-ins. Without a profiler, a benchmark uses its stored profiles."""
    benchmarks, optimizers = dict(BUILT_IN_REGISTRY.benchmarks), dict(BUILT_IN_REGISTRY.optimizers)
    schedules = dict(BUILT_IN_REGISTRY.rate_schedules)
    for manifest in manifests:
        if manifest.kind == "optimizer":
            optimizers[manifest.name] = manifest.build_optimizer()
        elif manifest.kind == "schedule":
            schedules[manifest.name] = manifest.build_schedule()
        else:
            benchmarks[manifest.name] = manifest.build_benchmark(profilers.get(manifest.name))
    return Registry(benchmarks, optimizers, schedules)


def complete_optimizer_defaults(manifest: PluginManifest) -> None:
    """Merge the defaults of an optimizer's signature into `manifest.defaults`. Raise `SpecError` if one is invalid."""
    optimizer, parameter_defaults = manifest.build_optimizer(), manifest.optimizer_fields or {}
    options = {option.name: [option] for option in optimizer.options}
    defaults = {"mu_max": _DEFAULT_MOMENTUM} if "mu_max" in parameter_defaults else {}
    defaults |= {field: value for field, value in parameter_defaults.items() if value is not None}
    try:
        field_names = [*(COMMON_FIELDS.keys() - optimizer.ignored_fields), *options]
        aliases = {alias: field for alias, field in ALIASES.items() if alias not in options}
        defaults |= parse_mapping("", manifest.defaults, field_names, aliases)
        manifest.defaults = serialize_axes(parse_axes("", defaults, options=options))
    except SpecError as error:
        prefix = f"{manifest.name}'s defaults."
        first, *rest = (Problem(prefix + problem.field, problem.message) for problem in error.problems)
        raise SpecError(first.field, first.message, *rest) from None
