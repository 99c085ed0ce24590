"""The engine's scheduling, progress and garbage collection for trials, whose length and cost are unknown."""

import pytest

from headway.engine.executor import SliceEvent
from headway_workers.runtime.messages import Progress
from support.in_process import InProcessService
from support.simulated_trials import install_simulated_trial, train_simulated_slice

SPEC = {"benchmark": {"name": "loop", "width": list(range(1, 21))}}


@pytest.fixture
def harness(tmp_path, monkeypatch):
    install_simulated_trial(monkeypatch)
    return InProcessService(tmp_path / "home", tmp_path / "data", worker_count=1, slice_seconds=30)


def compute_curve(width, **_):
    return {10 * width: {"loss": 1 / width}}


def test_progress_is_the_fraction_of_finished_trials(harness):
    sweep_id, finished_count = harness.submit(SPEC), 0
    while assignment := harness.take_assignment():
        assert harness.service.get_status(sweep_id).progress == pytest.approx(finished_count / 20)
        train_simulated_slice(harness, assignment, compute_curve)
        finished_count += len(assignment.slice.jobs)
    result = harness.service.get_result(sweep_id)
    assert [(run.state, run.updates) for cell in result.cells for run in cell.runs] == [
        ("finished", 10 * width) for width in range(1, 21)
    ]


@pytest.mark.parametrize(("spec", "expected"), [(SPEC, 0), ({"benchmark": "quadratic", "updates": 10**9}, 5)])
def test_progress_report_counts_unless_the_length_is_unknown(harness, spec, expected):
    harness.submit(spec)
    slice_id = harness.take_assignment().slice.id
    harness.dispatcher.handle_event(SliceEvent(slice_id, Progress(5, 0)))
    assert harness.dispatcher.slices[slice_id].progress.update_count == expected


def test_slice_holds_one_trial_until_their_duration_is_known(harness):
    harness.submit({"benchmark": "loop", "seeds": 20})
    assignment = harness.take_assignment()
    assert len(assignment.slice.jobs) == 1
    train_simulated_slice(harness, assignment, lambda **_: {70: {"loss": 1.0}})  # 7 seconds
    assert len(harness.take_assignment().slice.jobs) == 30 // 7


def test_garbage_collection_keeps_the_checkpoint_of_a_resumable_trial(harness):
    sweep_id = harness.submit(SPEC)
    train_simulated_slice(harness, finished := harness.take_assignment(), compute_curve)
    names = [f"trial-{item.slice.jobs[0].training_id}-abc-0" for item in (finished, harness.take_assignment())]
    for name in names:
        harness.store.write(name, b"state")
    harness.service.cancel_sweep(sweep_id, None)
    harness.restart()
    assert list(harness.store.list_names()) == names[1:]
