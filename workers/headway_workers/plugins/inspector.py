"""The operations that the probe process performs on plug-ins."""

import os
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Metric, Options
from headway_workers.configs import DatasetInfo, RunHyperparameters, Workload
from headway_workers.core.context import TrainingContext
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.task import Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins import component_checks, source_files
from headway_workers.plugins.components import ComponentDeclaration, OptimizerDeclaration, ScheduleDeclaration
from headway_workers.plugins.data_fingerprint import has_same_data
from headway_workers.plugins.declaration import BenchmarkDeclaration
from headway_workers.plugins.importing import PickledFunction, load_declaration
from headway_workers.plugins.loader import build_task, install_components
from headway_workers.plugins.manifest import PluginKind, PluginManifest, TaskProfile, get_options_key, serialize_option
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.profiling import describe_task_data, profile_described_task
from headway_workers.plugins.snapshot import PluginAddress, Snapshot, pack_files
from headway_workers.signatures import get_summary

_DECLARATION_CLASSES: dict[str, type[BenchmarkDeclaration | ComponentDeclaration]] = {
    "benchmark": BenchmarkDeclaration,
    "optimizer": OptimizerDeclaration,
    "schedule": ScheduleDeclaration,
}
_NONDETERMINISTIC_DATA_MESSAGE = (
    "The benchmark function returns different data on each call. Seed its private generators. If it caches a function "
    "that draws random numbers, move all later draws into that function."
)


@dataclass
class _LoadedPlugin:
    declaration: Any
    manifest: PluginManifest
    pickled: PickledFunction | None
    item_digests: dict[object, str] = field(default_factory=dict)
    is_data_repeatable: bool = False
    descriptions: dict[str, tuple[DatasetInfo, int]] = field(default_factory=dict)  # by `get_options_key`

    def describe_data(self, task: Task, options: Options) -> tuple[DatasetInfo, int]:
        """Return the cached result of `describe_task_data` for `task`, the benchmark's task with `options`."""
        if (key := get_options_key(options)) not in self.descriptions:
            self.descriptions[key] = describe_task_data(task, self.declaration.stream, self.item_digests)
        return self.descriptions[key]


class PluginInspector:
    """Holds the plug-ins of one source, of which at most one is a benchmark. Each public method is a request."""

    def __init__(self, preloaded_packages: set[str]) -> None:
        self._preloaded_packages, self._data_dir = preloaded_packages, Path()
        self._plugins: dict[str, _LoadedPlugin] = {}
        self._last_task: tuple[tuple[str, str], Task] | None = None  # the key is the benchmark's name and options
        self._check_context: tuple[Workload, TrainingContext] | None = None

    def load_plugin(
        self,
        name: str,
        kind: PluginKind,
        address: PluginAddress,
        pickled: PickledFunction | None,
        option_names: Collection[str] | None,
        data_dir: Path,
    ) -> PluginManifest:
        """Import a plug-in and return its manifest, with only the options in `option_names` if that is set."""
        if os.path.isdir(address.working_dir):
            os.chdir(address.working_dir)
        address, self._data_dir = replace(address, working_dir=os.getcwd()), data_dir
        seed_globals(0, RngStream.BUILD)
        declaration = load_declaration(address, pickled)
        if not isinstance(declaration, _DECLARATION_CLASSES[kind]):
            raise PluginError(f"{address.function} has the wrong type. Make @headway.{kind} its outermost decorator.")
        options = [item for item in declaration.get_options() if option_names is None or item.name in option_names]
        manifest = PluginManifest(
            name=name,
            summary=get_summary(declaration.function),
            address=address,
            options=list(map(serialize_option, options)),
            metrics=(),
            defaults=dict(declaration.defaults),
            steady=True,
            data_version=None if declaration.sources is None else declaration.data_version,
            profiles={},
            kind=kind,
        )
        plugin = self._plugins[name] = _LoadedPlugin(declaration, manifest, pickled)
        if isinstance(declaration, OptimizerDeclaration):
            manifest.optimizer_fields = declaration.get_fields()
        elif isinstance(declaration, BenchmarkDeclaration):
            task, manifest.metrics = self._build_task(name, defaults := manifest.default_options)
            manifest.steady, manifest.default_dataset = declaration.steady, plugin.describe_data(task, defaults)[0]
        return manifest

    def profile_options(self, name: str, options: Options) -> TaskProfile:
        """Return the profile of a benchmark with `options`."""
        plugin = self._plugins[name]
        task, metrics = self._get_plugin_task(name, options)
        if metrics != plugin.manifest.metrics:
            actual, expected = ([metric.name for metric in group] for group in (metrics, plugin.manifest.metrics))
            raise PluginError(f"The task has metrics {actual}, expected {expected}. Options must not change them.")
        profile = profile_described_task(task, metrics, *plugin.describe_data(task, options))
        del task
        default_dataset = plugin.manifest.default_dataset
        assert default_dataset
        if not (plugin.is_data_repeatable or profile.dataset.checksum == default_dataset.checksum):
            # Options may change the data, but a repeated call may not.
            self._last_task = None  # frees the data first
            default_task = build_task(plugin.declaration, plugin.manifest.default_options, self._data_dir)
            if not has_same_data(default_task, default_dataset):
                raise PluginError(_NONDETERMINISTIC_DATA_MESSAGE)
            plugin.is_data_repeatable = True
        return profile

    def create_snapshot(self, name: str) -> tuple[PluginAddress, dict[str, str], bytes]:
        """Return the plug-in's final address, its source fingerprints and its archive."""
        plugin = self._plugins[name]
        declaration, address = plugin.declaration, plugin.manifest.address
        if isinstance(declaration, ComponentDeclaration):
            component_checks.trigger_deferred_imports(declaration)
        module_files = source_files.get_imported_files(self._preloaded_packages)
        sources, directory = declaration.sources or (), source_files.get_source_directory(address, declaration.function)
        files, address = source_files.collect_source_files(address, module_files, sources, directory, plugin.pickled)
        return address, source_files.compute_fingerprints(files, module_files), pack_files(files)

    def check_schedule(self, name: str, options: Options, update_count: int) -> None:
        component_checks.check_schedule(self._plugins[name].declaration, options, update_count)

    def install_components(self, snapshots: Mapping[str, Snapshot]) -> None:
        """Load optimizers as a worker does. Request this after `create_snapshot`, which would include their modules."""
        install_components(snapshots)

    def check_optimizer(self, workload: Workload, run: RunHyperparameters) -> None:
        """Train one update with an installed optimizer, on this process's benchmark or on a built-in one."""
        if not self._check_context or self._check_context[0] != workload:
            self._check_context = None
            task, metrics = self._get_task(workload)
            self._check_context = workload, component_checks.build_check_context(task, metrics, workload)
        component_checks.check_optimizer(context := self._check_context[1], run)
        context.shared_state.restore()

    def _build_task(self, name: str, options: Options) -> tuple[Task, tuple[Metric, ...]]:
        declaration, self._last_task = self._plugins[name].declaration, None  # frees the previous data first
        task = build_task(declaration, options, self._data_dir)
        self._last_task = (name, get_options_key(options)), task
        return task, build_metrics(task, declaration.goals)

    def _get_task(self, workload: Workload) -> tuple[Task, tuple[Metric, ...]]:
        config = workload.benchmark
        if config.name not in self._plugins:
            benchmark = BENCHMARKS[config.name]
            build_built_in_task = pkgutil.resolve_name(str(benchmark.builder))
            return build_built_in_task(config, workload.dataset, self._data_dir), benchmark.metrics
        return self._get_plugin_task(config.name, config.options)

    def _get_plugin_task(self, name: str, options: Options) -> tuple[Task, tuple[Metric, ...]]:
        if self._last_task and self._last_task[0] == (name, get_options_key(options)):
            return self._last_task[1], self._plugins[name].manifest.metrics
        return self._build_task(name, options)
