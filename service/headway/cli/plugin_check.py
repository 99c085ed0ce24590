"""`headway check`: validates a plug-in in the same way as a submission, and prints a summary."""

import io
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from headway.cli.output import create_console, show_warnings
from headway.errors import Refusal
from headway.planning import PreparedSweep, SpecRequest, prepare_sweep
from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.discovery import DiscoveredPlugin, discover_in_file, discover_plugins
from headway.plugins.resolution import resolve_plugins
from headway.reports.formatting import format_count, format_inline_yaml, replace_unprintable
from headway.reports.summaries import format_plan_details, format_plan_heading
from headway.settings import Settings
from headway.transports.local_machine import summarize_for_local_machine
from headway_spaces.planning.backends import BackendChoice
from headway_spaces.spec.registry import BUILT_IN_REGISTRY
from headway_spaces.spec.validators import normalize_name
from headway_workers.plugins.manifest import COMPONENT_KINDS

_MAX_LISTED_FILES = 8
_DEFAULT_BENCHMARK = "addition"  # has matrices and vectors as parameters, and needs no data files


def check_plugin(file_or_name: str) -> None:
    """Validate every plug-in in a file, or one plug-in by name.

    An optimizer or a schedule is tested on the file's benchmarks or, if there are none, on a built-in benchmark.
    """
    settings = Settings()
    files = [Path(file_or_name)] if file_or_name.endswith(".py") or Path(file_or_name).is_file() else []
    if files:
        candidates = discover_in_file(files[0])
    else:
        candidates = discover_plugins(settings.plugin_dir).plugins.get(normalize_name(file_or_name), [])
    names = defaultdict(list)
    for plugin in candidates:
        names[FIELDS_BY_KIND[plugin.kind]].append(plugin.name)
    is_built_in = any(normalize_name(file_or_name) in group for group in BUILT_IN_REGISTRY.components.values())
    if not (plugins := resolve_plugins(names or {"benchmark": [] if is_built_in else [file_or_name]}, settings, files)):
        problem = "is built in" if is_built_in else "is not known"
        raise Refusal(f"{file_or_name} {problem}; expected a plug-in file or the name of a plug-in.")
    benchmarks = [plugin for plugin in plugins if plugin.kind == "benchmark"]
    for plugin in plugins:
        document: dict[str, Any] = {FIELDS_BY_KIND[plugin.kind]: plugin.name}
        required_plugins = [plugin]
        if plugin.kind in COMPONENT_KINDS:
            document["benchmark"] = [benchmark.name for benchmark in benchmarks] or _DEFAULT_BENCHMARK
            required_plugins += benchmarks
        _show_summary(plugin, prepare_sweep(SpecRequest(document, required_plugins), settings), settings)


def _describe_task(sweep: PreparedSweep, backend: BackendChoice) -> dict[str, str]:
    workload = sweep.plan.cells[0].workload
    sample_counts = zip(("train", "val", "test"), workload.dataset.sample_counts, strict=True)
    unsized_split = "iterable train" if workload.dataset.has_custom_order else "generated train"
    splits = [f"{count:,} {split}" if count else unsized_split for split, count in sample_counts if count != 0]
    return {
        "model": format_count(workload.profile.parameter_count, "parameter"),
        "backend": f"{backend.name}, since {backend.reason}",
        "samples": ", ".join(splits),
    }


def _show_summary(discovered_plugin: DiscoveredPlugin, sweep: PreparedSweep, settings: Settings) -> None:
    name, kind = discovered_plugin.name, discovered_plugin.kind
    plugin, plan = sweep.plugins[name], summarize_for_local_machine(sweep.plan, settings)
    manifest = plugin.manifest
    file_names = [Path(path).name for path in zipfile.ZipFile(io.BytesIO(plugin.archive)).namelist()]
    omitted_count = len(file_names) - _MAX_LISTED_FILES
    omitted_suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    fields = _describe_task(sweep, plan.backends[name]) if kind == "benchmark" else {"kind": str(kind)}
    if kind in ("optimizer", "trial"):
        fields["receives"] = ", ".join(manifest.optimizer_fields or manifest.trial_fields or ["no spec fields"])
    fields["options"] = format_inline_yaml({option["name"]: option["default"] for option in manifest.options})
    if kind in COMPONENT_KINDS:
        fields["tested on"] = ", ".join(sweep.plan.spec.benchmarks)
    else:
        fields["metrics"] = ", ".join(f"{metric.name} ({metric.goal})" for metric in manifest.metrics)
    fields["snapshot"] = ", ".join(file_names[:_MAX_LISTED_FILES]) + omitted_suffix
    if kind not in COMPONENT_KINDS:
        fields["defaults"] = f"{format_plan_heading(plan)} {format_plan_details(plan)[1]}"
    console = create_console()
    console.print(f"{name} works.", style="bold")
    for label, text in fields.items():
        console.print(f"  {label:<10} {replace_unprintable(text)}", soft_wrap=True)
    if kind not in COMPONENT_KINDS:
        show_warnings(plan.warnings, plan.notes, console)
