"""Keeps the probes of a spec's plug-ins open during planning."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

from headway.plugins.component_checks import check_module_names, check_optimizers, check_schedules
from headway.plugins.definitions import build_registry
from headway.plugins.discovery import DiscoveredPlugin
from headway.plugins.probe_client import Plugin, Probe, ProbeProcess
from headway.plugins.trial_probe import TrialProbe
from headway.processes.zygote import IS_FORK_SUPPORTED
from headway.settings import Settings
from headway_spaces.planning.cells import Cell
from headway_spaces.spec.registry import Registry

_PROBE_SEMAPHORE = threading.Semaphore(2)  # each probe holds torch and its plug-in's data in memory


@dataclass(frozen=True)
class ProbeSession:
    """The probes of one spec's plug-ins, by name. The benchmarks come first."""

    probes: dict[str, Probe | TrialProbe]

    @cached_property
    def registry(self) -> Registry:
        manifests = [probe.manifest for probe in self.probes.values()]
        return build_registry(manifests, {name: probe.get_profile for name, probe in self.probes.items()})

    def collect_plugins(self, cells: Sequence[Cell]) -> dict[str, Plugin]:
        """Return the plug-ins with their snapshots. Raise `SpecError` if an optimizer or schedule fails in `cells`."""
        plugins = {name: probe.collect_plugin() for name, probe in self.probes.items()}
        check_module_names([plugin.manifest for plugin in plugins.values()])
        probes = {name: probe for name, probe in self.probes.items() if isinstance(probe, Probe)}
        check_schedules(cells, probes)
        check_optimizers(cells, probes, plugins)
        return plugins


def _group_by_process(plugins: Sequence[DiscoveredPlugin]) -> list[list[DiscoveredPlugin]]:
    """Give each benchmark its own process, which the optimizers and schedules of the same file share.

    Other files are not loaded together, so that each snapshot has only the modules that its own file imports.
    """
    groups: list[list[DiscoveredPlugin]] = []
    groups_by_source: dict[str | None, list[DiscoveredPlugin]] = {}
    for plugin in sorted(plugins, key=lambda plugin: plugin.kind != "benchmark"):
        source = plugin.address.file or plugin.address.module
        if plugin.kind == "benchmark" or source not in groups_by_source:
            groups.append([])
            groups_by_source[source] = groups[-1]
        groups_by_source[source].append(plugin)
    return groups


@contextmanager
def open_probes(plugins: Sequence[DiscoveredPlugin], settings: Settings) -> Iterator[ProbeSession]:
    """Start the probes of `plugins`, and terminate them on exit."""
    groups = _group_by_process([plugin for plugin in plugins if plugin.kind != "trial"])
    probes: dict[str, Probe | TrialProbe] = {}
    with ExitStack() as stack:
        if plugins:
            stack.enter_context(_PROBE_SEMAPHORE)
        for process_groups in [groups] if groups and IS_FORK_SUPPORTED else [[group] for group in groups]:
            process = stack.enter_context(closing(ProbeProcess(len(process_groups))))
            for index, group in enumerate(process_groups):
                probes |= {plugin.name: Probe(plugin, process, index, settings) for plugin in group}
        for plugin in plugins:
            if plugin.kind == "trial":
                probes[plugin.name] = stack.enter_context(closing(TrialProbe(plugin, settings)))
        yield ProbeSession(probes)
