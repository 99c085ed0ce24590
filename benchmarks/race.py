"""Times a race against the full grid, and against stock Ray Tune with and without ASHA.

    python benchmarks/race.py [NAME ...] [--seeds 4 5] [--stock]

Prints one line of JSON per grid and seed. Each race is timed from an empty home. `--stock` also times the stock full
grid, and ASHA with increasing grace periods until every table entry is within 5% of that grid's. The race's rule was
tuned on seed 4. race_accuracy.py measures its accuracy without timing it.
"""

import argparse
import json
import tempfile
from collections import defaultdict

from compare import BENCHMARK_DIRECTORY, build_baseline_job, time_command
from headway.planning import plan_spec
from headway.settings import Settings
from race_grids import FIXED_GRIDS

MAX_RELATIVE_GAP = 0.05
ASHA_SETTINGS = [(0.1, 4), (0.2, 4), (0.35, 4), (0.5, 2)]  # (grace period as a fraction of the run, reduction factor)
GRIDS = FIXED_GRIDS | {
    "addition": {
        "benchmark": {"name": "addition", "length": 20, "hidden": 32},
        "optimizer": ["sgd", "nag"],
        "mu_max": [0.9, 0.98],
        "epsilon": [3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5],
        "updates": 4000,
        "momentum_schedule": {"name": "two-stage", "switch": 100},
    },
}


def build_headway_table(result):
    return {(entry["configuration"]["optimizer"], entry["mu_max"]): entry["mean"] for entry in result["table"]}


def build_stock_table(runs, update_count, metric):
    table = defaultdict(lambda: float("inf"))
    for run in runs:
        if run["update"] == update_count and run["values"][metric] < table[run["optimizer"], run["mu_max"]]:
            table[run["optimizer"], run["mu_max"]] = run["values"][metric]
    return table


def compute_max_gap(table, grid_table):
    """Return the largest relative gap between an entry of `table` and the same entry of `grid_table`."""
    gaps = [(table[key] - value) / value if table[key] != value else 0 for key, value in grid_table.items()]
    return round(max(gaps), 3)


def measure_race(spec, settings):
    """Time the race. The grid then runs in the same home, so it trains only the remaining updates."""
    with tempfile.TemporaryDirectory(prefix="hb-", dir="/tmp") as home:
        (seconds, race_stdout), (_, grid_stdout) = (
            time_command(["-m", "headway", "run", "-", "--json"], spec | {"search": search}, settings, home=home)
            for search in ("race", "grid")
        )
    race_result, grid_result = json.loads(race_stdout), json.loads(grid_stdout)
    race_update_count = race_result["updates_trained"]
    update_fraction = race_update_count / (race_update_count + grid_result["updates_trained"])
    max_gap = compute_max_gap(build_headway_table(race_result), build_headway_table(grid_result))
    return {"race_s": seconds, "share_of_updates": round(update_fraction, 3), "worst_entry": max_gap}


def measure_stock_baseline(spec, settings, max_attempts):
    """Time the full grid on stock Ray Tune, then up to `max_attempts` ASHA settings."""
    plan = plan_spec(json.dumps(spec).encode(), settings)
    metric = {"objective": "train_objective"}.get(plan.spec.metric, plan.spec.metric)
    job = build_baseline_job(plan, settings) | {"metric": metric, "may_diverge": True}
    update_count = plan.cells[0].workload.updates
    seconds, stdout = time_command([BENCHMARK_DIRECTORY / "stock.py"], job, settings)
    grid_table, attempts = build_stock_table(json.loads(stdout.splitlines()[-1]), update_count, metric), []
    for grace_fraction, reduction_factor in ASHA_SETTINGS[:max_attempts]:
        asha = {
            "max_t": update_count,
            "grace_period": int(grace_fraction * update_count),
            "reduction_factor": reduction_factor,
        }
        asha_s, stdout = time_command([BENCHMARK_DIRECTORY / "stock.py"], job | {"asha": asha}, settings)
        runs = json.loads(stdout.splitlines()[-1])
        update_fraction = round(sum(run["update"] for run in runs) / (update_count * len(runs)), 3)
        max_gap = compute_max_gap(build_stock_table(runs, update_count, metric), grid_table)
        attempt = {"grace": grace_fraction, "factor": reduction_factor, "s": asha_s}
        attempts.append(attempt | {"share_of_updates": update_fraction, "worst_entry": max_gap})
        if max_gap <= MAX_RELATIVE_GAP:
            break
    return {"stock_s": seconds, "asha": attempts}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(GRIDS)}; default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[5])
    parser.add_argument("--stock", action="store_true", help="time stock Ray Tune too, except on addition")
    parser.add_argument("--tries", type=int, default=len(ASHA_SETTINGS), help="maximum number of ASHA settings to time")
    arguments, settings = parser.parse_args(), Settings()
    for seed in arguments.seeds:
        for name in arguments.names or GRIDS:
            spec = GRIDS[name] | {"seeds": [seed]}
            record = {"grid": name, "seed": seed} | measure_race(spec, settings)
            if arguments.stock and name != "addition":
                record |= measure_stock_baseline(spec, settings, arguments.tries)
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
