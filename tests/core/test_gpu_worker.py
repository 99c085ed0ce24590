"""A worker with CPU graphs: backend selection, checkpoints that a thread writes, and sessions kept between slices."""

import threading
from dataclasses import replace

import pytest
import torch
from torch import nn

from headway_workers.configs import Evaluation
from headway_workers.core.backends.graphs.backend import CompiledCudaGraphsBackend, CudaGraphsBackend
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.runtime.gpu_selection import GpuBackendSelector
from headway_workers.runtime.messages import Job, Slice
from headway_workers.runtime.partitioning import partition_jobs
from support.cpu_graphs import install_cpu_graphs
from support.reference_sweep import (
    UPDATE_COUNT,
    PlainLoop,
    TaskWorker,
    assert_equal_weights,
    build_mlp,
    build_run,
    build_task,
    build_workload,
    export_weights,
    register_optimizer,
    train_runs,
    train_slice,
)

RUNS = [build_run(0.01), build_run(0.03)]
JOBS = [Job(index, run) for index, run in enumerate(RUNS)]
GRAPH_WORKLOAD = replace(build_workload(), backend="cuda_graphs")
TIMEOUT_S = 60


def build_sgd(model, lr):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9)


@pytest.fixture
def runtime(monkeypatch):
    return install_cpu_graphs(monkeypatch)


@pytest.fixture
def worker(tmp_path, monkeypatch):
    register_optimizer(monkeypatch, build_sgd)
    return TaskWorker(build_task(), tmp_path)


@pytest.fixture
def loaded_checkpoints(worker, monkeypatch):
    checkpoints, load = [], worker.checkpoint_io.load
    monkeypatch.setattr(worker.checkpoint_io, "load", lambda items: checkpoints.extend(items) or load(items))
    return checkpoints


def continue_jobs(jobs, results):
    return [replace(job, checkpoint=result.checkpoint) for job, result in zip(jobs, results, strict=True)]


def assert_results_equal_loop(worker, runs, results, build_model=build_mlp):
    for run, result in zip(runs, results, strict=True):
        assert_equal_weights(export_weights(worker, result), PlainLoop(build_sgd, build_model).train(run).state_dict())


@pytest.mark.parametrize(
    ("graph_seconds", "updates", "expected_class"),
    [
        (1e-3, 100, CudaGraphsBackend),
        (3e-3, 100, StackedBackend),
        (None, 100, StackedBackend),
        (1e-3, 99, StackedBackend),  # too short to time
        (1e-3, 10**5, CompiledCudaGraphsBackend),
    ],
)
def test_fastest_backend_is_selected_and_timed_once(
    runtime, worker, monkeypatch, graph_seconds, updates, expected_class
):
    def measure_update(selector, backend_class, jobs):
        timed_classes.append(backend_class)
        if seconds[backend_class] is None:
            raise RuntimeError("no kernel image")
        return seconds[backend_class]

    seconds = {CudaGraphsBackend: graph_seconds, CompiledCudaGraphsBackend: 5e-4, StackedBackend: 2e-3}
    seconds[ReferenceBackend], timed_classes = 4e-3, []
    monkeypatch.setattr(GpuBackendSelector, "_measure_update", measure_update)
    context = worker.get_context(replace(build_workload("cm"), backend="auto", updates=updates))
    context.is_stacking_faster[len(JOBS)] = True
    selector, jobs = (
        GpuBackendSelector(context, 1),
        [replace(job, hyperparameters=build_run(0.1, 0, None)) for job in JOBS],
    )
    for _ in range(2):
        (group,) = selector.select_groups(partition_jobs(context, jobs, 1))
        assert (group.backend_class, list(group.jobs)) == (expected_class, jobs)
    assert len(timed_classes) == len(set(timed_classes))
    assert ("no kernel image" in (group.reason or "")) == (graph_seconds is None)


@pytest.mark.slow
def test_timing_rejects_graphs_of_a_model_that_cannot_be_captured(runtime, worker):
    class HostRead(nn.Module):
        def forward(self, x):
            return x / max(1, x.abs().max().item())

    worker.task = build_task(lambda: nn.Sequential(build_mlp(), HostRead()))
    workload = replace(build_workload(points=(100,)), backend="auto", updates=100)
    name, reason = train_slice(worker, workload, JOBS[:1], 0, 3)[0].backend
    assert name == "reference"
    assert "CUDA graphs cannot be used (it waits for the GPU" in reason


@pytest.mark.slow
def test_runs_that_modify_shared_state_restart_on_the_reference_backend(runtime, worker):
    class SharedCounter(nn.Module):
        count = 0

        def forward(self, x):
            SharedCounter.count += self.training
            return x * (0.5 if SharedCounter.count > 5 else 1)

    def build_model():
        return nn.Sequential(build_mlp(), SharedCounter())

    worker.task = build_task(build_model)
    results = train_runs(worker, GRAPH_WORKLOAD, RUNS, boundaries=(4,))
    assert {result.backend[0] for result in results} == {"reference"}
    for run, result in zip(RUNS, results, strict=True):
        SharedCounter.count = 0
        assert_results_equal_loop(worker, [run], [result], build_model)


def test_kept_session_continues_without_loading_or_capturing(runtime, worker, loaded_checkpoints):
    worker.should_keep_session = True
    results = train_runs(worker, GRAPH_WORKLOAD, RUNS, boundaries=(4, 6))
    assert (loaded_checkpoints, runtime.capture_count) == ([], len(RUNS))
    assert [(result.backend[0], [point.update for point in result.points]) for result in results] == [
        ("cuda_graphs", [8])
    ] * 2
    assert_results_equal_loop(worker, RUNS, results)


def test_kept_session_is_narrowed_to_the_jobs_of_the_next_slice(worker, loaded_checkpoints):
    worker.should_keep_session, workload = True, build_workload()
    jobs = continue_jobs(JOBS, train_slice(worker, workload, JOBS, 0, 4))
    assert_results_equal_loop(worker, RUNS[1:], train_slice(worker, workload, jobs[1:], 4, UPDATE_COUNT))
    assert loaded_checkpoints == []
    assert_results_equal_loop(worker, RUNS[:1], train_slice(worker, workload, jobs[:1], 4, UPDATE_COUNT))
    assert loaded_checkpoints == [jobs[0].checkpoint]


def test_kept_session_is_not_used_for_another_checkpoint_or_other_followers(worker, loaded_checkpoints):
    worker.should_keep_session, workload = True, build_workload()
    jobs = continue_jobs(JOBS, train_slice(worker, workload, JOBS, 0, 2))
    train_slice(worker, workload, jobs, 2, 4)
    jobs = continue_jobs(JOBS, train_slice(worker, workload, jobs, 2, 4))  # as if the engine had lost the last result
    assert len(loaded_checkpoints) == 2
    jobs[0] = replace(jobs[0], followers={7: Evaluation((5, 8), (8,), 10)})
    results = []
    list(worker.train(Slice("slice", workload, tuple(jobs), 4, UPDATE_COUNT, TIMEOUT_S), results, lambda: False))
    assert [[point.update for point in result.points] for result in results] == [[8], [5, 8], [8]]
    assert_results_equal_loop(worker, RUNS, results[::2])


def block_writes(worker, monkeypatch):
    """Return an event that each write of a checkpoint waits for."""
    event, write = threading.Event(), worker.store.write

    def write_after_event(name, content):
        assert event.wait(TIMEOUT_S)
        write(name, content)

    monkeypatch.setattr(worker.store, "write", write_after_event)
    return event


def test_next_group_trains_while_a_checkpoint_is_written(runtime, worker, monkeypatch):
    runs, results, event = [RUNS[0], replace(RUNS[1], seed=1)], [], block_writes(worker, monkeypatch)
    jobs = tuple(Job(index, run) for index, run in enumerate(runs))
    for progress in worker.train(Slice("slice", build_workload(), jobs, 0, 8, TIMEOUT_S), results, lambda: False):
        assert (results, worker.store.list_names()) == ([], set())
        if progress.update_count == 2 * UPDATE_COUNT:
            event.set()
    assert_results_equal_loop(worker, runs, results)


def test_updates_during_the_last_write_count_toward_the_next_slice(runtime, worker, monkeypatch, loaded_checkpoints):
    monkeypatch.setattr("headway_workers.runtime.session._MAX_CHUNK_UPDATES", 1)  # otherwise it depends on the time
    worker.should_keep_session, results, event = True, [], block_writes(worker, monkeypatch)
    for _ in worker.train(Slice("slice", GRAPH_WORKLOAD, tuple(JOBS), 0, UPDATE_COUNT, 0), results, lambda: False):
        if runtime.replay_count == len(RUNS) * (1 + UPDATE_COUNT - 3):  # the verification, and updates 2 to 6
            event.set()
    (update,), jobs = {result.update for result in results}, continue_jobs(JOBS, results)
    assert update < UPDATE_COUNT - 1
    replay_count = runtime.replay_count
    for expected_load_count in (0, 2):  # from the kept session, and then from the checkpoint
        final_results = train_slice(worker, GRAPH_WORKLOAD, jobs, update, UPDATE_COUNT)
        assert len(loaded_checkpoints) == expected_load_count
        assert expected_load_count or runtime.replay_count == replay_count
        assert [point.update for point in results[0].points + final_results[0].points] == [3, 8]
        assert_results_equal_loop(worker, RUNS, final_results)


def test_failed_write_gives_errors_and_no_checkpoint(runtime, worker, monkeypatch):
    def raise_error(name, content):
        raise OSError("No space left on device")

    monkeypatch.setattr(worker.store, "write", raise_error)
    worker.should_keep_session, results = True, []
    list(worker.train(Slice("slice", build_workload(), tuple(JOBS), 0, 2, TIMEOUT_S), results, lambda: False))
    actual = [(result.update, result.checkpoint, result.error) for result in results]
    assert actual == [(0, None, "No space left on device")] * 2


@pytest.mark.slow
def test_result_names_each_backend_that_has_run(runtime, harness):
    sweep_id = harness.submit(
        {
            "benchmark": "quadratic",
            "backend": "cuda_graphs",
            "optimizer": "cm",
            "mu_max": 0.9,
            "epsilon": 0.01,
            "updates": 12,
            "seeds": 1,
        }
    )
    harness.train(harness.take_assignment(), max_chunks=1)  # ends before the capture
    harness.train_all_slices()
    choice = harness.service.get_result(sweep_id).backends["quadratic"]
    assert choice.name == "cuda_graphs"
    assert choice.reason == (
        "on a GPU, the spec sets backend: cuda_graphs; "
        "some training used the reference backend, since a slice ended before capture"
    )
