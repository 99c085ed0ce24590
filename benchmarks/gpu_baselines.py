"""The baselines of gpu.py: plain processes that share the GPU, as Ray Tune's fractional GPUs give, and JAX."""

import importlib.util
import json
import subprocess
import sys
import time
from pathlib import Path

import torch

import plain
import plain_gpu_models
from gpu_data import MISSING_DIRECTORY, patch_dataset_readers
from gpu_processes import Child, ChildError, call_in_children
from gpu_worker import get_synchronized_time

_JAX_SCRIPT = Path(__file__).with_name("jax_baseline.py")
_MAX_CHUNK_UPDATES = 256
_process_state = {}  # of a baseline process: its run


def _create_run(case, settings):
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    patch_dataset_readers(case.sample_count)
    job = {"benchmark": case.benchmark, "batch_size": case.batch_size, "updates": case.update_count}
    job |= {"options": case.options, "precision": case.precision}
    job |= {"cases": None, "data_dir": str(MISSING_DIRECTORY), "weight_decay": 0}
    values = {"optimizer": case.optimizer, "mu_max": 0.9, "epsilon": 1e-6, "seed": 0}
    _process_state["run"] = (plain_gpu_models if case.is_plugin else plain).Run(job, values, settings.device)
    _process_state["run"].run_updates(settings.warmup_report_count)
    get_synchronized_time(settings.device)


def _release_run():
    _process_state.clear()
    plain.load_baseline_task.cache_clear()
    plain_gpu_models.load_baseline_task.cache_clear()
    torch.cuda.empty_cache()


def _measure_run(settings):
    """Return the updates per second of this process's run over `settings.window_s` seconds."""
    start_time, chunk_size, update_count = get_synchronized_time(settings.device), 1, 0
    while (elapsed_s := get_synchronized_time(settings.device) - start_time) < settings.window_s or not update_count:
        _process_state["run"].run_updates(chunk_size)
        update_count += chunk_size
        if elapsed_s < settings.window_s / 8:
            chunk_size = min(2 * chunk_size, _MAX_CHUNK_UPDATES)
    return update_count / elapsed_s


class SharedProcesses:
    """Baseline processes, which are reused between cases because each takes seconds to initialize CUDA."""

    def __init__(self, settings):
        self._settings, self._children = settings, []

    def measure_throughputs(self, case, deadline):
        """Return the total updates per second by process count, up to the count that fits in the GPU's memory."""
        settings, throughputs, ready_count = self._settings, {}, 0
        try:
            for process_count in (count for count in settings.process_counts if count <= max(case.run_count, 2)):
                self._children += [Child() for _ in range(process_count - len(self._children))]
                children = self._children[:process_count]
                call_in_children(children[ready_count:], deadline, _create_run, case, settings)
                ready_count = process_count
                throughputs[process_count] = sum(call_in_children(children, deadline, _measure_run, settings))
            call_in_children(self._children, deadline, _release_run)
        except ChildError as error:
            self.close()
            if not (throughputs and "out of memory" in str(error)):
                raise
        return throughputs

    def close(self):
        while self._children:
            self._children.pop().kill()


def measure_jax_ms(case, settings, deadline):
    """Return JAX's milliseconds per update of all the runs of `case`, or None if JAX cannot use `settings.device`."""
    if not importlib.util.find_spec("jax"):
        return None
    arguments = (case.benchmark, case.run_count, case.batch_size, settings.jax_scan_length)
    command, timeout_s = [sys.executable, _JAX_SCRIPT, *map(str, arguments)], deadline - time.monotonic()
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise ChildError("JAX timed out.") from None
    if process.returncode:
        raise ChildError(f"JAX exited with status {process.returncode}:\n{process.stderr[-1500:]}")
    result = json.loads(process.stdout.splitlines()[-1])
    return result["ms"] if (result["platform"] == "cpu") == (settings.device == "cpu") else None
