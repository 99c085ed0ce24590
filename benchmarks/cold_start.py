"""Times `headway run` in an empty home until its first update, and until it exits.

    python benchmarks/cold_start.py [--repeats N]

prints one line of JSON for a built-in benchmark and one for a plug-in, each with the medians of N starts.
"""

import argparse
import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing

from compare import BENCHMARK_DIRECTORY, time_command
from headway.settings import Settings

SPEC = {"optimizer": "nag", "mu_max": 0.9, "epsilon": [0.01, 0.03], "updates": 10, "eval_every": 1}
PLUGIN_ARGUMENTS = {"quadratic": [], "spirals": ["--plugin", BENCHMARK_DIRECTORY.parent / "examples/mlp.py"]}


def time_start(benchmark):
    """Return the seconds until the first point of a curve, which follows the first update, and until the exit."""
    with tempfile.TemporaryDirectory(prefix="hb-", dir="/tmp") as home:
        command, start_time = ["-m", "headway", "run", "-", "--json", *PLUGIN_ARGUMENTS[benchmark]], time.time()
        exit_seconds, _ = time_command(command, SPEC | {"benchmark": benchmark}, Settings(), home=home)
        with closing(sqlite3.connect(f"{home}/mlflow.db")) as database:
            (timestamp_ms,) = database.execute("SELECT min(timestamp) FROM metrics WHERE step = 1").fetchone()
    return timestamp_ms / 1000 - start_time, exit_seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeat_count = parser.parse_args().repeats
    for name in PLUGIN_ARGUMENTS:
        samples = [time_start(name) for _ in range(repeat_count)]
        first_update_s, exit_s = (round(statistics.median(column), 1) for column in zip(*samples, strict=True))
        print(json.dumps({"benchmark": name, "first_update_s": first_update_s, "exit_s": exit_s}), flush=True)
