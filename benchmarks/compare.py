"""Times Headway, (a) stock Ray Tune with MLflow and (b) a vmap ensemble end to end, each with an empty home.

    python benchmarks/compare.py [NAME ...]

prints one line of JSON per grid. The datasets must already be in HEADWAY_DATA_DIR.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from grids import GRIDS, SHAPES
from headway.mirror.client import OFFLINE_ENVIRONMENT
from headway.planning import plan_spec
from headway.settings import Settings
from headway.transports.local_machine import count_local_cores, summarize_for_local_machine
from headway_workers import cost_model
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import SAMPLE_LIMIT_OPTION

BENCHMARK_DIRECTORY = Path(__file__).parent.absolute()
# Together with a ray_bootstrap_config.yaml in HOME, these stop stock Ray from querying cloud metadata endpoints.
OFFLINE_RAY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
PEAK_FLOPS_SCRIPT = """
import time, torch
from headway_workers.core.process_setup import prepare_process
from headway_workers.core.kernels.matmul import matmul
prepare_process(1)
a, b, min_seconds = torch.rand(1, 1024, 1024), torch.rand(1, 1024, 1024), 1e9
for _ in range(100):
    start = time.perf_counter()
    matmul(a, b)
    min_seconds = min(min_seconds, time.perf_counter() - start)
print(2 * 1024**3 / min_seconds)
"""


def build_baseline_job(plan, settings):
    """Return the job document with which a baseline reproduces the training and evaluation of `plan`."""
    workload = plan.cells[0].workload
    cells = [{name: cell.values[name] for name in ("optimizer", "mu_max", "epsilon")} for cell in plan.cells]
    return {
        "benchmark": workload.benchmark.name,
        "cases": workload.benchmark.options.get("cases"),
        "layers": workload.benchmark.options.get("layers"),
        "updates": workload.updates,
        "period": plan.cells[-1].values.get("momentum_schedule.period"),
        "finish": plan.cells[-1].values.get("finish", 0),
        "data_dir": str(settings.data_dir),
        "batch_size": workload.batch_size,
        "weight_decay": plan.cells[0].hyperparameters.weight_decay,
        "runs": [cell | {"seed": seed} for cell in cells for seed in plan.seeds],
        **vars(workload.evaluation),
    }


def time_command(command, document, settings, timeout_s=None, home=None):
    """Run Python with `command` and `document` on stdin. Return (seconds, stdout), or (None, None) on timeout."""
    with tempfile.TemporaryDirectory(prefix="hb-", dir="/tmp") as temporary_directory:
        home = home or temporary_directory
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        import_path = os.pathsep.join(filter(None, [str(BENCHMARK_DIRECTORY), os.environ.get("PYTHONPATH")]))
        environment = os.environ | OFFLINE_ENVIRONMENT | OFFLINE_RAY_ENVIRONMENT | {"HOME": home, "HEADWAY_HOME": home}
        environment |= {"HEADWAY_DATA_DIR": str(settings.data_dir), "PYTHONPATH": import_path}
        options = {"env": environment, "cwd": home, "timeout": timeout_s, "capture_output": True, "text": True}
        start_time = time.perf_counter()
        try:
            process = subprocess.run([sys.executable, *command], input=json.dumps(document), **options)
        except subprocess.TimeoutExpired:
            return None, None
        if process.returncode:
            sys.exit(f"{command} failed:\n{process.stderr[-3000:]}")
        return round(time.perf_counter() - start_time, 1), process.stdout


@contextmanager
def track_worker_memory():
    """Yield a list to which the peak resident bytes of Headway's workers are appended until the context exits."""
    peak_bytes, stop_event = [0], threading.Event()

    def poll_workers():
        while not stop_event.wait(2):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, TypeError):
                    if re.match(r"ray::\w*Trainable", "".join(child.cmdline())):
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peak_bytes.append(1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]))

    threading.Thread(target=poll_workers, daemon=True).start()
    yield peak_bytes
    stop_event.set()


def measure_peak_flops(core_count):
    """Return the peak float32 matmul throughput of `core_count` concurrent single-threaded processes."""
    command, environment = [sys.executable, "-c", PEAK_FLOPS_SCRIPT], os.environ | {"OMP_NUM_THREADS": "1"}
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for _ in range(core_count)]
    return sum(float(process.communicate()[0]) for process in processes)


def compare_grid(name, spec, baselines, settings):
    """Time Headway and `baselines` on `spec`, and return the measurements."""
    plan = plan_spec(json.dumps(spec).encode(), settings)
    job, workload = build_baseline_job(plan, settings), plan.cells[0].workload
    run_count = len(job["runs"])
    with track_worker_memory() as peak_bytes:
        seconds, stdout = time_command(["-m", "headway", "run", "-", "--json"], spec, settings)
    if json.loads(stdout)["updates_trained"] != run_count * workload.updates:
        sys.exit(f"Grid {name} has duplicate or diverging cells, so its timings are not comparable.")
    peak_flops, summary = measure_peak_flops(count_local_cores(settings)), summarize_for_local_machine(plan, settings)
    record = {
        "grid": name,
        "runs": run_count,
        "updates": workload.updates,
        "headway_s": seconds,
        "peak_gflops": round(peak_flops / 1e9),
        "of_peak": round(run_count * cost_model.estimate_run_flops(workload) / seconds / peak_flops, 2),
        "planned_s": summary.estimated_seconds,
        "worker_mib": max(peak_bytes) >> 20,
        "planned_mib": summary.estimated_memory_bytes >> 20,
    }
    if "a" in baselines:
        stock_seconds, _ = time_command([BENCHMARK_DIRECTORY / "stock.py"], job, settings)
        record |= {"stock_s": stock_seconds, "over_stock": round(stock_seconds / seconds, 2)}
    if "b" in baselines:  # only the ranking is reported, so the ensemble times out at Headway's duration
        ensemble_seconds, _ = time_command([BENCHMARK_DIRECTORY / "ensemble.py"], job, settings, timeout_s=seconds)
        record["ensemble_s"] = ensemble_seconds or f"over {seconds}"
    return record


def scale_spec(spec, update_fraction, max_samples):
    """Scale the length of `spec`, and limit its training set to `max_samples` if its benchmark supports that."""
    spec = spec | {key: round(update_fraction * spec[key]) for key in spec.keys() & {"updates", "epochs", "eval_at"}}
    benchmark = spec["benchmark"] if isinstance(spec["benchmark"], dict) else {"name": spec["benchmark"]}
    if max_samples and SAMPLE_LIMIT_OPTION in BENCHMARKS[benchmark["name"]].options:
        spec["benchmark"] = benchmark | {"cases": max_samples}
    return spec


def main():
    specs = GRIDS | SHAPES
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"grids to time: {', '.join(specs)} (default: all)")
    parser.add_argument("--baselines", default="ab", help="baselines to run: a, b or ab")
    parser.add_argument("--share", type=float, default=1, help="fraction of the updates to run, for a slower machine")
    parser.add_argument("--cases", type=int, help="maximum training set size, which shortens the last evaluation")
    arguments, settings = parser.parse_args(), Settings()
    machine = {"machine": platform.machine(), "cores": count_local_cores(settings)}
    print(json.dumps(machine | {"openblas": os.environ.get("OPENBLAS_CORETYPE")}))
    for name in arguments.names or specs:
        baselines = arguments.baselines.replace("b", "") if name in SHAPES else arguments.baselines
        spec = scale_spec(specs[name], arguments.share, arguments.cases)
        print(json.dumps(compare_grid(name, spec, baselines, settings)), flush=True)


if __name__ == "__main__":
    main()
