"""Scans the learning rate on the four recurrent tasks, to compare the readings of their loss scale.

    python benchmarks/loss_scale.py [TASK ...]

trains NAG 0.995 with seed 0 on one CPU thread, and prints a line of JSON for each task and evaluation. The learning
rates apply to the mean over sequences. Another loss scale is a factor on the rate, so the scan covers every reading.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import torch

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.configs import Evaluation, RunHyperparameters, Workload
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.process_setup import prepare_process
from headway_workers.initializers import INITIALIZERS
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.runtime.worker import Worker
from headway_workers.schedules import MOMENTUM_SCHEDULES, LearningRateSchedule, MomentumSchedule


class Scan(NamedTuple):
    length: int  # T
    update_count: int
    learning_rates: tuple[float, ...]


# Memorization keeps the paper's T, on which its loss scale depends. At T = 80, arithmetic is at chance for too long.
SCANS = {
    "memorization-20": Scan(80, 1000, (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)),
    "memorization-5": Scan(200, 1000, (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)),
    "addition": Scan(20, 3000, (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)),
    "multiplication": Scan(20, 3000, (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)),
}
MOMENTUM = MomentumSchedule(0.995, MOMENTUM_SCHEDULES["two-stage"].build_config(switch=100))
EVALUATION_INTERVAL, EVALUATION_SAMPLE_COUNT = 100, 500
MAX_LOSS_RATIO = 10  # a run stops as exploded when its loss exceeds this multiple of the initial loss
UNUSED_DATA_DIRECTORY = Path("/nonexistent")


def build_stack(task_name, scan):
    benchmark, optimizer = BENCHMARKS[task_name], OPTIMIZERS["nag"]
    config = benchmark.build_config(length=scan.length, reduction="mean")
    settings = optimizer.build_settings(MOMENTUM, optimizer.build_config().options)
    workload = Workload(
        config,
        benchmark.describe_dataset(config.options, UNUSED_DATA_DIRECTORY),
        benchmark.get_profile(config.options),
        optimizer.build_rule_config(settings),
        scan.update_count,
        benchmark.defaults["batch_size"],
        Evaluation((scan.update_count,), (scan.update_count,), EVALUATION_SAMPLE_COUNT),
    )
    init = INITIALIZERS["echo-state"].build_config(input_scale=benchmark.defaults["init"]["input_scale"])
    runs = [
        RunHyperparameters(0, settings.momentum, LearningRateSchedule(rate), init, constants=settings.constants)
        for rate in scan.learning_rates
    ]
    return StackedBackend(Worker(torch.device("cpu"), UNUSED_DATA_DIRECTORY, None).get_context(workload), runs)


def scan_learning_rates(task_name, scan):
    """Yield each evaluation's test loss and error, by learning rate. The last one uses the whole test set."""
    stack, learning_rates = build_stack(task_name, scan), scan.learning_rates
    initial_loss = stack.evaluate(False)[0].values["loss"]
    yield {"update": 0, "loss": initial_loss}
    while stack.update < scan.update_count:
        stack.run_updates(EVALUATION_INTERVAL)
        record, stable_rows = {"update": stack.update}, []
        for row, (values, is_finite) in enumerate(stack.evaluate(stack.update >= scan.update_count)):
            result = "exploded"
            if is_finite and values["loss"] <= MAX_LOSS_RATIO * initial_loss:
                stable_rows.append(row)
                result = {name: float(f"{values[name]:.3g}") for name in ("loss", "test_error")}
            record[f"{learning_rates[row]:.0e}"] = result
        yield record
        if len(stable_rows) < len(learning_rates):
            stack, learning_rates = stack.select_rows(stable_rows), [learning_rates[row] for row in stable_rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=list(SCANS), metavar="TASK", help=f"any of {', '.join(SCANS)}")
    task_names = parser.parse_args().tasks or SCANS
    prepare_process(threads=1)
    for task_name in task_names:
        for record in scan_learning_rates(task_name, SCANS[task_name]):
            print(json.dumps({"task": task_name} | record), flush=True)
