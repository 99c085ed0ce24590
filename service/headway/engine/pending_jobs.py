"""Lists the trainings that a sweep's current round needs, and merges those that are within a shared prefix."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from headway.db.tables import Run, Training
from headway.sweeps.rounds import RUN_BELOW_TARGET
from headway_spaces.states import OPEN_RUN_STATES

_IS_PENDING = RUN_BELOW_TARGET & (Training.updates < Run.target)
# A run at its target still follows the runs with its prefix, or it would have to repeat their updates in a later round.
_MAY_FOLLOW = Run.state.in_(OPEN_RUN_STATES) & Run.prefixes.is_not(None)
_RUNS = (
    select(Run.id, Run.prefixes, case((_IS_PENDING, Run.target), else_=0), Training.id)
    .add_columns(Training.workload_id, Training.updates, Run.length, Run.crashes)
    .join_from(Training, Run)
    .where(_IS_PENDING | _MAY_FOLLOW, ~Training.diverged, ~Training.finished)
    .order_by(Run.seed, Run.id)
)


@dataclass(slots=True)
class PendingTraining:
    """A training, and the sweep's open runs that reference it."""

    id: int
    workload_id: int
    update: int
    length: int
    crash_count: int
    target_update: int = 0  # 0 if none of the runs is below its target
    run_ids: list[int] = field(default_factory=list)

    @property
    def stack_key(self) -> tuple[float, int, int, int, int]:
        """A key that is equal for trainings that can share a slice, and lowest for those to train next."""
        return self.update / self.length, self.crash_count, self.workload_id, self.update, self.target_update


class PendingJob(NamedTuple):
    """Trainings that are identical up to `target_update`. Only the first is computed."""

    trainings: list[PendingTraining]
    target_update: int

    @property
    def leader(self) -> PendingTraining:
        return self.trainings[0]


def list_pending_jobs(session: Session, sweep_id: str) -> list[PendingJob]:
    """Return the sweep's pending jobs, ordered by seed."""
    trainings: dict[int, PendingTraining] = {}
    groups: dict[tuple[int, int, int], list[PendingTraining]] = defaultdict(list)
    rows = session.connection().execute(_RUNS.where(Run.sweep_id == sweep_id))
    for run_id, prefixes, target_update, training_id, *columns in rows:
        if not (training := trainings.get(training_id)):
            training = trainings[training_id] = PendingTraining(training_id, *columns)
            open_prefixes = (prefix for prefix in prefixes or () if prefix[0] > training.update)
            end_update, group_id = next(open_prefixes, (training.length, training_id))
            groups[end_update, group_id, training.update].append(training)
        training.target_update = training.target_update or target_update
        training.run_ids.append(run_id)
    jobs = []
    for (end_update, _, _), group in groups.items():
        if targets := [training.target_update for training in group if training.target_update]:
            group.sort(key=lambda training: (not training.target_update, -training.length))
            jobs.append(PendingJob(group, min(end_update, *targets) if len(group) > 1 else targets[0]))
    return jobs
