"""Measures the service's overhead: start-up time, large sweeps, latency and memory.

    python benchmarks/service.py [commands large_sweeps taking_away memory]

prints one line of JSON per measurement. `taking_away` times the exports.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from headway import Client

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import launch_chromium
from support.processes import HEADWAY, Server

TINY_SPEC = {"benchmark": "quadratic", "optimizer": "nag", "mu_max": 0.9, "epsilon": [0.1, 0.2], "cache": False}
ENDLESS_SPEC = TINY_SPEC | {"updates": 10**9, "epsilon": [0.01, 0.02]}


def print_measurement(label, **values):
    print(json.dumps({"figure": label} | {name: round(value, 3) for name, value in values.items()}), flush=True)


def time_call(function, repeat_count=1):
    """Return the median duration of `function()` in seconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


@contextmanager
def start_warm_server():
    """Start a server with an empty home, run one sweep on it, and yield its HTTP client and its process."""
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server:
        server.http.get("/mlflow/").raise_for_status()
        run_sweep(server.http, TINY_SPEC | {"updates": 20_000})
        yield server.http, psutil.Process(server.process.pid)


def run_sweep(http, spec):
    """Submit `spec`, wait for its result, and return the sweep's URL path."""
    sweep_path = http.post("/v1/sweeps", json=spec).raise_for_status().headers["Location"]
    while not http.get(sweep_path).json()["ended_at"]:
        time.sleep(0.05)
    if http.get(f"{sweep_path}/result").json()["state"] != "succeeded":
        sys.exit(f"{spec} did not succeed")
    return sweep_path


def build_large_spec(run_count):
    epsilon_range = {"from": 1e-3, "to": 1, "count": run_count // 100, "scale": "log"}
    return TINY_SPEC | {"mu_max": {"from": 0, "to": 0.99, "count": 100}, "epsilon": epsilon_range}


def time_commands():
    for arguments in (["--help"], ["plan", "table1"], ["check", str(Path(__file__).parents[1] / "examples/mlp.py")]):
        run_command = partial(subprocess.run, [*HEADWAY, *arguments], capture_output=True, check=True)
        print_measurement(f"headway {arguments[0]}", seconds=time_call(run_command, 5))


def time_large_sweeps():
    with start_warm_server() as (http, _):
        print_measurement("tiny sweep on a warm server", seconds=time_call(lambda: run_sweep(http, TINY_SPEC), 5))
        for run_count in (1000, 10_000):
            start_time = time.perf_counter()
            sweep_path = run_sweep(http, build_large_spec(run_count))
            print_measurement(f"{run_count} runs, time to result", seconds=time.perf_counter() - start_time)
            if run_count == 1000:
                while http.get(sweep_path).json()["mlflow_pending"]:
                    time.sleep(0.5)
                print_measurement("1000 runs, time until mirrored", seconds=time.perf_counter() - start_time)
        page_url = f"{http.base_url}{sweep_path.removeprefix('/v1')}"
        print_measurement("10000 runs, page load in Chromium", **time_page_loads(page_url))
        endless_path = http.post("/v1/sweeps", json=ENDLESS_SPEC).headers["Location"]
        while not http.get(endless_path).json()["seconds_left"]:
            time.sleep(0.2)
        for name, path, repeat_count in (("status", sweep_path, 21), ("result", f"{sweep_path}/result", 5)):
            seconds = time_call(partial(http.get, path), repeat_count)
            print_measurement(f"10000 runs, {name} with all cores training", seconds=seconds)


def time_page_loads(url):
    """Load `url` in two new browser contexts, and return the seconds until the tables and the charts have loaded."""
    durations = {}
    with launch_chromium() as browser:
        for visit in ("first", "second"):
            page, start_time = browser.new_page(viewport={"width": 1280, "height": 900}), time.perf_counter()
            page.goto(url, wait_until="domcontentloaded")
            durations[f"{visit}_tables_s"] = time.perf_counter() - start_time
            page.evaluate("Promise.all([...document.images].map(image => (image.loading = 'eager', image.decode())))")
            durations[f"{visit}_figures_s"] = time.perf_counter() - start_time
            page.close()
    return durations


def time_exports():
    """Time the exports of a small and a large sweep, through the CLI and the client."""
    with (
        start_warm_server() as (http, _),
        tempfile.TemporaryDirectory() as output_directory,
        Client(str(http.base_url)) as client,
    ):
        environment = os.environ | {"HEADWAY_URL": str(http.base_url)}
        run_command = partial(subprocess.run, env=environment, cwd=output_directory, capture_output=True, check=True)
        for spec in (TINY_SPEC, build_large_spec(10_000)):
            sweep = client.run(spec, progress=False)
            exports = {name: partial(run_command, [*HEADWAY, name, sweep.id]) for name in ("report", "export")}
            exports |= {"frame": sweep.frame, "curves": sweep.curves}
            durations = {f"{name}_s": time_call(function) for name, function in exports.items()}
            print_measurement(f"{sweep.status().runs} runs, exports", **durations)


def get_module_name(process):
    """Return the last component of the module that `process` runs with `python -m`, such as `engine`."""
    arguments = process.cmdline()
    return arguments[arguments.index("-m") + 1].rpartition(".")[2]


def measure_memory():
    with start_warm_server() as (http, api_process):
        for sweep_count in range(1, 201):
            run_sweep(http, TINY_SPEC | {"updates": 100 + sweep_count})
            if sweep_count in (20, 200):
                processes = {"api": api_process} | {get_module_name(child): child for child in api_process.children()}
                sizes = {f"{name}_mib": process.memory_info().rss / 2**20 for name, process in processes.items()}
                process_tree = [api_process, *api_process.children(recursive=True)]
                total_bytes = sum(process.memory_full_info().pss for process in process_tree)
                print_measurement(f"memory after {sweep_count} sweeps", **sizes, all_processes_mib=total_bytes / 2**20)


SUITES = {
    "commands": time_commands,
    "large_sweeps": time_large_sweeps,
    "taking_away": time_exports,
    "memory": measure_memory,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SUITES:
        SUITES[name]()
