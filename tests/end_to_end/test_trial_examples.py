"""On Ray, the script and trial examples report the losses of a direct run, even if a worker is killed."""

import glob
import io
import os
import re
import runpy
import sys
from contextlib import closing, redirect_stdout, suppress

import psutil
import pytest

from headway.settings import Settings
from headway.transports.local import LocalTransport
from support.in_process import encode_spec
from support.processes import ROOT, filter_running_processes, is_worker, wait_until

pytestmark = pytest.mark.slow

EPOCH_COUNT = 120
RUN_DEPTH = 3  # the run's ancestors: the fork server, the watchdog and the launched process


@pytest.fixture(scope="module")
def expected_losses():
    """The losses that train.py prints. Both examples train the same model on the same batches."""
    with pytest.MonkeyPatch.context() as monkeypatch, redirect_stdout(io.StringIO()) as output:
        monkeypatch.setattr(sys, "argv", ["train.py", "--lr=0.03", "--width=32", f"--epochs={EPOCH_COUNT}", "--seed=1"])
        runpy.run_path(str(ROOT / "examples/script/train.py"), run_name="__main__")
    return [float(value) for value in re.findall(r"val_loss=(\S+)", output.getvalue())]


def find_training_worker(server):
    """Return a worker and the processes of its run, once that run has used 0.15 s of CPU time."""
    with suppress(psutil.Error, OSError):
        processes = psutil.Process(server.process.pid).children(recursive=True)
        for process in filter_running_processes(processes):
            pipe_path = os.readlink(f"/proc/{process.pid}/fd/1")
            if pipe_path.endswith("/run/stdout") and process.cpu_times().user > 0.15:
                for worker in filter(is_worker, processes):
                    if pipe_path in map(os.readlink, glob.glob(f"/proc/{worker.pid}/fd/*")):
                        return worker, [process, *process.parents()[:RUN_DEPTH]]
    return None


@pytest.mark.parametrize(("file", "name"), [("script/sweep.yaml", "sweep"), ("trial.py", "digits-loop")])
def test_example_losses_match_direct_script_run(server, expected_losses, file, name):
    spec = {"benchmark": {"name": name, "width": 32}, "lr": 0.03, "epochs": EPOCH_COUNT, "seeds": [1]}
    with closing(LocalTransport(Settings(home=server.home), [ROOT / "examples" / file])) as transport:
        sweep_id = transport.submit_sweep(encode_spec(spec), None, None).id
        worker, run_processes = wait_until(lambda: find_training_worker(server), timeout=240)
        worker.kill()
        wait_until(lambda: not filter_running_processes(run_processes))
        assert server.wait_for_result(sweep_id, mirrored=True)["state"] == "succeeded"
        (run,) = transport.get_result(sweep_id).cells[0].runs
        points = transport.get_points([run.id])[run.id]
    assert [point.update for point in points] == list(range(1, EPOCH_COUNT + 1))
    assert [point.values["val_loss"] for point in points] == pytest.approx(expected_losses, rel=1e-6)
    assert run.mlflow_run_id
