"""`@trial` functions, from submission to result. The loops import no torch, so each process starts quickly."""

import pickle
import random
import re
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

import headway
from headway_spaces.errors import SpecError
from headway_workers.process_tree import kill_session
from support.processes import wait_until

BEHAVIORS = """
    import multiprocessing, os, random, subprocess, sys, time
    import headway

    CALLS = []

    def count_calls():
        return len(CALLS)

    @headway.trial(goals={"loss": "minimize"})
    def behave(seed, mode: str = "plain"):
        CALLS.append(mode)
        if mode == "environment":
            values = {"threads": int(os.environ["OMP_NUM_THREADS"]), "has_token": "HEADWAY_TOKEN" in os.environ}
            with multiprocessing.Pool(1) as pool:  # like a DataLoader worker, it needs this module
                call_count = pool.apply(count_calls)
            headway.report(1, loss=call_count, draw=random.random(), has_user_token="HF_TOKEN" in os.environ, **values)
        elif mode == "repeat":
            for update in (0, 5, 10):
                headway.report(update, loss=update + 1)
                headway.report(update, ratio=float("nan"), skipped=None)
        elif mode == "diverge":
            for update, loss in enumerate([1, float("nan"), 1], 1):
                headway.report(update, loss=loss)
        elif mode == "raise":
            raise ValueError(f"cannot use {os.environ['HF_TOKEN']}")
        elif mode == "decrease":
            headway.report(2, loss=1)
            headway.report(1, loss=1)
        elif mode == "overflow":
            for update in (1, 2 * 10**9):
                headway.report(update, loss=1)
        elif mode == "vector":
            headway.report(1, loss=[1, 2])
        elif mode == "exit":
            os._exit(7)
        elif mode == "hang":
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            open("pids.tmp", "w").write(f"{os.getpid()} {child.pid}")
            os.rename("pids.tmp", "pids")
            time.sleep(600)
        elif mode != "silent":
            headway.report(0, loss=3)
"""
RESUMABLE = """
    import os, signal
    import headway

    DIRECTORY = headway.get_checkpoint_directory()  # on import, so runs cannot share this module's state

    @headway.trial(goals={"loss": "minimize"})
    def resumable(lr, updates=8, saves_first: bool = True, crash_at: int = 0, kills_worker: bool = False):
        path, value, start = DIRECTORY / "nested" / "state", 1.0, 0
        if path.exists():
            start, value = map(float, (DIRECTORY / "latest").read_text().split())
        with open("starts", "a") as log:
            print(lr, saves_first, crash_at, int(start), file=log)

        def save_state():
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{update} {value!r}")
            if not (DIRECTORY / "latest").exists():
                (DIRECTORY / "latest").symlink_to(path)

        for update in range(int(start) + 1, updates + 1):
            value *= 1 - lr
            if update == crash_at and not os.path.exists(marker := f"crashed-{saves_first}-{crash_at}"):
                open(marker, "w").close()
                os.kill(os.getpid(), signal.SIGSTOP if kills_worker else signal.SIGKILL)
            if saves_first:
                save_state()
            headway.report(update, loss=value)
            headway.report(update, square=value**2)
            if not saves_first:
                save_state()
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def compute_expected_curve(lr, updates=8):
    values = {update: (1 - lr) ** update for update in range(1, updates + 1)}
    return {update: pytest.approx({"loss": value, "square": value**2}) for update, value in values.items()}


@pytest.fixture(scope="module")
def runs_by_mode(project):
    project.write_file("behaviors.py", BEHAVIORS)
    modes = ["plain", "environment", "repeat", "diverge", "raise", "decrease", "overflow", "vector", "exit", "silent"]
    runs = {}
    for cell_values, run, curve in project.run_sweep({"benchmark": {"name": "behave", "mode": modes}, "seeds": [3, 4]}):
        runs.setdefault(cell_values["benchmark.mode"], []).append((run, curve))
    return runs


@pytest.fixture
def resumable(project, monkeypatch):
    monkeypatch.setattr("headway_workers.trials.probing._GRACE_PERIOD_S", 0.05)
    monkeypatch.setattr("headway_workers.runtime.trial_run._RECOVERY_ALLOWANCE_S", 60)
    project.write_file("resumable.py", RESUMABLE)

    def submit_sweep(spec):
        sweep_id = project.harness.submit(spec)
        (project.directory / "starts").unlink()
        return sweep_id

    return submit_sweep


def test_report_does_nothing_outside_a_sweep():
    assert headway.report(-1, loss="text") is None
    assert list(headway.get_checkpoint_directory().iterdir()) == []
    assert headway.trial(lambda lr: 2 * lr)(3) == 6


def test_each_run_has_clean_state_a_seed_and_no_server_secret(runs_by_mode):
    for run, curve in runs_by_mode["environment"]:
        draw = random.Random(run.seed).random()
        assert curve == {1: {"loss": 1, "draw": draw, "threads": 1, "has_token": 0, "has_user_token": 1}}
        assert run.state == "finished"


def test_repeated_updates_are_merged_and_update_0_is_no_point(runs_by_mode):
    run, curve = runs_by_mode["repeat"][0]
    assert curve == {5: {"loss": 6, "ratio": None}, 10: {"loss": 11, "ratio": None}}
    assert (run.state, run.metrics["loss"]) == ("finished", 11)
    assert runs_by_mode["plain"][0][1] == {1: {"loss": 3}}  # unless it is the only one


def test_a_nan_loss_is_a_divergence(runs_by_mode):
    run, curve = runs_by_mode["diverge"][0]
    assert (run.state, curve) == ("diverged", {1: {"loss": 1}, 2: {}})


@pytest.mark.parametrize(
    ("mode", "pattern"),
    [
        ("raise", r'ValueError: cannot use \*\*\*(.|\n)*File "PROJECT/behaviors.py", line \d+, in behave'),
        ("decrease", "got update 1 after 2"),
        ("vector", r"expected a number for loss, got \[1, 2\]"),
        ("overflow", "2,000,000,000 is over the limit"),
        ("exit", "exited with status 7"),
        ("silent", r"ended without reporting loss.*headway.report\(step, loss=value\)"),
    ],
)
def test_a_failure_names_its_cause(project, runs_by_mode, mode, pattern):
    run, _ = runs_by_mode[mode][0]
    assert run.state == "failed"
    assert re.search(pattern, run.error.replace(str(project.directory), "PROJECT"))


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("lr", "1 / 0", "(?s)invalid, in .*invalid.py: ZeroDivisionError.*1 / 0"),
        ("lr", "headway.report(1, accuracy=1)", "no default metric.*It reported accuracy.*goals="),
        ("lr, width", "pass", r"Parameter width of invalid\(\) needs a default"),
    ],
)
def test_submission_rejects_an_invalid_trial(project, signature, body, message):
    project.write_file("invalid.py", f"import headway\n@headway.trial\ndef invalid({signature}):\n    {body}")
    with pytest.raises(SpecError, match=message):
        project.harness.submit({"benchmark": "invalid"})


@pytest.mark.slow
def test_a_slow_first_report_does_not_block_submission(project, monkeypatch):
    monkeypatch.setattr("headway_workers.trials.probing.REPORT_TIMEOUT_S", 0.1)
    source = "import time, headway\n@headway.trial(goals={'bleu': 'maximize'})\ndef slow():\n    time.sleep(600)"
    project.write_file("slow.py", source)
    sweep_id = project.harness.submit({"benchmark": "slow"})
    project.harness.service.cancel_sweep(sweep_id, force=True)
    result = project.harness.service.get_result(sweep_id)
    assert (result.metric, result.goal) == ("bleu", "maximize")


@pytest.mark.usefixtures("runs_by_mode")
def test_a_silent_run_yields_progress_and_dies_with_its_children(project):
    harness = project.harness
    sweep_id = harness.submit({"benchmark": {"name": "behave", "mode": "hang"}})
    progress_reports = harness.worker.train((assignment := harness.take_assignment()).slice, [], lambda: False)
    wait_until(lambda: next(progress_reports) and (project.directory / "pids").exists())
    pids = list(map(int, project.read_lines("pids")[0].split()))
    assert all(map(is_running, pids))
    progress_reports.close()
    assert not any(map(is_running, pids))

    # The same slice, in a worker that is killed together with its session, as a stopping node does.
    (project.directory / "pids").unlink()
    (project.directory / "slice").write_bytes(pickle.dumps(assignment.slice))
    code = """if True:
        import pickle
        from headway_workers.runtime.trial_slices import CheckpointStore, train_trials
        list(train_trials(pickle.load(open("slice", "rb")), [], bool, CheckpointStore("/nonexistent"), ".", 1))"""
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as worker:
        wait_until((project.directory / "pids").exists)
        kill_session(worker.pid)
    pids = list(map(int, project.read_lines("pids")[0].split()))
    wait_until(lambda: not any(map(is_running, pids)))
    harness.service.cancel_sweep(sweep_id, force=True)
    harness.restart()


@pytest.mark.slow
def test_a_race_pauses_and_resumes_with_no_point_twice(project, resumable):
    benchmark = {"name": "resumable", "saves_first": [True, False]}
    sweep_id = resumable(
        {"benchmark": benchmark, "lr": [0.5, 0.2, 0.01], "updates": 32, "search": "race", "tune": "lr"}
    )
    project.harness.train_all_slices()
    result = project.harness.service.get_result(sweep_id)
    for cell in result.cells:
        points = [(point.update, point.values) for point in project.harness.get_curve(cell.runs[0])]
        assert points == list(compute_expected_curve(cell.epsilon, len(points)).items())
        assert len(points) == 32 if cell.epsilon == 0.5 else len(points) > 0
    assert "stopped" in {cell.runs[0].state for cell in result.cells}
    for saves_first in (True, False):
        starts = [
            int(line.split()[-1]) for line in project.read_lines("starts") if line.startswith(f"0.5 {saves_first}")
        ]
        assert starts == sorted(starts)
        assert starts[-1] > 0


def test_a_crashed_run_restarts_from_its_last_report(project, resumable):
    sweep_id = resumable({"benchmark": {"name": "resumable", "saves_first": [True, False], "crash_at": 5}, "lr": 0.1})
    project.harness.train_all_slices()
    assert [curve for _, _, curve in project.list_runs(sweep_id)] == [compute_expected_curve(0.1)] * 2
    assert project.read_lines("starts") == ["0.1 True 5 0", "0.1 True 5 4", "0.1 False 5 0", "0.1 False 5 3"]
    assert not [name for name in project.harness.store.list_names() if name.startswith("trial-")]


def test_the_checkpoint_directory_survives_the_loss_of_a_slice(project, resumable):
    harness = project.harness
    sweep_id = resumable({"benchmark": {"name": "resumable", "crash_at": 6, "kills_worker": True}, "lr": 0.1})
    progress_reports = harness.worker.train(harness.take_assignment().slice, [], lambda: False)
    wait_until(lambda: next(progress_reports) and (project.directory / "crashed-True-6").exists())
    progress_reports.close()  # deletes the run's directory, so only the store has its state
    harness.restart()
    harness.train_all_slices()
    assert project.list_runs(sweep_id)[0][2] == compute_expected_curve(0.1)
    assert project.read_lines("starts") == ["0.1 True 6 0", "0.1 True 6 5"]


@pytest.mark.slow
def test_a_stop_pauses_a_run_and_a_corrupt_checkpoint_restarts_it(project, resumable):
    harness = project.harness
    sweep_id = resumable({"benchmark": "resumable", "lr": 0.1})
    (result,) = harness.train(harness.take_assignment(), max_chunks=0)
    assert (result.update, result.is_finished) == (1, False)
    harness.store.write(result.checkpoint.name, harness.store.read(result.checkpoint.name)[:-1] + b"x")
    harness.train_all_slices()
    assert project.list_runs(sweep_id)[0][2] == compute_expected_curve(0.1)
    assert project.read_lines("starts") == ["0.1 True 0 0"] * 2


def test_the_deadline_pauses_a_run_only_if_its_restart_is_cheap(project, resumable, monkeypatch):
    harness = project.harness
    resumable({"benchmark": "resumable", "lr": 0.1})
    assignment = harness.take_assignment()
    assignment = replace(assignment, slice=replace(assignment.slice, duration_s=0))
    with monkeypatch.context() as context:
        context.setattr("headway_workers.runtime.trial_run._MIN_WORK_TO_OVERHEAD_RATIO", 1e-9)
        (result,) = harness.train(assignment)
    assert (result.update, result.is_finished) == (1, False)

    monkeypatch.setattr("headway_workers.runtime.trial_run._MIN_RESTART_S", 60)
    assignment = harness.take_assignment()
    (result,) = harness.train(replace(assignment, slice=replace(assignment.slice, duration_s=0)))
    assert ([point.update for point in result.points], result.is_finished) == ([2, 3, 4, 5, 6, 7, 8], True)
