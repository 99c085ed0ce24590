"""Installs plug-ins and builds their tasks, identically in the probe and on a worker."""

import os
import socket
import zlib
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import torch

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import Workload
from headway_workers.core.plugin_optimizer import OPTIMIZER_FACTORIES
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.task import Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.components import ScheduleDeclaration
from headway_workers.plugins.data_fingerprint import has_same_data
from headway_workers.plugins.declaration import DATA_DIR_PARAMETER, BenchmarkDeclaration
from headway_workers.plugins.importing import MODULE_NAME, load_snapshot_declaration
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.snapshot import Snapshot
from headway_workers.schedules import RATE_SCHEDULES
from headway_workers.signatures import build_arguments, get_parameters


def _load_seeded_declaration(snapshot: Snapshot, module_name: str = MODULE_NAME) -> Any:
    seed_globals(0, RngStream.BUILD)  # a module may draw random numbers when it is imported
    return load_snapshot_declaration(snapshot, module_name)


@contextmanager
def _preserve_process_settings() -> Iterator[None]:
    """Undo the usual side effects of an import, which would alter the runs that do not use the imported plug-in."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    dtype, matmul_precision = torch.get_default_dtype(), matmul.fp32_precision
    with chdir("."):
        yield
    torch.set_default_dtype(dtype)
    matmul.fp32_precision = matmul_precision


def install_components(snapshots: Mapping[str, Snapshot], benchmark_snapshot: Snapshot | None = None) -> None:
    """Register the optimizer and schedule plug-ins in `snapshots` under their names.

    A benchmark's file is imported first, so that its module has the same name with and without these plug-ins. A
    pickled benchmark is loaded last, so that the methods of a shared class use the benchmark's global variables.
    """
    if snapshots and benchmark_snapshot:
        address = benchmark_snapshot.address
        if address.function and not address.is_pickled:  # a script has no function
            _load_seeded_declaration(benchmark_snapshot)
    for name, snapshot in sorted(snapshots.items()):
        module_name = f"{MODULE_NAME}_{zlib.crc32(os.fsencode(snapshot.address.file or '')):08x}"
        with _preserve_process_settings():
            declaration = _load_seeded_declaration(snapshot, module_name)
        if isinstance(declaration, ScheduleDeclaration):
            RATE_SCHEDULES[name] = declaration.build_definition(name)
        else:
            OPTIMIZER_FACTORIES[name] = declaration.build_factory()


def build_task(declaration: BenchmarkDeclaration, options: Mapping[str, Any], data_dir: Path) -> Task:
    """Call the benchmark function with seeded generators, so random data and splits are identical on every worker."""
    arguments = build_arguments(declaration.function, options)
    if DATA_DIR_PARAMETER in get_parameters(declaration.function):
        arguments[DATA_DIR_PARAMETER] = data_dir
    seed_globals(0, RngStream.BUILD, 1)
    if not isinstance(task := declaration(**arguments), Task):
        function_name = declaration.function.__name__
        raise PluginError(f"{function_name}() must return a headway.Task, got {type(task).__name__}.")
    return task


def build_task_from_snapshot(snapshot: Snapshot, workload: Workload, data_dir: Path) -> tuple[Task, tuple[Metric, ...]]:
    """Return the task and its metrics. Raise `PluginError` if the data has changed since submission."""
    declaration = _load_seeded_declaration(snapshot)
    task = build_task(declaration, workload.benchmark.options, data_dir)
    if not has_same_data(task, workload.dataset):
        raise PluginError(
            f"On {socket.gethostname()}, {workload.benchmark.name} returns different data than at submission. "
            "Restore its data files, or seed its private random generators."
        )
    return task, build_metrics(task, declaration.goals, workload.profile.measure_names)
