"""Builds the manifest and the snapshot of a trial, by running it until its first report."""

import os
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from headway.plugins.discovery import DiscoveredPlugin
from headway.plugins.probe_client import Plugin, build_probe_error
from headway.settings import Settings
from headway_spaces.spec.trial_defaults import complete_trial_defaults
from headway_spaces.wandb import ImportedSweep, load_sweep_file
from headway_workers.benchmarks.base import Goal, Options
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.core.user_code import is_installed
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.manifest import PluginManifest, TaskProfile, get_options_key, serialize_option
from headway_workers.plugins.snapshot import PluginAddress, pack_files
from headway_workers.plugins.source_files import collect_source_files, compute_fingerprints
from headway_workers.plugins.trial_host import TrialSource, start_fork_server
from headway_workers.trials.import_hooks import read_import_records
from headway_workers.trials.probing import infer_goal, probe_trial
from headway_workers.trials.settings import SETTINGS_FILE, TrialSettings
from headway_workers.trials.static_imports import find_sibling_modules, iter_imported_names

# The loop builds its own model and reads its own data, so neither is known.
_PROFILE = TaskProfile(ModelProfile(1, 1, 1, 1), DatasetInfo("generated", None, 0, digest=""), couples_samples=False)


class _Description(BaseModel):
    """A trial's declaration: the response of `describe_function`, or the equivalent for a sweep file."""

    summary: str
    options: list[dict[str, object]]
    fields: dict[str, object]
    goals: dict[str, Goal]
    defaults: dict[str, object] = {}
    sources: list[str] | None = None
    data_version: str | None = None
    steady: bool = True


def _describe_sweep(sweep: ImportedSweep) -> _Description:
    options = list(map(serialize_option, sweep.options))
    return _Description(summary=sweep.summary, options=options, fields=sweep.defaults, goals=sweep.goals)


def _find_script_files(sweep: ImportedSweep, directory: Path) -> list[Path]:
    """Return the program and the other Python files that the command names."""
    names = filter(None, [sweep.script.program, *(item for item in sweep.script.command if item.endswith(".py"))])
    return [path for name in names if os.path.isfile(path := Path(os.path.normpath(directory / name)))]


def _find_working_directory(address: PluginAddress, sweep: ImportedSweep | None) -> str:
    """A script runs in the sweep file's directory if it is found there, and otherwise in the current one."""
    current_directory = address.working_dir if os.path.isdir(address.working_dir) else os.getcwd()
    if sweep is None:
        return current_directory
    directories = dict.fromkeys([os.path.dirname(str(address.file)), current_directory])
    directory = next((directory for directory in directories if _find_script_files(sweep, Path(directory))), None)
    if directory is None and "${program}" in sweep.script.command:
        raise PluginError(f"program {sweep.script.program} is not in {' or '.join(directories)}. Correct the path.")
    return directory or current_directory


class TrialProbe:
    """The counterpart of `Probe` for a trial. Raises `SpecError` if the trial is invalid or fails at once."""

    def __init__(self, plugin: DiscoveredPlugin, settings: Settings) -> None:
        self.plugin, self._settings = plugin, settings
        try:
            self._probe_plugin()
        except (PluginError, OSError, ValidationError) as error:
            raise build_probe_error(plugin, str(error)) from None

    def _probe_plugin(self) -> None:
        plugin, timeout_s = self.plugin, self._settings.plugin_seconds
        sweep = None if plugin.address.function else load_sweep_file(Path(str(plugin.address.file)))
        address = replace(plugin.address, working_dir=_find_working_directory(plugin.address, sweep))
        script_files = _find_script_files(sweep, Path(address.working_dir)) if sweep else []
        files = script_files or ([Path(address.file)] if address.file and not address.is_pickled else [])
        sibling_files = find_sibling_modules(files[0].parent, files) if files else {}
        names = (
            name for file in (*script_files, *map(Path, sibling_files.values())) for name in iter_imported_names(file)
        )
        uses_wandb = bool(sweep) and any(name.partition(".")[0] == "wandb" for name in names)
        settings = TrialSettings(sweep.script if sweep else None, {}, uses_wandb=uses_wandb)
        deadline = time.monotonic() + timeout_s

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise PluginError(f"The import timed out after {timeout_s:g} s. Increase HEADWAY_PLUGIN_SECONDS.")

        source = TrialSource(address, settings, pickled=plugin.pickled)
        with closing(start_fork_server(source, 1, check_deadline, use_gpu=False)) as server:
            description = _describe_sweep(sweep) if sweep else _Description.model_validate(server.description)
            defaults = complete_trial_defaults(plugin.name, description.fields, description.defaults)
            options = {str(option["name"]): option["default"] for option in description.options}
            values = defaults.probe_values | {f"benchmark.{name}": value for name, value in options.items()}
            values["seed"] = sweep.spec_document.get("seeds", [0])[0] if sweep else 0
            goals = description.goals
            if defaults.metric:
                goals = {defaults.metric: goals.get(defaults.metric) or infer_goal(defaults.metric)} | goals
            result = probe_trial(server, settings.script, goals, values, self._settings.data_dir, timeout_s)
            imports = list(read_import_records(server.import_log))

        metrics = result.build_metrics()
        has_late_imports = any(is_installed(record.file) and not record.is_preloadable for record in imports)
        settings = replace(
            settings,
            goals={metrics[0].name: metrics[0].goal, **goals},
            point_metrics=result.point_metrics,
            source=result.source,
            can_preload_torch=not has_late_imports and any(record.name == "torch" for record in imports),
            preloaded_modules=tuple(dict.fromkeys(record.name for record in imports if record.is_preloadable)),
        )
        self.manifest = PluginManifest(
            name=plugin.name,
            summary=description.summary,
            address=address,
            options=description.options,
            metrics=metrics,
            defaults=defaults.document,
            steady=description.steady,
            data_version=None if description.sources is None else description.data_version,
            profiles={get_options_key(options): _PROFILE},
            kind="trial",
            trial_fields=tuple(description.fields),
        )
        module_files = sibling_files | {record.name: record.file for record in imports}
        self._create_snapshot(module_files, script_files, description.sources or [], settings)

    def _create_snapshot(
        self, module_files: dict[str, str], script_files: list[Path], sources: list[str], settings: TrialSettings
    ) -> None:
        manifest, address = self.manifest, self.manifest.address
        if script_files:  # a package next to the script is then included in full
            sources, address = [str(address.file), *map(str, script_files)], replace(address, file=str(script_files[0]))
        directory = Path(address.file or module_files[str(address.module)]).parent
        files, address = collect_source_files(address, module_files, sources, directory, self.plugin.pickled)
        manifest.address = replace(address, file=manifest.address.file)
        manifest.fingerprints = compute_fingerprints(files, module_files)
        self._archive = pack_files(files | {SETTINGS_FILE: settings.serialize()})

    def get_profile(self, options: Options) -> TaskProfile:
        return _PROFILE

    def collect_plugin(self) -> Plugin:
        return Plugin(self.manifest, self._archive)

    def close(self) -> None:
        """Do nothing: the constructor has ended every process."""
