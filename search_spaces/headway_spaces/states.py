"""Lifecycle states of sweeps, runs and cells."""

from enum import StrEnum


class SweepState(StrEnum):
    """The lifecycle state of a sweep."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class RunState(StrEnum):
    """The lifecycle state of a run or a cell."""

    PENDING = "pending"
    RUNNING = "running"
    FINISHED = "finished"
    DIVERGED = "diverged"
    STOPPED = "stopped"
    FAILED = "failed"
    CANCELLED = "cancelled"


OPEN_SWEEP_STATES = (SweepState.QUEUED, SweepState.RUNNING)
OPEN_RUN_STATES = (RunState.PENDING, RunState.RUNNING)
