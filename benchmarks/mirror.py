"""Times the MLflow mirror on SQLite, beside the floor of MLflow's public API. Takes under a minute, without Ray.

    python benchmarks/mirror.py

prints one line of JSON per measurement. The floor stores the mirror's records again with the fewest `MlflowClient`
calls: `create_run`, `log_batch` and `set_terminated`. `floor_ms` uses the mirror's SQLite settings, and
`floor_with_fsync_ms` syncs every commit, as MLflow does by default. Each figure is a median over the rounds.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from headway.mirror.client import OFFLINE_ENVIRONMENT, get_artifact_root, open_client
from headway.mirror.startup import open_sender, pause_garbage_collection
from headway.settings import Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

STARTUP_CODE = """
import os
from headway.mirror.startup import import_mlflow, open_sender, pause_garbage_collection
from headway.settings import Settings

settings = Settings(home={home!r}, mlflow_tracking_uri=None)
with pause_garbage_collection():
    import_mlflow(settings)
    import headway.mirror.mirror
    open_sender(settings)
os._exit(0)
"""


def measure_startup_cpu_seconds(home):
    """Return the CPU time of a new process that starts up as the mirror does."""
    start_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-c", STARTUP_CODE.format(home=str(home))]
    subprocess.run(command, env=os.environ | OFFLINE_ENVIRONMENT, capture_output=True, check=True)
    end_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(sum(end_usage[:2]) - sum(start_usage[:2]), 2)


def read_records(client, run_id):
    """Return a run's status, tags, params and every point of its metrics."""
    from mlflow.entities import Param

    run = client.get_run(run_id)
    metrics = [point for key in run.data.metrics for point in client.get_metric_history(run_id, key)]
    return run.info.status, run.data.tags, [Param(*item) for item in run.data.params.items()], metrics


def time_floor(client, experiment_id, records):
    start_time = time.perf_counter()
    for status, tags, params, metrics in records:
        run_id = client.create_run(experiment_id, tags=tags).info.run_id
        client.log_batch(run_id, metrics, params, synchronous=True)
        client.set_terminated(run_id, status)
    return time.perf_counter() - start_time


def compare_with_floor(home, plain_home, run_count, round_count):
    """Return the milliseconds per run of the mirror and of both floors. The mirror's include the parent run."""
    with pause_garbage_collection():
        settings, plain_settings = (Settings(home=path, mlflow_tracking_uri=None) for path in (home, plain_home))
        sender = open_sender(settings)
        clients = {"floor_ms": sender.client, "floor_with_fsync_ms": open_client(plain_settings)}
        from headway.mirror.mirror import Mirror
        from support.in_process import InProcessService

    service = InProcessService(home, home, mlflow_tracking_uri=None)
    mirror = Mirror(service.service.database, settings.mlflow_store, lambda: sender)
    artifact_root = get_artifact_root(settings)
    experiment_ids = {name: client.create_experiment("floor", artifact_root) for name, client in clients.items()}
    epsilon = {"from": 1e-3, "to": 0.1, "count": run_count}
    durations = {name: [] for name in ("mirror_ms", *clients)}
    for _ in range(round_count):
        sweep_id = service.run_sweep(
            {"benchmark": "quadratic", "optimizer": "nag", "mu_max": 0.9, "epsilon": epsilon}
        ).id
        start_time = time.perf_counter()
        while mirror.send_batches():
            pass
        durations["mirror_ms"].append(time.perf_counter() - start_time)
        if (status := service.service.get_status(sweep_id)).mlflow_pending:
            sys.exit(f"The mirror failed: {status.mlflow_error}")
        runs = [run for cell in service.service.get_result(sweep_id).cells for run in cell.runs]
        records = [read_records(sender.client, run.mlflow_run_id) for run in runs]
        for name, client in clients.items():
            durations[name].append(time_floor(client, experiment_ids[name], records))
    milliseconds = {name: round(1000 * statistics.median(values) / len(runs), 1) for name, values in durations.items()}
    return {"runs": len(runs), "points_per_run": len(records[0][3])} | milliseconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=75, help="runs per round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        home, plain_home = Path(directory, "mirror"), Path(directory, "plain")
        for label in ("empty home", "existing home"):
            print(json.dumps({"figure": f"start-up, {label}", "cpu_s": measure_startup_cpu_seconds(home)}), flush=True)
        print(
            json.dumps({"figure": "per run"} | compare_with_floor(home, plain_home, arguments.runs, arguments.rounds))
        )
