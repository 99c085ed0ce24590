"""Checks Headway's GPU path against the reference backend, and times it beside its baselines and its targets.

    python benchmarks/gpu.py [PATTERN ...] [--tiny] [--timeout SECONDS]

It needs only torch and NumPy, and uses JAX if installed. A pattern is a case's name, or a glob such as 'check-*'.
The exit status is 1 if a case fails or is skipped. A missed target is marked, and does not affect the status.
"""

import argparse
import fnmatch
import os
import sys
import time
from collections import deque
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # otherwise torch.cuda.is_available() makes forks unable to use CUDA
sys.path.insert(1, str(Path(__file__).absolute().parents[1] / "workers"))
sys.path.insert(1, str(Path(__file__).absolute().parents[1] / "service"))  # gpu_models.py imports `headway`

import torch
import torch._dynamo  # each child's first optimizer would import it

from gpu_baselines import SharedProcesses, measure_jax_ms
from gpu_cases import CASES, OPTIONAL_CASES, shrink_case
from gpu_processes import Child, ChildError, call_in_new_child
from gpu_worker import run_case

DEFAULT_TIMEOUT_S = 465
MIN_CASE_S = 15  # a case is skipped if less time remains
CASE_TIMEOUT_FRACTION = 0.35  # of the whole timeout, so that a case that hangs leaves time for the others


@dataclass(frozen=True)
class Settings:
    """How cases are checked and timed."""

    device: str
    process_counts: tuple[int, ...]  # of the baseline
    concurrent_check_count: int
    checked_update_count: int = 12  # enough to capture and replay a CUDA graph, before and after a resumption
    warmup_report_count: int = 5  # of Headway's progress reports, and of the baseline's updates
    window_s: float = 1.0  # for each process count; Headway is timed for twice as long
    jax_scan_length: int = 100


def format_measurement(value, unit, target, is_upper_bound=False):
    if target is None:
        return f"{value:.3g}{unit}"
    is_met = value <= target if is_upper_bound else value >= target
    return f"{value:.3g}{unit} (target {target:g}{unit}: {'met' if is_met else 'MISSED'})"


class Runner:
    """Runs cases in child processes until a deadline, and prints each result."""

    def __init__(self, settings, timeout_s):
        self._settings, self._processes, self._timeout_s = settings, SharedProcesses(settings), timeout_s
        self._start_time = time.monotonic()
        self.failed_names, self.skipped_names = [], []

    def run_cases(self, cases):
        try:
            for is_timed, group in groupby(cases.items(), lambda item: item[1].is_timed):
                self._run_group(deque(group), 1 if is_timed else self._settings.concurrent_check_count)
        finally:
            self._processes.close()

    def _run_group(self, pending, concurrent_count):
        running = deque()
        try:
            while pending or running:
                if pending and len(running) < concurrent_count:
                    name, case = pending.popleft()
                    if deadline := self._compute_deadline(name):
                        running.append((name, case, deadline, Child()))
                        running[-1][-1].start_call(run_case, case, self._settings)
                else:
                    self._finish_case(*running.popleft())
        finally:
            for *_, child in running:
                child.kill()

    def _compute_deadline(self, name):
        """Return the deadline of a case that starts now, or None after recording that the case is skipped."""
        remaining_s = self._start_time + self._timeout_s - time.monotonic()
        if remaining_s < MIN_CASE_S:
            self.skipped_names.append(name)
            return None
        return time.monotonic() + min(remaining_s, CASE_TIMEOUT_FRACTION * self._timeout_s)

    def _print_line(self, name, text):
        print(f"[{time.monotonic() - self._start_time:3.0f} s] {name}: {text}", flush=True)

    def _finish_case(self, name, case, deadline, child):
        try:
            try:
                record = child.wait_for_result(deadline)
            finally:
                child.kill()
            has_passed = record["error"] < case.tolerance
            verdict = f"{'passed' if has_passed else 'FAILED'}, tolerance {case.tolerance:g}"
            self._print_line(name, f"relative error {record['error']:.1e} ({verdict})")
            for message in record["messages"]:
                self._print_line(name, f"  {message}")
            if not has_passed:
                self.failed_names.append(name)
            if case.is_timed:
                self._compare_with_baselines(name, case, record)
        except ChildError as error:
            self.failed_names.append(name)
            self._print_line(name, f"FAILED: {error}")

    def _compare_with_baselines(self, name, case, record):
        deadline = min(self._start_time + self._timeout_s, time.monotonic() + CASE_TIMEOUT_FRACTION * self._timeout_s)
        update_ms = 1000 * case.run_count / record["throughput"]
        text = format_measurement(update_ms, " ms", case.target_ms, is_upper_bound=True)
        self._print_line(name, f"{text} per update of {case.run_count} runs; first slice {record['start_s']:.0f} s")
        throughputs = self._processes.measure_throughputs(case, deadline)
        text = format_measurement(record["throughput"] / max(throughputs.values()), "x", case.target_over_processes)
        details = ", ".join(f"{count}: {throughput:.0f}" for count, throughput in throughputs.items())
        self._print_line(name, f"{text} shared processes, whose updates per second by count are {details}")
        if case.target_over_jax and (jax_ms := measure_jax_ms(case, self._settings, deadline)):
            text = format_measurement(jax_ms / update_ms, "x", case.target_over_jax)
            self._print_line(name, f"{text} JAX, which takes {jax_ms:.3g} ms")
        elif case.target_over_jax:
            self._print_line(name, f"JAX is unmeasured, since it is not installed for {self._settings.device}")


def select_cases(patterns):
    """Return the cases that match `patterns`, in the order of the patterns, or the default cases if there is none."""
    cases, selected_cases = CASES | OPTIONAL_CASES, {}
    for pattern in patterns:
        if not (names := fnmatch.filter(cases, pattern)):
            raise ValueError(f"No case matches {pattern!r}. The cases are: {', '.join(cases)}.")
        selected_cases |= {name: cases[name] for name in names}
    return selected_cases or CASES


def build_settings(device, is_tiny):
    core_count = len(os.sched_getaffinity(0))
    check_count = max(1, core_count // 2)
    if is_tiny:
        return Settings(device, (1, 2), check_count, 2, warmup_report_count=1, window_s=0, jax_scan_length=2)
    return Settings(device, tuple(count for count in (1, 2, 4, 8, 16) if count <= core_count), check_count)


def describe_device(device):
    return torch.cuda.get_device_name() if device == "cuda" else "cpu"


def main(argument_list=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help=", ".join(CASES | OPTIONAL_CASES))
    parser.add_argument("--tiny", action="store_true", help="use sizes that a CPU can train; timings are meaningless")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_S, help="seconds for all cases together")
    arguments, device = parser.parse_args(argument_list), "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not arguments.tiny:
        parser.error("torch finds no GPU. Pass --tiny to run the cases on the CPU.")
    try:
        cases = select_cases(arguments.patterns)
    except ValueError as error:
        parser.error(str(error))
    runner = Runner(build_settings(device, arguments.tiny), arguments.timeout)
    print(f"{call_in_new_child(time.monotonic() + 60, describe_device, device)}, torch {torch.__version__}", flush=True)
    runner.run_cases({name: shrink_case(case) if arguments.tiny else case for name, case in cases.items()})
    failed_names, skipped_names = list(dict.fromkeys(runner.failed_names)), runner.skipped_names
    print(f"{len(cases) - len(failed_names) - len(skipped_names)} of {len(cases)} cases passed.")
    for label, names in (("Failed", failed_names), ("Skipped at the timeout; run them by name", skipped_names)):
        if names:
            print(f"{label}: {' '.join(names)}")
    return int(bool(failed_names or skipped_names))


if __name__ == "__main__":
    sys.exit(main())
