"""Slicing, shared trainings, failures and recovery, with the real database and checkpoint store."""

import shutil

import pytest
from sqlalchemy import text

from headway.db.locks import LeadershipLostError
from headway.engine.retry_policy import MAX_CRASHES
from headway.errors import Conflict
from headway_workers import cost_model
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.runtime.messages import Signal
from support.in_process import InProcessService, get_scores
from support.quadratic import GRID_SPEC, LONG_SPEC, QUADRATIC_SPEC, assert_matches_oracle

SINGLE_RUN_SPEC = QUADRATIC_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": 0.1}
GRID_UPDATE_COUNT = 18 * 40


def patch_run_updates(monkeypatch, hook):
    """Call `hook` with the stack before each chunk of updates."""
    run_updates = StackedBackend.run_updates

    def run_updates_with_hook(stack, update_count):
        hook(stack)
        run_updates(stack, update_count)

    monkeypatch.setattr(StackedBackend, "run_updates", run_updates_with_hook)


def test_18_runs_are_split_evenly_into_stacks_of_at_most_4(harness, monkeypatch):
    widths = {}
    monkeypatch.setattr(cost_model, "MAX_STACK_WIDTH", 4)
    patch_run_updates(monkeypatch, lambda stack: widths.setdefault(stack, len(stack.runs)))
    result = harness.run_sweep(GRID_SPEC)
    assert sorted(widths.values()) == [3, 3, 4, 4, 4]
    assert_matches_oracle(result)
    assert (len(get_scores(result)), result.updates_trained) == (18, GRID_UPDATE_COUNT)


def test_single_run_on_8_workers_is_trained_once(tmp_path):
    result = InProcessService(tmp_path, tmp_path, worker_count=8).run_sweep(SINGLE_RUN_SPEC)
    assert_matches_oracle(result)
    assert result.updates_trained == 40


def test_long_grid_is_split_evenly_between_workers(tmp_path):
    harness = InProcessService(tmp_path, tmp_path, worker_count=3)
    harness.submit(LONG_SPEC)
    assert [len(assignment.slice.jobs) for assignment in iter(harness.take_assignment, None)] == [6, 6, 6]


def test_identical_runs_are_trained_once_and_tie(harness):
    schedule = {"name": "sutskever", "period": 10}
    result = harness.run_sweep(SINGLE_RUN_SPEC | {"mu_max": [0.99, 0.999], "momentum_schedule": schedule})
    assert result.updates_trained == 40
    assert (result.best[0].mu_max, result.best[0].tied_with) == (0.99, [{"mu_max": 0.999, "epsilon": 0.1}])
    zero_momentum_spec = SINGLE_RUN_SPEC | {"optimizer": ["sgd", "cm", "nag", "shb"], "mu_max": 0}
    assert harness.run_sweep(zero_momentum_spec).updates_trained == 40


def test_repeated_sweep_is_cached_unless_cache_is_disabled(harness):
    results = [harness.run_sweep(spec) for spec in (GRID_SPEC, GRID_SPEC, GRID_SPEC | {"cache": False})]
    assert [result.updates_trained for result in results] == [GRID_UPDATE_COUNT, 0, GRID_UPDATE_COUNT]
    assert [result.cells[0].runs[0].cached for result in results] == [False, True, False]
    assert_matches_oracle(results[1])


def test_fields_that_affect_numerics_invalidate_cache(harness):
    harness.run_sweep(SINGLE_RUN_SPEC)
    benchmark = {"name": "quadratic", "eigenvalues": [0.1, 2]}
    for override in ({"precision": "float32"}, {"benchmark": benchmark}, {"seeds": [1]}, {"warmup": 2}):
        assert harness.run_sweep(SINGLE_RUN_SPEC | override).updates_trained == 40, override


def test_sweep_succeeds_and_stops_early_if_all_cells_diverge(harness):
    result = harness.run_sweep(GRID_SPEC | {"epsilon": 1e30, "updates": 400})
    assert result.state == "succeeded"
    assert [(entry.state, entry.epsilon) for entry in result.best] == [("diverged", None)] * 2
    assert result.updates_trained == 6 * 20  # 6 runs, up to the first of 20 evaluations


def test_exception_fails_only_its_configuration_and_resume_retrains_only_failed_runs(harness, monkeypatch):
    def raise_for_nag(stack):
        if any(run.constants for run in stack.runs):  # only NAG has constants; it shares a stack with CM
            raise RuntimeError("injected failure")

    with monkeypatch.context() as patch:
        patch_run_updates(patch, raise_for_nag)
        result = harness.run_sweep(GRID_SPEC)
    assert (result.state, result.error) == ("failed", "9 runs failed. RuntimeError: injected failure")
    assert [entry.state for entry in result.best] == ["finished", "failed"]
    assert "in raise_for_nag" in result.cells[-1].error
    harness.service.resume_sweep(result.id)
    harness.train_all_slices()
    assert_matches_oracle(resumed_result := harness.service.get_result(result.id))
    assert resumed_result.updates_trained == GRID_UPDATE_COUNT
    with pytest.raises(Conflict):
        harness.service.resume_sweep(result.id)


def test_benchmark_build_error_fails_only_its_cell(toy_benchmarks, harness):
    result = harness.run_sweep({"benchmark": {"name": "toy", "broken": [False, True]}})
    assert [cell.state for cell in result.cells] == ["finished", "failed"]


def test_stack_is_split_after_memory_error(harness, monkeypatch):
    def raise_if_wide(stack):
        if len(stack.runs) > 5:
            raise MemoryError

    patch_run_updates(monkeypatch, raise_if_wide)
    assert_matches_oracle(harness.run_sweep(GRID_SPEC))


def test_restart_resumes_from_checkpoint_and_deletes_older_checkpoints(harness):
    sweep_id = harness.submit(GRID_SPEC)
    harness.train(harness.take_assignment(), max_chunks=3)
    assignment = harness.take_assignment()
    assert assignment.slice.start_update > 0
    list(harness.worker.train(assignment.slice, [], lambda: False))  # saves a checkpoint that is never reported
    assert len(harness.store.list_names()) == 2
    harness.restart()
    harness.train_all_slices(max_chunks=8)
    assert_matches_oracle(result := harness.service.get_result(sweep_id))
    assert (result.updates_trained, len(harness.store.list_names())) == (GRID_UPDATE_COUNT, 1)
    assert [point.update for point in harness.get_curve(result.cells[0].runs[0])] == list(range(2, 41, 2))


def test_superseded_engine_cannot_store_results(harness):
    sweep_id = harness.submit(GRID_SPEC)
    stale_assignment, old_dispatcher = harness.take_assignment(), harness.dispatcher
    harness.restart()
    new_dispatcher, harness.dispatcher = harness.dispatcher, old_dispatcher
    with pytest.raises(LeadershipLostError):
        harness.train(stale_assignment)
    assert harness.service.get_result(sweep_id).updates_trained == 0
    harness.dispatcher = new_dispatcher
    harness.train_all_slices()
    harness.synchronize(seconds=601)
    assert harness.service.get_result(sweep_id).updates_trained == GRID_UPDATE_COUNT
    assert len(harness.store.list_names()) == 1


def test_corrupt_checkpoint_does_not_change_result(harness):
    sweep_id = harness.submit(GRID_SPEC)
    harness.train(harness.take_assignment(), max_chunks=3)
    harness.store.write(*harness.store.list_names(), b"truncated")
    harness.train_all_slices()
    assert_matches_oracle(harness.service.get_result(sweep_id))


def test_unwritable_store_fails_sweep_resumably(harness):
    store_path = harness.settings.home / "checkpoints"
    shutil.rmtree(store_path)
    store_path.write_text("not a directory")
    result = harness.run_sweep(GRID_SPEC)
    assert "A checkpoint could not be saved in" in result.error
    store_path.unlink()
    harness.service.resume_sweep(result.id)
    harness.train_all_slices()
    assert_matches_oracle(harness.service.get_result(result.id))


def test_run_that_crashes_workers_is_isolated_and_fails(harness):
    sweep_id, crash_count = harness.submit(GRID_SPEC | {"updates": 2}), 0
    while assignment := harness.take_assignment():
        if any(job.training_id == 1 for job in assignment.slice.jobs):
            harness.dispatcher.handle_worker_death(assignment.slice.id, "killed")
            crash_count += 1
        else:
            harness.train(assignment)
    assert crash_count == MAX_CRASHES
    assert harness.service.get_status(sweep_id).run_states == {"failed": 1, "finished": 17}


def test_cancel_signals_workers_and_keeps_progress(harness):
    sweep_id = harness.submit(GRID_SPEC)
    assignment = harness.take_assignment()
    assert harness.service.cancel_sweep(sweep_id).run_states == {"cancelled": 18}
    assert harness.take_assignment() is None
    assert harness.signals == [(assignment.slice.id, Signal.ABANDON)]
    harness.train(assignment, max_chunks=3)
    assert harness.service.get_status(sweep_id).state == "cancelled"
    harness.service.resume_sweep(sweep_id)
    harness.train_all_slices()
    assert_matches_oracle(result := harness.service.get_result(sweep_id))
    assert result.updates_trained == GRID_UPDATE_COUNT


def test_sweep_is_blocked_by_another_only_while_shared_runs_train(harness):
    spec = LONG_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": 0.01, "seeds": 1}
    first_id, second_id = harness.submit(spec), harness.submit(spec)
    (assignment,) = iter(harness.take_assignment, None)
    harness.synchronize(seconds=1)
    assert "another sweep" in harness.service.get_status(second_id).waiting_for
    harness.train(assignment, max_chunks=1, seconds=1)
    assert harness.service.get_status(first_id).waiting_for == "a free worker"


def test_shared_training_continues_after_one_sweep_is_canceled(harness):
    first_id, second_id = harness.submit(GRID_SPEC), harness.submit(GRID_SPEC)
    assignment = harness.take_assignment()
    assert harness.take_assignment() is None
    harness.service.cancel_sweep(first_id)
    harness.train(assignment, max_chunks=2)
    harness.train_all_slices()
    assert_matches_oracle(harness.service.get_result(second_id))


def test_max_stacks_limits_slices_and_oversized_request_fails_immediately(harness):
    harness.submit(LONG_SPEC | {"resources": {"max_stacks": 1}})
    gpu_sweep_id = harness.submit(GRID_SPEC | {"resources": {"gpus": 1}})
    assert [len(assignment.slice.jobs) for assignment in iter(harness.take_assignment, None)] == [18]
    assert "1 GPU per stack, but this machine has 2 CPUs and 0 GPUs" in harness.service.get_status(gpu_sweep_id).error


def test_engine_exception_fails_only_affected_sweep(harness):
    corrupt_sweep_id = harness.submit(LONG_SPEC)
    with harness.service.database.write() as session:
        session.execute(text("UPDATE trainings SET hyperparameters = '{}'"))
    assert_matches_oracle(harness.run_sweep(GRID_SPEC))
    assert "The engine failed on this sweep" in harness.service.get_status(corrupt_sweep_id).error


def test_library_upgrade_during_sweep_adds_one_warning(harness, monkeypatch):
    sweep_id = harness.submit(SINGLE_RUN_SPEC)
    monkeypatch.setattr("headway.engine.recorder.get_library_versions", lambda: "upgraded")
    harness.train_all_slices(max_chunks=10)
    (warning,) = harness.service.get_result(sweep_id).warnings
    assert "two versions" in warning
