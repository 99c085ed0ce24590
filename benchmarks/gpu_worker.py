"""Trains a case of gpu.py with Headway's own `Worker`, compares it with the reference backend, and times it."""

import logging
import os
import time
from dataclasses import replace
from itertools import islice

import torch

from gpu_data import MISSING_DIRECTORY
from gpu_slices import build_slice
from headway_workers.core.backends.base import PARAM
from headway_workers.core.process_setup import prepare_process
from headway_workers.core.state.rows import get_row, stack_rows
from headway_workers.runtime.messages import Checkpoint
from headway_workers.runtime.worker import Worker

_CPU_REFERENCE_THREAD_COUNT = 4


class MemoryCheckpointIO:
    """The interface of `CheckpointIO`, without safetensors and PyArrow."""

    def __init__(self):
        self._tensors_by_name = {}

    def save(self, name, tensors):
        self._tensors_by_name[name] = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
        return [Checkpoint(name, row) for row in range(len(next(iter(tensors.values()))))]

    def load(self, checkpoints):
        rows = stack_rows(get_row(self._tensors_by_name[item.name], item.row) for item in checkpoints)
        return {key: tensor.clone() for key, tensor in rows.items()}


class SliceRunner:
    """Trains consecutive slices of the same jobs on one worker, as the engine does."""

    def __init__(self, device, slice_):
        self._checkpoint_io, self.slice, self.results = MemoryCheckpointIO(), slice_, {}
        self._worker = Worker(torch.device(device), MISSING_DIRECTORY, self._checkpoint_io)

    def iter_progress(self, target_update, is_stop_requested=lambda: False):
        results, jobs = [], self.slice.jobs
        yield from self._worker.train(replace(self.slice, target_update=target_update), results, is_stop_requested)
        for result in results:
            if result.error or result.diverged:
                raise RuntimeError(f"Run {result.training_id} failed: {result.error or 'it diverged'}")
        self.results |= {result.training_id: result for result in results}
        jobs = tuple(replace(job, checkpoint=self.results[job.training_id].checkpoint) for job in jobs)
        self.slice = replace(self.slice, jobs=jobs, start_update=target_update)

    def train_until(self, *target_updates):
        for target_update in target_updates:
            list(self.iter_progress(target_update))

    def compute_parameter_change(self, job):
        """Return the change of the parameters of `job` since update 0, as one vector."""
        run, tensors = job.hyperparameters, self._checkpoint_io.load([self.results[job.training_id].checkpoint])
        model = self._worker.get_context(self.slice.workload, self.slice.snapshot).build_model(run.seed, run.init)
        return torch.cat([(tensors[PARAM + name][0] - p.detach()).flatten() for name, p in model.named_parameters()])

    def compute_outcome(self, job):
        """Return the parameter change of `job`, and its losses at the last point of the last slice."""
        values = self.results[job.training_id].points[-1].values
        losses = [values[name] for name in sorted(values) if name.endswith("loss")]
        return self.compute_parameter_change(job), torch.tensor(losses)


class _MessageCollector(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = {}  # an ordered set

    def emit(self, record):
        self.messages[record.getMessage().strip().partition("\n")[0]] = None


def get_synchronized_time(device):
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _compute_reference_outcomes(case, settings, slice_, jobs):
    """Train `jobs` without interruption on the reference backend, or on a CPU stack for Hessian-free, which has none.

    A user's model stays on the device, because a CPU would take minutes for the larger ones.
    """
    workload = replace(slice_.workload, backend="auto" if case.optimizer == "hf" else "reference")
    runner = SliceRunner(settings.device if case.is_plugin else "cpu", replace(slice_, workload=workload, jobs=jobs))
    torch.set_num_threads(1 if settings.device == "cpu" else _CPU_REFERENCE_THREAD_COUNT)
    runner.train_until(slice_.target_update)
    torch.set_num_threads(1)
    return list(map(runner.compute_outcome, jobs))


def _measure_throughput(runner, settings):
    """Return the run-updates per second of one slice, after its warmup."""
    is_finished = False
    reports = runner.iter_progress(runner.slice.workload.updates, lambda: is_finished)
    samples = ((get_synchronized_time(settings.device), progress.update_count) for progress in reports)
    start_time, start_count = list(islice(samples, settings.warmup_report_count))[-1]
    for end_time, end_count in samples:
        if not is_finished and end_time - start_time >= 2 * settings.window_s:
            throughput, is_finished = (end_count - start_count) / (end_time - start_time), True
    if not is_finished:
        raise RuntimeError(f"The runs finished within the timing window of {2 * settings.window_s} s.")
    if not runner.compute_parameter_change(runner.slice.jobs[0]).isfinite().all():
        raise RuntimeError("The parameters of run 0 are not finite after the timed slice.")
    return throughput


def run_case(case, settings):
    """Return the relative error of `case`, the worker's log messages and, if the case is timed, its throughput."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # as on a worker under Ray
    prepare_process(threads=1)  # the default of `resources.cpus`
    slice_, collector = build_slice(case, settings.checked_update_count), _MessageCollector()
    jobs = (slice_.jobs[0], slice_.jobs[-1])[: case.run_count] if case.is_timed else slice_.jobs
    expected_outcomes = _compute_reference_outcomes(case, settings, slice_, jobs)
    logger = logging.getLogger("headway_workers")
    logger.setLevel(logging.INFO)
    logger.addHandler(collector)

    runner, start_time = SliceRunner(settings.device, slice_), time.perf_counter()
    resumed_updates = () if case.is_timed else (slice_.target_update // 2,)
    runner.train_until(*resumed_updates, slice_.target_update)
    record = {"start_s": time.perf_counter() - start_time}
    errors = [
        (actual - expected).norm() / expected.norm()
        for job, outcome in zip(jobs, expected_outcomes, strict=True)
        for actual, expected in zip(runner.compute_outcome(job), outcome, strict=True)
    ]
    record["error"] = float(torch.stack(errors).max())
    reasons = {f"Fallback: {result.fallback_reason}" for result in runner.results.values() if result.fallback_reason}
    if case.is_timed:
        record["throughput"] = _measure_throughput(runner, settings)
    reasons |= {"Backend: {}, since {}".format(*result.backend) for result in runner.results.values() if result.backend}
    return record | {"messages": [*collector.messages, *reasons]}
