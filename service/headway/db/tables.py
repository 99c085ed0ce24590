"""The database schema. A sweep has cells and runs; each run references a training, which identical runs share."""

from datetime import UTC, datetime
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy import BigInteger, Dialect, ForeignKey, Index, MetaData, TypeDecorator, UniqueConstraint
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from headway_spaces.states import RunState, SweepState


class UtcDateTime(TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as naive UTC because SQLite discards time zones."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def _build_enum_type(enum_class: type) -> sa.Enum:
    """Return a column type that stores the members' values instead of their names."""
    return sa.Enum(enum_class, native_enum=False, length=16, values_callable=lambda members: [m.value for m in members])


class Base(DeclarativeBase):
    """The base of all tables, with constraint naming conventions and default column types."""

    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: sa.Text,
        float: sa.Double,
        datetime: UtcDateTime,
        dict[str, Any]: sa.JSON,
        list[Any]: sa.JSON,
        SweepState: _build_enum_type(SweepState),
        RunState: _build_enum_type(RunState),
    }


class Instance(Base):
    """A single row with the database's id, the engine's published state and lifetime counters."""

    __tablename__ = "instance"

    id: Mapped[str] = mapped_column(primary_key=True)
    engine_seen_at: Mapped[datetime | None]
    engine_view: Mapped[dict[str, Any] | None]
    engines_started: Mapped[int] = mapped_column(server_default="0")  # fencing token: only the latest engine may write
    slices_started: Mapped[int] = mapped_column(BigInteger, server_default="0")
    slices_stored: Mapped[int] = mapped_column(BigInteger, server_default="0")
    worker_deaths: Mapped[int] = mapped_column(BigInteger, server_default="0")
    updates_trained: Mapped[int] = mapped_column(BigInteger, server_default="0")


class MirrorState:
    """Columns that track the MLflow synchronization of a sweep or a run."""

    # The mirror subtracts the changes that it has sent.
    unsent_change_count: Mapped[int] = mapped_column("unsent", default=1, index=True)
    sending: Mapped[bool] = mapped_column(default=False)  # a send started, and its outcome is unknown
    mlflow_run_id: Mapped[str | None]
    mlflow_state: Mapped[str | None]
    mlflow_deleted: Mapped[bool] = mapped_column(default=False)  # deleted by an MLflow user, so never sent again


class Sweep(MirrorState, Base):
    """A submitted spec, with its state and the environment that it was planned in."""

    __tablename__ = "sweeps"
    __table_args__ = (UniqueConstraint("idempotency_key", "owner"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    owner: Mapped[str]
    submitted_by: Mapped[str | None]  # the caller's user name, if any; the spec may set a different owner
    priority: Mapped[int]
    state: Mapped[SweepState] = mapped_column(index=True)
    spec: Mapped[dict[str, Any]]  # normalized, with the planner's defaults resolved
    dataset_kinds: Mapped[dict[str, Any]]  # `DatasetInfo.kind` by benchmark name
    plugins: Mapped[dict[str, Any]]  # `PluginManifest` document by benchmark name
    data_dir: Mapped[str]  # at submission; overrides the setting of any embedded engine
    numerics_version: Mapped[int] = mapped_column(server_default="0")  # 0 for a plug-in sweep of format 0001
    library_versions: Mapped[str | None]  # at submission; null in format 0001
    uses_gpu: Mapped[bool] = mapped_column(server_default=sa.false())  # a prediction until the first slice starts
    backends: Mapped[dict[str, Any]] = mapped_column(server_default="{}")  # `BackendChoice` by benchmark name
    plan_warnings: Mapped[list[Any]] = mapped_column("warnings")  # replaced on extension
    training_warnings: Mapped[list[Any]] = mapped_column(server_default="[]")
    notes: Mapped[list[Any]]
    error: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    spec_digest: Mapped[str]  # a digest of the spec before any extension
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now, index=True)
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    seconds_trained: Mapped[float] = mapped_column(default=0.0)  # compared with the spec's `time_limit`
    revision: Mapped[int] = mapped_column(default=0)  # incremented whenever runs may have become schedulable
    # Transient engine state, cleared on restart. The `work_*` columns are in estimated core seconds.
    waiting_for: Mapped[str | None]
    work_in_flight: Mapped[float] = mapped_column(default=0.0)
    work_per_second: Mapped[float | None]
    mlflow_store: Mapped[str]  # only this store's mirror sends the sweep
    mlflow_experiment_id: Mapped[str | None]
    mlflow_error: Mapped[str | None]

    @property
    def warnings(self) -> list[str]:
        return [*self.training_warnings, *self.plan_warnings]

    def add_training_warning(self, warning: str) -> None:
        if warning not in self.training_warnings:
            self.training_warnings = [*self.training_warnings, warning]


class Archive(Base):
    """The source snapshot of one plug-in of a sweep, as a ZIP archive."""

    __tablename__ = "archives"

    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True)
    benchmark: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[bytes]


class Deletion(Base):
    """A deleted sweep whose MLflow runs are pending deletion."""

    __tablename__ = "deletions"

    sweep_id: Mapped[str] = mapped_column(primary_key=True)
    mlflow_store: Mapped[str]
    mlflow_experiment_id: Mapped[str]


class Cell(Base):
    """One combination of a sweep's field values. A cell has one run per seed."""

    __tablename__ = "cells"

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id", ondelete="CASCADE"), index=True)
    position: Mapped[int]  # index in the result
    values: Mapped[dict[str, Any]]
    widened: Mapped[bool]  # added by `widen`, outside the spec's learning rates
    before_finish: Mapped[int | None]  # the update of the `*_before_finish` metrics
    diagnostic_point: Mapped[int | None]  # equals `before_finish` if `select` must ignore that point


class Workload(Base):
    """A serialized `configs.Workload`, deduplicated by `key`."""

    __tablename__ = "workloads"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    document: Mapped[dict[str, Any]]


class Training(Base):
    """The cached progress of one seeded run. Failures are recorded on runs only, so they are never reused."""

    __tablename__ = "trainings"
    __table_args__ = ({"sqlite_autoincrement": True},)  # an in-flight slice may still hold a deleted row's id

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    workload_id: Mapped[int] = mapped_column(ForeignKey("workloads.id"), index=True)
    hyperparameters: Mapped[dict[str, Any]]
    updates: Mapped[int] = mapped_column(default=0)
    seconds: Mapped[float | None]  # training time so far; null at update 0, and if it started before format 0004
    diverged: Mapped[bool] = mapped_column(default=False)
    finished: Mapped[bool] = mapped_column(server_default=sa.false())  # a trial's loop returned at `updates`
    checkpoint: Mapped[str | None] = mapped_column(index=True)
    checkpoint_row: Mapped[int | None]
    checkpoint_checksum: Mapped[int | None] = mapped_column(BigInteger)  # of `checkpoint_row`; null in format 0001
    initial_metrics: Mapped[dict[str, Any] | None]  # at update 0, on the evaluation sample; null in format 0001


class Segment(Base):
    """The immutable points that one slice appended to a training's curve, each as the fields of a `Point`."""

    __tablename__ = "segments"

    training_id: Mapped[int] = mapped_column(ForeignKey("trainings.id", ondelete="CASCADE"), primary_key=True)
    last_update: Mapped[int] = mapped_column(primary_key=True)
    points: Mapped[list[Any]]


class Run(MirrorState, Base):
    """One seed of one cell."""

    __tablename__ = "runs"
    __table_args__ = (Index(None, "sweep_id", "state"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id", ondelete="CASCADE"))
    cell_id: Mapped[int] = mapped_column(ForeignKey("cells.id", ondelete="CASCADE"), index=True)
    training_id: Mapped[int] = mapped_column(ForeignKey("trainings.id"), index=True)
    seed: Mapped[int] = mapped_column(BigInteger)
    state: Mapped[RunState] = mapped_column(default=RunState.PENDING)
    length: Mapped[int]  # total number of updates
    target: Mapped[int] = mapped_column(default=0)  # the last update of the current round
    updates: Mapped[int] = mapped_column(default=0)  # progress copied from the training
    updates_trained: Mapped[int] = mapped_column(BigInteger, default=0)  # computed for this run, not reused
    update_cost: Mapped[float]  # in estimated core seconds
    # Ascending [end update, group id] pairs. Runs with an equal pair are identical up to that update.
    prefixes: Mapped[list[Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    metrics: Mapped[dict[str, Any]] = mapped_column(default=dict)
    fresh: Mapped[bool]  # added to a winner after selection, and excluded from selection
    paused: Mapped[bool] = mapped_column(default=False)  # by a race, which may resume the run
    best: Mapped[bool] = mapped_column(default=False)
    crashes: Mapped[int] = mapped_column(default=0)  # worker crashes since the last progress
    error: Mapped[str | None]
    mlflow_updates: Mapped[int] = mapped_column(default=0)  # points up to this update have been sent
    mlflow_best: Mapped[bool] = mapped_column(default=False)

    @hybrid_property
    def cached(self) -> bool:
        """Whether all of this run's updates were reused from an identical run."""
        return (self.updates > 0) & (self.updates_trained == 0)
