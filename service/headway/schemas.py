"""REST response models for sweeps, runs and the cluster."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from headway_spaces.states import RunState, SweepState


class Status(BaseModel):
    """The state and progress of a sweep."""

    id: str = Field(description="The sweep ID.")
    name: str = Field(description="The sweep's display name.")
    owner: str = Field(description="The user who can modify the sweep without `force`.")
    priority: int = Field(description="Scheduling priority, from the spec.")
    state: SweepState = Field(description="The sweep's lifecycle state.")
    progress: float = Field(description="Completed fraction of the estimated training cost, from 0 to 1.")
    seconds_left: float | None = Field(description="Estimate from the last minute's throughput; null if unavailable.")
    seconds_trained: float = Field(description="Time with at least one stack in training, since the last resume.")
    waiting_for: str | None = Field(description="Why a queued or running sweep is not training; otherwise null.")
    runs: int = Field(description="Total number of runs.")
    run_states: dict[RunState, int] = Field(description="Number of runs in each state.")
    updates_trained: int = Field(description="Number of updates trained for this sweep, summed over its runs.")
    created_at: datetime = Field(description="Submission time.")
    started_at: datetime | None = Field(description="Time at which training started; null before that.")
    ended_at: datetime | None = Field(description="Time at which the sweep ended; null while queued or running.")
    warnings: list[str] = Field(description="Probable problems with the spec or its training.")
    notes: list[str] = Field(description="Informational messages.")
    error: str | None = Field(description="Cause of the failure, if the sweep failed.")
    mlflow_pending: int = Field(description="Number of runs, including the parent run, not yet fully sent to MLflow.")
    mlflow_error: str | None = Field(description="Cause of the last failed MLflow request, which will be retried.")
    mlflow_run_id: str | None = Field(description="ID of the parent run in MLflow; null until it is created.")
    mlflow_url: str | None = Field(description="URL of the parent run in the MLflow UI, if available.")


class StatusPage(BaseModel):
    """One page of the sweep list."""

    items: list[Status] = Field(description="The sweeps on this page, newest first.")
    total: int = Field(description="Number of sweeps that match the filters, across all pages.")
    limit: int = Field(description="The requested page size.")
    offset: int = Field(description="Number of matching sweeps before this page.")


class StackView(BaseModel):
    """A stack that is assigned to a worker."""

    sweep: str = Field(description="ID of the stack's sweep.")
    runs: int = Field(description="Number of runs in the stack.")
    cpus: float = Field(description="Number of reserved CPUs.")
    gpus: float = Field(description="Number of reserved GPUs, which may be fractional.")
    gpu_ids: list[str] = Field(description="IDs of the GPUs that Ray assigned.")
    device: str | None = Field(description="The training device, cpu or cuda; null until training starts.")


class NodeView(BaseModel):
    """A node of the Ray cluster."""

    id: str = Field(description="The Ray node ID.")
    host: str = Field(description="The node's host name.")
    cpus: float = Field(description="Total number of CPUs for training.")
    gpus: float = Field(description="Total number of GPUs for training.")
    stacks: list[StackView] = Field(description="The stacks in training on this node.")


class Demand(BaseModel):
    """The demand of queued and running sweeps for workers with one resource requirement."""

    cpus: float = Field(description="Number of CPUs per stack.")
    gpus: float = Field(description="Number of GPUs per stack.")
    stacks: int = Field(description="Number of stacks that could train concurrently, including those in training.")


class EngineView(BaseModel):
    """The cluster state that the engine publishes with each heartbeat."""

    host: str | None = Field(default=None, description="The engine's host name; null if no engine is running.")
    nodes: list[NodeView] = Field(default=[], description="The nodes of the cluster.")
    demand: list[Demand] = Field(default=[], description="The demand for workers, by resource requirement.")
    store_error: str | None = Field(default=None, description="The checkpoint store error that blocks training.")


class Totals(BaseModel):
    """Counters since the database was created. A started slice that is neither in flight nor stored was lost."""

    engines_started: int = Field(description="Number of engine starts.")
    slices_started: int = Field(description="Number of slices submitted to Ray.")
    slices_stored: int = Field(description="Number of slices whose results were stored.")
    worker_deaths: int = Field(description="Number of slices whose worker process died.")
    updates_trained: int = Field(description="Number of updates trained and stored, summed over all runs.")


class Cluster(EngineView):
    """The state of the engine, the nodes and the queue."""

    engine_running: bool = Field(description="Whether an engine has sent a heartbeat in the last 20 seconds.")
    engine_seen_at: datetime | None = Field(description="Time of the engine's last heartbeat, if any.")
    sweeps: dict[SweepState, int] = Field(description="Number of sweeps in each state.")
    runs_waiting: int = Field(description="Number of unfinished runs in queued and running sweeps.")
    mlflow_pending: int = Field(description="Number of runs, including parent runs, not yet fully sent to MLflow.")
    totals: Totals = Field(description="Cumulative counters.")


class CurvePoint(BaseModel):
    """One evaluation of a run."""

    update: int = Field(description="Number of updates completed before the evaluation.")
    metrics: dict[str, float | None] = Field(description="Values by name; null if undefined, empty on divergence.")
    seconds: float | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Training time so far; omitted if unknown."
    )


class RunView(BaseModel):
    """A run, with its hyperparameters and its learning curve."""

    id: int = Field(description="The run ID.")
    sweep: str = Field(description="ID of the run's sweep.")
    seed: int = Field(description="The random seed.")
    state: RunState = Field(description="The run's lifecycle state.")
    updates: int = Field(description="Number of completed updates.")
    cached: bool = Field(description="Whether the run reuses an existing training.")
    fresh: bool = Field(description="Whether this seed was added after the cell was selected as a winner.")
    cell: dict[str, Any] = Field(description="All field values of the run's cell.")
    metrics: dict[str, float | None] = Field(description="The reported metric values, by name; null if undefined.")
    error: str | None = Field(description="Cause of the failure, if the run failed.")
    mlflow_run_id: str | None = Field(description="ID of the run in MLflow; null until it is created.")
    curve: list[CurvePoint] = Field(description="The evaluations, in update order.")
