"""Baseline (a): an idiomatic, tuned sweep on stock Ray Tune and MLflow.

The baseline uses one trial per core, `reuse_actors`, tensors cached between trials, fused SGD, flushed denormals, one
report per run (per point with ASHA), one `log_batch` per run, and no Tune loggers. A job with `gpus` gives each trial
that fraction of a GPU, with TF32 and cuDNN's autotuner. Run it only through `time_command` of `compare.py`, which
disables Ray's network access.
"""

import importlib
import json
import math
import os
import sys
import time
from pathlib import Path

os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"

import ray
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler


def run_trial(config):
    import torch

    import plain
    import plain_script

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    job, points = config["job"] | config["run"].get("job_overrides", {}), {}
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    device_arguments, update_durations = ["cuda"] if job.get("gpus") else [], [None]
    if job.get("is_script"):
        curve_points = plain_script.iter_run_points(config["run"])
    else:
        run = importlib.import_module(job.get("baseline_module", "plain")).Run(job, config["run"], *device_arguments)
        curve_points = plain.iter_curve_points(job, run, update_durations)
    for update, values in curve_points:
        points[update] = values
        has_diverged = not all(map(math.isfinite, values.values()))
        if not job.get("may_diverge"):
            plain.require_finite(values.values())
        if "asha" in job or has_diverged or update == job["updates"]:
            score = math.inf if has_diverged else values.get(job.get("metric"), 0)
            metrics = {"update": update, "score": score, "update_s": update_durations[-1]}
            tune.report(metrics | {"curve": json.dumps(points)})
        if has_diverged:
            return


class PerEntryAshaScheduler(FIFOScheduler):
    """One ASHA scheduler per optimizer and momentum. A shared scheduler would leave most of the table empty."""

    def __init__(self, settings):
        super().__init__()
        self.settings = settings | {"time_attr": "update", "metric": "score", "mode": "min"}
        self.schedulers = {}

    def _get_scheduler(self, trial):
        entry = trial.config["run"]["optimizer"], trial.config["run"]["mu_max"]
        return self.schedulers.setdefault(entry, ASHAScheduler(**self.settings))

    def on_trial_add(self, tune_controller, trial):
        self._get_scheduler(trial).on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller, trial, result):
        return self._get_scheduler(trial).on_trial_result(tune_controller, trial, result)


class MlflowCallback(tune.Callback):
    """Logs each completed trial to MLflow in one batch."""

    def __init__(self, home):
        self.client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
        self.experiment_id = self.client.create_experiment("stock", (home / "artifacts").as_uri())

    def on_trial_complete(self, iteration, trials, trial, **info):
        run_id, timestamp_ms = self.client.create_run(self.experiment_id).info.run_id, int(time.time() * 1000)
        metrics = [
            Metric(key, value, timestamp_ms, int(step))
            for step, values in json.loads(trial.last_result["curve"]).items()
            for key, value in values.items()
        ]
        self.client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in trial.config["run"].items()])
        self.client.set_terminated(run_id)

    def __getstate__(self):
        return {}


def main(job, home):
    ray.init("local", include_dashboard=False, log_to_driver=False, _temp_dir=str(home))
    runs = job.pop("runs")
    results = tune.Tuner(
        tune.with_resources(run_trial, {"cpu": 1, "gpu": job.get("gpus", 0)}),
        param_space={"job": job, "run": tune.grid_search(runs)},
        tune_config=tune.TuneConfig(
            reuse_actors=True,
            scheduler=PerEntryAshaScheduler(job["asha"]) if "asha" in job else None,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(storage_path=str(home / "tune"), verbose=0, callbacks=[MlflowCallback(home)]),
    ).fit()
    records = []
    for result in results:
        update, curve = result.metrics["update"], json.loads(result.metrics["curve"])
        record = {"update": update, "values": curve[str(update)], "curve": curve}
        records.append(result.config["run"] | record | {"update_s": result.metrics["update_s"]})
    print(json.dumps(records))
    sys.exit(results.num_errors)


if __name__ == "__main__":
    main(json.load(sys.stdin), Path.home())
