"""Builds plans with this machine's data directory and plug-ins. Requires no database, Ray or torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway.plugins.discovery import DiscoveredPlugin
from headway.plugins.probe_client import Plugin
from headway.plugins.probe_session import open_probes
from headway.plugins.resolution import resolve_plugins
from headway.settings import Settings
from headway_spaces.errors import SpecError
from headway_spaces.planning.cells import DatasetResolver
from headway_spaces.planning.plan import Plan, build_plan
from headway_spaces.planning.planner import resolve_spec
from headway_spaces.spec.fields import find_component_names
from headway_spaces.spec.loader import load_document
from headway_spaces.spec.model import parse_spec
from headway_workers.benchmarks.base import Benchmark
from headway_workers.configs import DatasetInfo
from headway_workers.datasets.files import DataError
from headway_workers.options import ComponentConfig


@dataclass(frozen=True)
class SpecRequest:
    """A loaded but unvalidated spec document, and the plug-ins that it references."""

    document: dict[str, Any]
    plugins: list[DiscoveredPlugin]


@dataclass(frozen=True)
class PreparedSweep:
    """A validated plan and its probed plug-ins by name, ready for submission."""

    plan: Plan
    plugins: dict[str, Plugin]


def build_dataset_resolver(data_dir: Path) -> DatasetResolver:
    """Return a resolver that describes the datasets in `data_dir` and reports a data error as a `SpecError`."""

    def resolve_dataset(benchmark: Benchmark, config: ComponentConfig) -> DatasetInfo:
        try:
            return benchmark.describe_dataset(config.options, data_dir)
        except DataError as error:
            raise SpecError("benchmark", str(error)) from error

    return resolve_dataset


def load_request(
    content: bytes, settings: Settings, plugin_files: Sequence[Path] = (), functions: Sequence[DiscoveredPlugin] = ()
) -> SpecRequest:
    """Parse YAML or JSON `content` and locate the plug-ins that it references, without executing them.

    `functions` are the decorated functions that a client passed in place of names.
    """
    document = load_document(content)
    return SpecRequest(document, resolve_plugins(find_component_names(document), settings, plugin_files, functions))


def prepare_sweep(
    request: SpecRequest, settings: Settings, check_run_count: Callable[[int], None] = lambda run_count: None
) -> PreparedSweep:
    """Validate and plan `request`.

    `check_run_count` is called with the maximum run count before the grid is expanded, and may raise to reject it.
    """
    with open_probes(request.plugins, settings) as probes:
        spec = parse_spec(request.document, probes.registry)
        resolved_spec = resolve_spec(spec, build_dataset_resolver(settings.data_dir))
        check_run_count(resolved_spec.max_run_count)
        plan = build_plan(resolved_spec)
        if spec.search == "tpe":  # later rounds may sample options, or a benchmark, that the first round lacks
            for name, benchmark in spec.benchmarks.items():
                if name in probes.probes:
                    benchmark.get_profile(probes.probes[name].manifest.default_options)
        return PreparedSweep(plan, probes.collect_plugins(plan.cells))


def plan_spec(
    content: bytes, settings: Settings, plugin_files: Sequence[Path] = (), functions: Sequence[DiscoveredPlugin] = ()
) -> Plan:
    """Return the plan for a YAML or JSON spec, or raise `SpecError`."""
    return prepare_sweep(load_request(content, settings, plugin_files, functions), settings).plan
