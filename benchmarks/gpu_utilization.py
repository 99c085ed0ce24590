"""Samples a GPU's utilization with nvidia-smi: the percentage of the time in which at least one kernel ran."""

import statistics
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

_SAMPLE_INTERVAL_S = 0.25
_TRAINING_PERCENT = 50  # the first sample at this utilization ends the start-up


def read_utilization(gpu_id):
    """Return the utilization of `gpu_id` in percent, or None if nvidia-smi is missing or reports none."""
    command = ["nvidia-smi", f"--id={gpu_id}", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return float(subprocess.run(command, capture_output=True, check=True, timeout=10).stdout)
    return None


@contextmanager
def sample_utilization(gpu_id):
    """Yield a list to which (seconds since entry, percent) pairs are appended until the context exits."""
    samples, stop_event, start_time = [], threading.Event(), time.monotonic()

    def append_samples():
        while not stop_event.wait(_SAMPLE_INTERVAL_S):
            if (percent := read_utilization(gpu_id)) is not None:
                samples.append((time.monotonic() - start_time, percent))

    thread = threading.Thread(target=append_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def summarize_utilization(samples):
    """Return the mean utilization from the end of the start-up to the last kernel, and the times of those two."""
    busy_times = [seconds for seconds, percent in samples if percent]
    if not busy_times:
        return {"busy_percent": None}
    start_s = next((seconds for seconds, percent in samples if percent >= _TRAINING_PERCENT), busy_times[0])
    mean_percent = statistics.mean(percent for seconds, percent in samples if start_s <= seconds <= busy_times[-1])
    return {"busy_percent": round(mean_percent, 1), "busy_from_and_to_s": [round(start_s, 1), round(busy_times[-1], 1)]}
