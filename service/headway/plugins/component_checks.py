"""Selects the cells with which the probes test a spec's optimizer and schedule plug-ins."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from typing import Any

from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.probe_client import Plugin, Probe
from headway_spaces.errors import SpecError
from headway_spaces.planning.cells import Cell
from headway_workers.plugins.importing import MODULE_NAME
from headway_workers.plugins.manifest import COMPONENT_KINDS, PluginManifest, get_options_key
from headway_workers.plugins.snapshot import Snapshot

_MAX_OPTIMIZER_CHECKS = 16  # per benchmark and optimizer
_MAX_SCHEDULE_CHECKS = 1000  # per schedule


def check_module_names(manifests: Sequence[PluginManifest]) -> None:
    """Raise `SpecError` if two plug-ins that one worker loads import different modules under one name."""
    for first, second in permutations(manifests, 2):
        if first.kind not in COMPONENT_KINDS and second.kind not in COMPONENT_KINDS:
            continue
        second_paths = dict.fromkeys(second.fingerprints, "an installed package") | dict(second.address.module_paths)
        for module, path in first.address.module_paths:
            if module != MODULE_NAME and second_paths.get(module, path) != path:
                raise SpecError(
                    FIELDS_BY_KIND[first.kind],
                    f"{first.name} imports the module {module} from {path}, and {second.name} imports it from "
                    f"{second_paths[module]}. A worker loads both plug-ins, so rename one of the modules.",
                )


def check_schedules(cells: Sequence[Cell], probes: Mapping[str, Probe]) -> None:
    """Evaluate each schedule plug-in with each of its option values and run lengths."""
    for name, probe in probes.items():
        if probe.manifest.kind != "schedule":
            continue
        schedules = ((cell.hyperparameters.rate.schedule, cell.workload.updates) for cell in cells)
        checks = {(repr(config), length): (config, length) for config, length in schedules if config.name == name}
        for config, update_count in islice(checks.values(), _MAX_SCHEDULE_CHECKS):
            request = ("check_schedule", name, dict(config.options), update_count)
            probe.run_check(request, probe.plugin, _format_options(config.options))


def check_optimizers(cells: Sequence[Cell], probes: Mapping[str, Probe], plugins: Mapping[str, Plugin]) -> None:
    """Train one update with each optimizer plug-in on each benchmark, from the snapshot that the workers receive."""
    optimizer_names = [name for name, probe in probes.items() if probe.manifest.kind == "optimizer"]
    cells_by_pair = defaultdict(list)
    for cell in cells:
        if cell.optimizer.name in optimizer_names and not cell.workload.is_trial:
            cells_by_pair[cell.benchmark.name, cell.optimizer.name].append(cell)
    for (benchmark, name), pair_cells in cells_by_pair.items():
        plugin, host = probes[name].plugin, probes.get(benchmark, probes[name])
        snapshot = Snapshot(plugins[name].manifest.address, plugins[name].archive)
        host.run_check(("install_components", {name: snapshot}), plugin)
        for cell in _select_extreme_cells(pair_cells):
            assert cell.hyperparameters.optimizer
            context = f"{_format_options(cell.hyperparameters.optimizer.options)} on {benchmark}"
            host.run_check(("check_optimizer", cell.workload, cell.hyperparameters), plugin, context)


def _select_extreme_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Return cells with the minimum and maximum of each numeric option, and with every value of the other options."""
    keys = [*(option.name for option in cells[0].optimizer.options), "mu_max", "weight_decay"]
    keys += [key for key in cells[0].values if key.startswith("benchmark.")]
    selected = [cells[0]]
    for key in keys:
        cells_by_value = {repr(cell.values.get(key)): cell for cell in reversed(cells)}
        candidates = list(cells_by_value.values())
        if all(isinstance(cell.values.get(key), int | float) for cell in candidates):
            candidates = [select(candidates, key=lambda cell: cell.values[key]) for select in (min, max)]
        covered_values = [cell.values.get(key) for cell in selected]
        selected += [cell for cell in candidates if cell.values.get(key) not in covered_values]
    return selected[:_MAX_OPTIMIZER_CHECKS]


def _format_options(options: Mapping[str, Any]) -> str:
    return f" with {get_options_key(options)}" if options else ""
