"""Adds cells and runs to a stored sweep. A new run reuses the training of any identical run in the database."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from headway.db import tables
from headway.db.database import SQL_BATCH_SIZE
from headway.db.documents import HYPERPARAMETERS_FORMAT, WORKLOAD_FORMAT
from headway.db.tables import Run, Sweep, Training
from headway.planning import build_dataset_resolver
from headway.sweeps.backends import record_planned_backends
from headway.sweeps.cache_keys import compute_digest, get_library_versions
from headway.sweeps.plugins import get_plugin_identity
from headway_spaces.planning.cells import Cell, DatasetResolver
from headway_spaces.planning.prefixes import Prefix, find_shared_prefixes
from headway_workers import cost_model
from headway_workers.benchmarks.base import Benchmark
from headway_workers.configs import DatasetInfo, Workload
from headway_workers.options import ComponentConfig
from headway_workers.version import NUMERICS_VERSION

type RunRequest = tuple[int, Cell, Sequence[int]]  # a stored cell's id, the cell, and the seeds to add


def load_workloads(session: Session, sweep: Sweep) -> list[Workload]:
    workload_ids = select(Training.workload_id).join(Run).where(Run.sweep_id == sweep.id)
    documents = session.scalars(select(tables.Workload.document).where(tables.Workload.id.in_(workload_ids)))
    return [WORKLOAD_FORMAT.load(document) for document in documents]


def build_stored_dataset_resolver(session: Session, sweep: Sweep) -> DatasetResolver:
    """Return a resolver that prefers the sweep's stored datasets, so that all of its cells use the same data."""

    def resolve_dataset(benchmark: Benchmark, config: ComponentConfig) -> DatasetInfo:
        datasets = (workload.dataset for workload in load_workloads(session, sweep) if workload.benchmark == config)
        return next(datasets, None) or build_dataset_resolver(Path(sweep.data_dir))(benchmark, config)

    return resolve_dataset


def add_cells(
    session: Session, sweep: Sweep, cells: Sequence[Cell], seeds: Sequence[int], is_widened: bool = False
) -> list[int]:
    """Insert `cells` with one run per seed, and return the new cell ids."""
    if not cells:
        return []
    record_planned_backends(sweep, cells)
    sweep_filter = tables.Cell.sweep_id == sweep.id
    start_index = session.scalars(select(func.count()).where(sweep_filter)).one()
    rows = [
        {
            "sweep_id": sweep.id,
            "position": position,
            "values": cell.values,
            "before_finish": cell.before_finish,
            "diagnostic_point": cell.workload.evaluation.diagnostic_point,
            "widened": is_widened,
        }
        for position, cell in enumerate(cells, start_index)
    ]
    session.connection().execute(insert(tables.Cell), rows)
    id_query = select(tables.Cell.id).where(sweep_filter).order_by(tables.Cell.id)
    cell_ids = list(session.scalars(id_query.offset(start_index)))
    add_runs(session, sweep, [(cell_id, cell, seeds) for cell_id, cell in zip(cell_ids, cells, strict=True)])
    return cell_ids


def add_runs(session: Session, sweep: Sweep, requests: Sequence[RunRequest], is_fresh: bool = False) -> None:
    """Insert one run per requested seed. Fresh runs are excluded from the selection of winners."""
    workloads = {id(cell.workload): cell.workload for _, cell, _ in requests}
    costs = {object_id: cost_model.estimate_update_seconds(workload) for object_id, workload in workloads.items()}
    new_ids = iter(get_or_create_trainings(session, sweep, [(cell, seeds) for _, cell, seeds in requests]))
    training_ids = [{seed: next(new_ids) for seed in seeds} for _, _, seeds in requests]
    prefixes = find_shared_prefixes([cell for _, cell, _ in requests])
    group_ids: dict[tuple[Prefix, int], int] = {}  # the training id of each group's first run

    def list_prefixes(index: int, seed: int) -> list[tuple[int, int]] | None:
        training_id, cell_prefixes = training_ids[index][seed], prefixes.get(index, ())
        pairs = [(prefix.end_update, group_ids.setdefault((prefix, seed), training_id)) for prefix in cell_prefixes]
        return pairs or None

    runs = [
        {
            "sweep_id": sweep.id,
            "cell_id": cell_id,
            "training_id": training_ids[index][seed],
            "seed": seed,
            "fresh": is_fresh,
            "length": cell.workload.updates,
            "update_cost": costs[id(cell.workload)],
            "prefixes": list_prefixes(index, seed),
        }
        for index, (cell_id, cell, seeds) in enumerate(requests)
        for seed in seeds
    ]
    if runs:
        session.connection().execute(insert(Run), runs)


def get_or_create_trainings(session: Session, sweep: Sweep, cells: Sequence[tuple[Cell, Sequence[int]]]) -> list[int]:
    """Return one training id per seed of each (cell, seeds) pair, in order."""
    documents, workload_keys = {}, {}
    for object_id, workload in {id(cell.workload): cell.workload for cell, _ in cells}.items():
        allow_tf32 = sweep.uses_gpu and workload.precision not in ("float32", "float64")
        document = identity = WORKLOAD_FORMAT.dump(replace(workload, allow_tf32=allow_tf32))
        if workload.profile.user_defined:  # its FLOP count depends on torch's formulas, and affects only estimates
            identity = document | {"profile": document["profile"] | {"flops": 0}}
        plugin_identity = get_plugin_identity(sweep, workload.benchmark.name)
        workload_keys[object_id] = compute_digest(NUMERICS_VERSION, get_library_versions(), plugin_identity, identity)
        documents[workload_keys[object_id]] = {"document": document}
    workload_ids = _get_or_create_rows(session, tables.Workload, documents)

    salt = None if sweep.spec["cache"] else sweep.id
    plugin_identities = {name: get_plugin_identity(sweep, name) for name in sweep.plugins}
    trainings, training_keys = {}, []
    for cell, seeds in cells:
        workload_key, document = workload_keys[id(cell.workload)], HYPERPARAMETERS_FORMAT.dump(cell.hyperparameters)
        names = cell.hyperparameters.component_names
        identities = [plugin_identities[name] for name in names if name in plugin_identities]
        cell_key = compute_digest(workload_key, document, salt, *identities)
        for seed in seeds:
            training_keys.append(key := f"{cell_key}-{seed}")
            trainings[key] = {"workload_id": workload_ids[workload_key], "hyperparameters": document | {"seed": seed}}
    training_ids = _get_or_create_rows(session, Training, trainings)
    return [training_ids[key] for key in training_keys]


def _get_or_create_rows(
    session: Session, table: type[tables.Workload | Training], rows: Mapping[str, dict[str, Any]]
) -> dict[str, int]:
    """Insert the `rows` whose key is not in `table`, and return all row ids by key."""
    row_ids: dict[str, int] = {}
    connection = session.connection()
    for batch in batched(rows, SQL_BATCH_SIZE):
        row_ids.update(connection.execute(select(table.key, table.id).where(table.key.in_(batch))).all())
        if new_rows := [rows[key] | {"key": key} for key in batch if key not in row_ids]:
            row_ids.update(connection.execute(insert(table).returning(table.key, table.id), new_rows).all())
    return row_ids
