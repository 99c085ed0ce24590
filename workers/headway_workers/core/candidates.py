"""Selects the fastest of several implementations that give the expected result on this worker's device."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from headway_workers.redaction import redact_secrets

log = logging.getLogger(__name__)

_MAX_REPETITIONS, _TIMING_BUDGET_S = 5, 0.2
_MAX_REASON_LENGTH = 300

TimedFunction = Callable[[], object]


class CandidateError(Exception):
    """A candidate cannot be used. The message states the reason as a clause."""


@dataclass
class Selection:
    """The outcome of `select_fastest`, by candidate name."""

    name: str | None = None  # None if every candidate was rejected
    seconds: dict[str, float] = field(default_factory=dict)  # of the candidates that passed verification
    rejections: dict[str, str] = field(default_factory=dict)  # the reason for each candidate but `name`

    def reject_candidate(self, subject: str, name: str, cause: Exception | str) -> None:
        """Record and log why `subject` does not use the candidate `name`. An exception is logged as a warning."""
        reason = str(cause) if isinstance(cause, str | CandidateError) else f"{type(cause).__name__}: {cause}"
        self.rejections[name] = " ".join(redact_secrets(reason).split())[:_MAX_REASON_LENGTH]
        level = logging.INFO if isinstance(cause, str) else logging.WARNING
        log.log(level, "%s does not use %s: %s", subject, name, self.rejections[name])


def measure_seconds(function: TimedFunction, device: torch.device) -> float:
    """Return the shortest wall time of a few calls of `function`, including the work that it queues on `device`."""
    synchronize, durations = torch.get_device_module(device).synchronize, list[float]()
    while len(durations) < _MAX_REPETITIONS and sum(durations) < _TIMING_BUDGET_S:
        synchronize(device)
        start_time = time.perf_counter()
        function()
        synchronize(device)
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def select_fastest(
    subject: str, candidates: Mapping[str, Callable[[], TimedFunction]], device: torch.device
) -> Selection:
    """Verify and time each candidate in turn, and log why each one but the fastest is rejected.

    A candidate is a function that builds an implementation, warms it up and verifies it, and raises if any of that
    fails. It returns the function to time, which must do the same amount of work for all candidates. Only one candidate
    is alive at a time. The caller restores any state that they modify. `subject` starts each log message.
    """
    selection = Selection()
    for name, prepare_candidate in candidates.items():
        try:
            selection.seconds[name] = measure_seconds(prepare_candidate(), device)
        except Exception as error:
            selection.reject_candidate(subject, name, error)
    selection.name = min(selection.seconds, key=selection.seconds.__getitem__, default=None)
    best_seconds = min(selection.seconds.values(), default=math.inf)
    for name, seconds in selection.seconds.items():
        if name != selection.name:
            cause = f"it takes {1e3 * seconds:.3g} ms, and {selection.name} takes {1e3 * best_seconds:.3g} ms"
            selection.reject_candidate(subject, name, cause)
    return selection
