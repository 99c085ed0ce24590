"""The messages between the engine and a worker: requests and signals, progress reports and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from headway_workers.configs import Evaluation, RunHyperparameters, Workload
from headway_workers.plugins.snapshot import Snapshot


@dataclass(frozen=True)
class Checkpoint:
    """One row of a saved stack."""

    name: str
    row: int
    checksum: int | None = None  # None in format 0001


class LostCheckpointError(Exception):
    """The `checkpoints` cannot be loaded, so their trainings must restart from update 0."""

    def __init__(self, checkpoints: Sequence[Checkpoint]) -> None:
        super().__init__(f"The checkpoint {checkpoints[0].name} is missing or corrupt.")
        self.checkpoints = set(checkpoints)


@dataclass(frozen=True)
class Job:
    """One training within a slice."""

    training_id: int
    hyperparameters: RunHyperparameters
    checkpoint: Checkpoint | None = None  # None at update 0
    seconds: float = 0.0  # training time so far
    # The evaluation points of the trainings that equal this one up to the slice's target, by training id.
    followers: Mapping[int, Evaluation] = field(default_factory=dict)


@dataclass(frozen=True)
class Slice:
    """Jobs that are all at the same update, to be trained toward a target update for a limited duration."""

    id: str
    workload: Workload
    jobs: tuple[Job, ...]
    start_update: int
    target_update: int
    duration_s: float
    snapshot: Snapshot | None = None  # the benchmark's source, if it is a plug-in
    component_snapshots: Mapping[str, Snapshot] = field(default_factory=dict)  # optimizer and schedule plug-ins by name


@dataclass(frozen=True)
class SliceRequest:
    """A slice, with the engine's settings that a worker needs to train it."""

    slice: Slice
    store_uri: str  # may contain a password
    data_dir: str | None  # None on a cluster, where each node has its own
    hang_timeout_s: float
    source_digest: str


@dataclass(frozen=True)
class Placement:
    """The node and GPUs on which Ray scheduled a slice."""

    node_id: str
    gpu_ids: tuple[str, ...] = ()
    device: str | None = None  # set once the worker has initialized torch


class Signal(Enum):
    """A request from the engine to end a slice early."""

    STOP = "stop"  # save a checkpoint after the current update, and return
    ABANDON = "abandon"  # like STOP, but the worker exits if that times out


@dataclass(frozen=True)
class Point:
    """One evaluation of one run. The point at which divergence is detected has no values."""

    update: int
    timestamp: int  # milliseconds since the epoch
    values: dict[str, float | None]  # None where a metric is undefined
    seconds: float | None = field(default=None, compare=False)  # training time so far; None before format 0004


@dataclass
class JobResult:
    """The state of one job at the end of a slice. A job that the slice never started has no result."""

    training_id: int
    update: int
    points: list[Point] = field(default_factory=list)
    initial_metrics: dict[str, float | None] | None = None  # set by the slice that starts at update 0
    checkpoint: Checkpoint | None = None
    seconds: float = 0.0  # training time so far, including that of earlier slices
    diverged: bool = False
    is_finished: bool = False  # a trial's loop has returned, so `update` is its length
    is_follower: bool = False  # the updates were computed for another training with the same prefix
    is_checkpoint_lost: bool = False  # the checkpoint is missing or corrupt, so the training must restart
    error: str | None = None
    fallback_reason: str | None = None  # why the worker used the reference backend instead of the stacked one
    backend: tuple[str, str] | None = None  # name and reason, if a GPU worker has selected the backend


@dataclass(frozen=True)
class Progress:
    """A worker's periodic report on a running slice."""

    update_count: int  # completed in this slice, summed over its jobs
    unstarted_job_count: int  # jobs that could be moved to another worker
