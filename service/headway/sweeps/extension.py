"""Extends a stored sweep with more values, seeds or budget. Only the new runs are trained."""

import logging
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from headway.db.database import SQL_BATCH_SIZE
from headway.db.tables import Cell, Run, Sweep
from headway.errors import Conflict
from headway.planning import build_dataset_resolver
from headway.plugins.discovery import DiscoveredPlugin
from headway.plugins.probe_client import Plugin
from headway.plugins.probe_session import open_probes
from headway.plugins.resolution import resolve_plugins
from headway.settings import Settings
from headway.sweeps.admission import check_queue_capacity
from headway.sweeps.cache_keys import get_library_versions
from headway.sweeps.history import load_history
from headway.sweeps.lifecycle import reopen_sweep
from headway.sweeps.plugins import load_manifests, load_registry, load_spec, locate_stored_plugins, store_plugins
from headway.sweeps.results import load_result_tables
from headway.sweeps.run_creation import RunRequest, add_cells, add_runs, build_stored_dataset_resolver, load_workloads
from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.planning.extension import Extension, apply_extension, parse_extension
from headway_spaces.planning.grid import get_cell_key
from headway_spaces.planning.plan import build_plan
from headway_spaces.planning.planner import resolve_spec
from headway_spaces.searches.base import CellHistory, SweepHistory
from headway_spaces.spec.fields import find_component_names
from headway_spaces.spec.former_defaults import add_former_defaults
from headway_spaces.spec.model import Spec, parse_spec
from headway_spaces.spec.validators import normalize_name
from headway_spaces.states import OPEN_RUN_STATES, OPEN_SWEEP_STATES
from headway_workers.version import NUMERICS_VERSION

log = logging.getLogger(__name__)

_RESUBMIT_HINT = "New runs would not be comparable with the existing runs. Submit the extended spec as a new sweep."


def locate_extension_plugins(
    session: Session,
    sweep: Sweep,
    document: Mapping[str, Any],
    settings: Settings,
    plugin_files: Sequence[Path] = (),
    functions: Sequence[DiscoveredPlugin] = (),
) -> list[DiscoveredPlugin]:
    """Return the sweep's plug-ins and those that the extension `document` adds."""
    _require_same_numerics(sweep)
    plugins = {normalize_name(plugin.name): plugin for plugin in locate_stored_plugins(session, sweep)}
    for plugin in plugins.values():
        if plugin.address.file and not plugin.pickled and not Path(plugin.address.file).exists():
            raise Conflict(f"{plugin.location} was removed after sweep {sweep.id} was submitted. {_RESUBMIT_HINT}")
    for function in functions:
        stored = plugins.get(normalize_name(function.name), function).pickled
        if not (stored and function.pickled and stored.content == function.pickled.content):
            hint = f'Write "{function.name}" to use the stored version, or give a changed function another name.'
            raise Conflict(f"Sweep {sweep.id} has a different serialization of {function.name}. {hint}")
    new_names = {field: names - plugins.keys() for field, names in find_component_names(document).items()}
    return [*plugins.values(), *resolve_plugins(new_names, settings, plugin_files, functions)]


def probe_extension_plugins(
    sweep: Sweep, document: Mapping[str, Any], plugins: Sequence[DiscoveredPlugin], settings: Settings
) -> dict[str, Plugin]:
    """Probe the current source of the extended sweep's plug-ins. Takes seconds, so call it outside a transaction."""
    if not plugins:
        return {}
    data_dir = Path(sweep.data_dir)
    with open_probes(plugins, settings.model_copy(update={"data_dir": data_dir})) as probes:
        stored_spec = parse_spec(add_former_defaults(sweep.spec), probes.registry)
        spec = apply_extension(stored_spec, parse_extension(document, probes.registry))
        plan = build_plan(resolve_spec(spec, build_dataset_resolver(data_dir)))  # profiles the model for new options
        return probes.collect_plugins(plan.cells)


def extend_sweep(session: Session, sweep: Sweep, document: Mapping[str, Any], plugins: Mapping[str, Plugin]) -> None:
    """Apply the extension `document` and requeue the sweep. Idempotent: an extension that adds nothing is a no-op."""
    _require_same_plugins(sweep, plugins)
    store_plugins(session, sweep, plugins)
    extension = parse_extension(document, load_registry(sweep))
    history = load_history(session, sweep, load_spec(sweep))
    _require_same_data(session, sweep, history.spec)
    apply_changes = _extend_grid if extension.cells == "all" else _add_winner_seeds
    if apply_changes(session, sweep, history, extension):
        log.info("Sweep extended.", extra={"sweep": sweep.id})
        reopen_sweep(session, sweep)


def _require_same_numerics(sweep: Sweep) -> None:
    profiles = (profile for manifest in load_manifests(sweep).values() for profile in manifest.profiles.values())
    if sweep.numerics_version != NUMERICS_VERSION or any(profile.dataset.digest is None for profile in profiles):
        raise Conflict(f"Sweep {sweep.id} was submitted to a Headway version with different numerics. {_RESUBMIT_HINT}")
    if sweep.library_versions not in (None, installed_versions := get_library_versions()):
        mismatch = f"{sweep.library_versions}, but the installed versions are {installed_versions}"
        raise Conflict(f"Sweep {sweep.id} was submitted with {mismatch}. {_RESUBMIT_HINT}")


def _require_same_plugins(sweep: Sweep, plugins: Mapping[str, Plugin]) -> None:
    """Raise `Conflict` if a plug-in's source or data changed. Otherwise merge the stored profiles into `plugins`."""
    for name, stored_manifest in load_manifests(sweep).items():
        manifest = plugins[name].manifest
        for dependency, fingerprint in stored_manifest.fingerprints.items():
            if manifest.fingerprints.get(dependency, fingerprint) != fingerprint:
                raise _build_change_error(sweep, dependency)
        for key in stored_manifest.profiles.keys() & manifest.profiles.keys():
            if manifest.profiles[key].dataset != stored_manifest.profiles[key].dataset:
                raise _build_change_error(sweep, f"The data of {name}")
        manifest.profiles = stored_manifest.profiles | manifest.profiles


def _require_same_data(session: Session, sweep: Sweep, spec: Spec) -> None:
    resolve_dataset = build_dataset_resolver(Path(sweep.data_dir))
    for workload in {repr(workload.benchmark): workload for workload in load_workloads(session, sweep)}.values():
        name = workload.benchmark.name
        if name not in sweep.plugins and resolve_dataset(spec.benchmarks[name], workload.benchmark) != workload.dataset:
            raise _build_change_error(sweep, f"The data of {name}")


def _build_change_error(sweep: Sweep, subject: str) -> Conflict:
    return Conflict(f"{subject} has changed since sweep {sweep.id} was submitted. {_RESUBMIT_HINT}")


def _check_run_limits(session: Session, sweep: Sweep, history: SweepHistory, new_run_count: int) -> None:
    if (run_count := new_run_count + sum(len(cell.runs) for cell in history.cells)) > limits.MAX_RUNS:
        raise SpecError("spec", f"the sweep would have {run_count:,} runs, over the limit of {limits.MAX_RUNS:,}.")
    if new_run_count:
        check_queue_capacity(session, new_run_count, sweep_count=int(sweep.state not in OPEN_SWEEP_STATES))


def _build_run_request(history: SweepHistory, cell: CellHistory, seeds: Sequence[int]) -> RunRequest:
    """Return a request for the `seeds` that `cell` has no run for."""
    existing_seeds = {run.seed for run in cell.runs}
    return cell.id, history.build_cell(cell.values), [seed for seed in seeds if seed not in existing_seeds]


def _extend_grid(session: Session, sweep: Sweep, history: SweepHistory, extension: Extension) -> bool:
    """Add the extension's cells, seeds and budget. Return whether the sweep needs more training."""
    spec = apply_extension(history.spec, extension)
    if spec == history.spec:
        return False
    plan = build_plan(resolve_spec(spec, build_stored_dataset_resolver(session, sweep)))
    cell_ids = {get_cell_key(cell.values): cell.id for cell in history.cells}
    # A TPE plan contains only the first round, which the sweep already has.
    new_cells = (
        [] if spec.search == "tpe" else [cell for cell in plan.cells if get_cell_key(cell.values) not in cell_ids]
    )
    new_seeds = plan.seeds[len(history.spec.seeds or ()) :]
    _check_run_limits(session, sweep, history, len(new_cells) * len(plan.seeds) + len(cell_ids) * len(new_seeds))

    sweep.spec, sweep.plan_warnings, sweep.notes = plan.spec.to_document(), plan.warnings, plan.notes
    new_dataset_kinds = {cell.workload.benchmark.name: cell.workload.dataset.kind for cell in new_cells}
    sweep.dataset_kinds = sweep.dataset_kinds | new_dataset_kinds
    if new_seeds:
        add_runs(session, sweep, [_build_run_request(history, cell, new_seeds) for cell in history.cells])
        for batch in batched(new_seeds, SQL_BATCH_SIZE):  # a seed that every cell has is no longer fresh
            session.execute(update(Run).where(Run.sweep_id == sweep.id, Run.seed.in_(batch)).values(fresh=False))
    if new_cells:
        new_ids = add_cells(session, sweep, new_cells, plan.seeds)
        cell_ids |= zip((get_cell_key(cell.values) for cell in new_cells), new_ids, strict=True)
        keys = dict.fromkeys([*(get_cell_key(cell.values) for cell in plan.cells), *cell_ids])
        session.execute(update(Cell), [{"id": cell_ids[key], "position": index} for index, key in enumerate(keys)])
    return bool(new_cells or new_seeds or spec.budget != history.spec.budget)


def _add_winner_seeds(session: Session, sweep: Sweep, history: SweepHistory, extension: Extension) -> bool:
    """Add fresh runs to the winning cells. Return whether any run was added."""
    selection_runs = [run for cell in history.cells for run in cell.runs if not run.fresh]
    if any(run.state in OPEN_RUN_STATES for run in selection_runs):
        raise Conflict(f"Sweep {sweep.id} has no winners yet. Wait until it has ended.")
    selection_seeds = {run.seed for run in selection_runs}
    if not (seeds := [seed for seed in extension.seeds if seed not in selection_seeds]):
        examples = [max(selection_seeds) + offset for offset in range(1, min(len(extension.seeds), 5) + 1)]
        raise SpecError("seeds", f"all of these were used to select the winners. Use new seeds, such as {examples}.")
    winners = getattr(load_result_tables(session, sweep), extension.cells)
    winner_run_ids = {run_id for winner in winners for run_id in winner.run_ids}
    requests = [_build_run_request(history, cell, seeds) for cell in history.cells if cell.runs[0].id in winner_run_ids]
    new_run_count = sum(len(new_seeds) for _, _, new_seeds in requests)
    _check_run_limits(session, sweep, history, new_run_count)
    add_runs(session, sweep, requests, is_fresh=True)
    return new_run_count > 0
