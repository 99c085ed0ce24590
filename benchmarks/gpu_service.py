"""Times the whole service under Ray on one GPU, beside stock Ray Tune with fractional GPUs.

    python benchmarks/gpu_service.py [CASE ...] [--tiny] [--trials-per-gpu COUNT ...] [--stock-fraction FRACTION]

prints a line of JSON for Headway, with the share of the time that the GPU is busy after start-up, and one for each
count of stock trials per GPU. The last line of a case compares Headway with the fastest count.

Stock Ray Tune would take an hour per case, so it trains a fraction of the updates. The time of the other updates is
extrapolated from the second half of each trial, and their evaluations are not charged.
"""

import argparse
import json
import os
import sys
import traceback

from compare import BENCHMARK_DIRECTORY, build_baseline_job, time_command
from gpu_utilization import read_utilization, sample_utilization, summarize_utilization
from headway.planning import plan_spec
from headway.settings import Settings
from headway.transports.local_machine import count_local_cores

TARGET_BUSY_PERCENT = 90
MIN_STOCK_UPDATES = 400  # shorter trials would hardly overlap, and so would not compete for the GPU
PLUGIN_PATH = BENCHMARK_DIRECTORY / "gpu_models.py"
_PAPER_AXES = {"optimizer": ["cm", "nag"], "momentum_schedule": "constant", "finish": 0}


def _build_range(low, high, count):
    return {"from": low, "to": high, "count": count}


# Each sweep trains for over a minute at the targets of gpu.py. None has duplicate or diverging cells.
SPECS = {
    "curves": {"benchmark": "curves", "mu_max": [0.5, 0.8, 0.9], "epsilon": _build_range(1e-4, 1e-3, 9), "seeds": 1}
    | {**_PAPER_AXES, "updates": 120_000},
    "addition": {"benchmark": "addition", "mu_max": [0.5, 0.9], "epsilon": _build_range(1e-7, 1e-6, 7), "seeds": 4}
    | {**_PAPER_AXES, "updates": 70_000},
    "gpt": {"benchmark": "gpt", "optimizer": "user-adamw", "epsilon": _build_range(1e-4, 1e-3, 8), "seeds": 2}
    | {"epsilon_schedule": "cosine", "precision": "bfloat16", "batch_size": 32, "updates": 15_000},
}
TINY_SPEC = {"updates": 4, "batch_size": 4, "epsilon": 1e-6, "seeds": 1, "eval_at": [4]}
TINY_BENCHMARKS = {
    "curves": {"name": "curves", "layers": [6, 3], "cases": 16},
    "addition": "addition",
    "gpt": {"name": "gpt", "width": 32, "depth": 1, "length": 4, "sample_count": 16},
}


def build_spec(name, is_tiny):
    spec = SPECS[name] | {"cache": False}
    if is_tiny:
        return spec | TINY_SPEC | {"benchmark": TINY_BENCHMARKS[name]} | ({"mu_max": 0.5} if "mu_max" in spec else {})
    return spec


def build_stock_job(plan, settings, is_plugin, update_fraction):
    """Return the job of stock.py for `update_fraction` of the updates of `plan`, with a point at the half."""
    workload = plan.cells[0].workload
    if is_plugin:
        cells = [{name: cell.values[name] for name in ("optimizer", "epsilon")} for cell in plan.cells]
        job = {"baseline_module": "plain_gpu_models", "benchmark": workload.benchmark.name}
        job |= {"options": workload.benchmark.options, "precision": workload.precision}
        job |= {"batch_size": workload.batch_size, "sample_count": workload.evaluation.sample_count}
        job["runs"] = [cell | {"seed": seed} for cell in cells for seed in plan.seeds]
    else:
        job = build_baseline_job(plan, settings)
    update_count = max(round(update_fraction * workload.updates), min(MIN_STOCK_UPDATES, workload.updates // 2))
    return job | {"updates": update_count, "points": [update_count // 2, update_count], "full_points": [update_count]}


def extrapolate_stock_seconds(measured_s, runs, update_count, slot_count):
    """Return the time for `runs` to reach `update_count`, if `slot_count` of them always train concurrently."""
    remaining_s = sum((update_count - run["update"]) * run["update_s"] for run in runs)
    return measured_s + remaining_s / min(slot_count, len(runs))


def iter_case_records(name, arguments, gpu_id, settings):
    """Time both sides on the case `name`, and yield each measurement. `gpu_id` is None without a GPU."""
    spec, plugin_paths = build_spec(name, arguments.tiny), [PLUGIN_PATH] if name == "gpt" else []
    plan = plan_spec(json.dumps(spec).encode(), settings, plugin_paths)
    job, update_count = build_stock_job(plan, settings, bool(plugin_paths), arguments.stock_fraction), spec["updates"]
    command = ["-m", "headway", "run", "-", "--json", *(f"--plugin={path}" for path in plugin_paths)]
    with sample_utilization(gpu_id or 0) as samples:
        headway_s, stdout = time_command(command, spec, settings, home=arguments.home)
    result = json.loads(stdout)
    record = {"runs": len(job["runs"]), "updates": update_count, "headway_s": headway_s, "backends": result["backends"]}
    yield record | summarize_utilization(samples) | {"target_busy_percent": TARGET_BUSY_PERCENT}
    if result["updates_trained"] != len(job["runs"]) * update_count:
        raise ValueError(f"Case {name} has failed or diverging runs, so its timings are not comparable.")

    core_count, estimates = count_local_cores(settings), []
    for slot_count in (
        sorted({min(count, core_count) for count in arguments.trials_per_gpu}) if gpu_id else [core_count]
    ):
        gpus = 10_000 // slot_count / 10_000 if gpu_id else 0  # Ray's resolution
        measured_s, stdout = time_command([BENCHMARK_DIRECTORY / "stock.py"], job | {"gpus": gpus}, settings)
        runs = json.loads(stdout.splitlines()[-1])
        estimates.append(round(extrapolate_stock_seconds(measured_s, runs, update_count, slot_count), 1))
        record = {"concurrent_stock_trials": slot_count, "stock_updates": job["updates"], "stock_s": measured_s}
        yield record | {"extrapolated_stock_s": estimates[-1]}
    yield {"over_stock": round(min(estimates) / headway_s, 2), "is_extrapolated": job["updates"] < update_count}


def parse_arguments(argument_list):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(SPECS)} (default: all)")
    parser.add_argument("--tiny", action="store_true", help="train for a few updates, on the CPU if there is no GPU")
    parser.add_argument("--trials-per-gpu", type=int, nargs="+", default=[4, 8], metavar="COUNT")
    parser.add_argument("--stock-fraction", type=float, default=0.005, help="of the updates; 1 extrapolates nothing")
    parser.add_argument("--home", type=os.path.abspath, help="an existing directory that keeps Headway's compiled code")
    arguments = parser.parse_args(argument_list)
    if unknown_names := set(arguments.cases) - SPECS.keys():
        parser.error(f"Unknown case {min(unknown_names)!r}. The cases are: {', '.join(SPECS)}.")
    if not 0 < arguments.stock_fraction <= 1 or min(arguments.trials_per_gpu) < 1:
        parser.error("--stock-fraction must be in (0, 1], and --trials-per-gpu at least 1.")
    return arguments


def main(argument_list=None):
    arguments, failed_names = parse_arguments(argument_list), []
    gpu_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    if gpu_id and read_utilization(gpu_id) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_id  # both sides get one GPU
    elif arguments.tiny:
        gpu_id = None
    else:
        sys.exit("nvidia-smi reports no GPU utilization. Pass --tiny to run the cases on the CPU.")
    for name in arguments.cases or SPECS:
        try:
            for record in iter_case_records(name, arguments, gpu_id, Settings()):
                print(json.dumps({"case": name} | record), flush=True)
        except (Exception, SystemExit):  # `time_command` exits if its command fails
            traceback.print_exc()
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Failed: {' '.join(failed_names)}")


if __name__ == "__main__":
    main()
