"""Runs the service in the test process: the real database, dispatcher, worker and store, without Ray."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch

from headway.db.tables import Run
from headway.engine.capacity import Capacity, Node
from headway.engine.dispatcher import Dispatcher
from headway.planning import plan_spec
from headway.settings import Settings
from headway.sweeps.curves import load_training_curves
from headway.transports import spec_encoding
from headway.transports.local import LocalTransport
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.plugin_optimizer import OPTIMIZER_FACTORIES
from headway_workers.core.user_code import plugin_packages
from headway_workers.plugins import importing
from headway_workers.plugins.snapshot import SnapshotTree
from headway_workers.runtime.checkpoint_io import CheckpointIO
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.worker import Worker
from headway_workers.schedules import RATE_SCHEDULES

MISSING_DIRECTORY = Path("/nonexistent")


def encode_spec(spec):
    """Return the bytes of a spec that is a dict, a string or bytes."""
    content = json.dumps(spec) if isinstance(spec, dict) else spec
    return content.encode() if isinstance(content, str) else content


def plan_spec_dict(spec, data_dir=MISSING_DIRECTORY):
    return plan_spec(encode_spec(spec), Settings(data_dir=data_dir))


def build_stack(spec, data_dir=MISSING_DIRECTORY, device="cpu"):
    """Return all the runs of a spec with one workload, as one stack."""
    plan = plan_spec_dict(spec, data_dir)
    (workload,) = {id(cell.workload): cell.workload for cell in plan.cells}.values()
    context = Worker(torch.device(device), data_dir, None).get_context(workload)
    runs = [replace(cell.hyperparameters, seed=seed) for seed in plan.seeds for cell in plan.cells]
    return StackedBackend(context, runs)


def get_run_params(stack, row=0):
    """Return the parameters of the run in `row`, by name."""
    state = stack.state_dict()
    return {name.removeprefix("param/"): tensor[row] for name, tensor in state.items() if name.startswith("param/")}


def unload_plugin_modules():
    """Unload every plug-in, as the engine does by replacing a worker."""
    importing.load_snapshot_declaration.cache_clear()
    importing._modules_by_file.clear()
    plugin_packages.discard("__main__")
    OPTIMIZER_FACTORIES.clear()
    for name in [name for name, definition in RATE_SCHEDULES.items() if definition.formula is None]:
        del RATE_SCHEDULES[name]
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, SnapshotTree)]
    sys.path[:] = [entry for entry in sys.path if "headway-plugin-" not in entry]
    for name, module in list(sys.modules.items()):
        if "headway-plugin-" in str([getattr(module, "__dict__", {}).get(key) for key in ("__file__", "__path__")]):
            del sys.modules[name]


class InProcessService:
    """Drives the dispatcher step by step, on a simulated clock (`now`). `signals` records the signals it sends."""

    _loaded_tenant = ""  # identifies the plug-ins in this process

    def __init__(self, home, data_dir, worker_count=2, device="cpu", **settings):
        self.settings = Settings(home=home, data_dir=data_dir, **settings)
        self.service = LocalTransport(self.settings)
        self.store = CheckpointStore(self.settings.get_checkpoint_uri(self.service.database.instance_id))
        self.worker = Worker(torch.device(device), data_dir, CheckpointIO(self.store))
        self.capacity = Capacity([Node("local", "localhost", worker_count, int(device == "cuda"))])
        self.signals, self.now = [], 0.0
        self.restart()

    def restart(self):
        """Replace the dispatcher, as an engine restart does."""

        def record_signal(slice_id, signal):
            self.signals.append((slice_id, signal))

        self.dispatcher = Dispatcher(self.service.database, self.store, self.settings, record_signal, lambda: self.now)
        self.dispatcher.run_store_maintenance()

    def submit(self, spec, user=None, key=None):
        """Submit a spec. As in the client, a dict may contain decorated functions."""
        content, functions = spec_encoding.encode_spec(spec, {}) if isinstance(spec, dict) else (encode_spec(spec), ())
        return self.service.submit_sweep(content, user, key, functions).id

    def synchronize(self, seconds=0):
        """Advance the clock by `seconds`, then synchronize the dispatcher and run store maintenance."""
        self.now += seconds
        self.dispatcher.synchronize(self.capacity)
        self.dispatcher.run_store_maintenance()

    def take_assignment(self):
        self.synchronize()
        return self.dispatcher.assign_next_slice()

    def train(self, assignment, max_chunks=None, seconds=0):
        """Train a slice to its end, or for `max_chunks` update chunks, and advance the clock by `seconds`."""
        results, chunk_count = [], 0
        if assignment.tenant not in ("", InProcessService._loaded_tenant):
            unload_plugin_modules()
            self.worker = Worker(self.worker.device, self.worker.data_dir, CheckpointIO(self.store))
            InProcessService._loaded_tenant = assignment.tenant

        def should_stop():
            return max_chunks is not None and chunk_count >= max_chunks

        for _ in self.worker.train(assignment.slice, results, should_stop):
            chunk_count += 1
        self.now += seconds
        self.dispatcher.handle_results(assignment.slice.id, results)
        self.synchronize()
        return results

    def train_all_slices(self, max_chunks=None):
        """Train slices until none can be assigned."""
        while assignments := list(iter(self.take_assignment, None)):
            for assignment in assignments:
                self.train(assignment, max_chunks)

    def run_sweep(self, spec, max_chunks=None):
        """Submit `spec`, train it and return its result."""
        sweep_id = self.submit(spec)
        self.train_all_slices(max_chunks)
        return self.service.get_result(sweep_id)

    def get_curve(self, run):
        with self.service.database.read() as session:
            training_id = session.get_one(Run, run.id).training_id
            return load_training_curves(session, [training_id])[training_id]


def get_scores(result):
    """Return the metric of each finished run, keyed by (*configuration values, mu_max, epsilon, seed)."""
    return {
        (*cell.configuration.values(), cell.mu_max, cell.epsilon, run.seed): run.metrics[result.metric]
        for cell in result.cells
        for run in cell.runs
        if run.state == "finished"
    }
