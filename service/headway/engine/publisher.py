"""Writes the engine's status to the database, where the API reads it, and enforces the sweeps' time limits."""

import math
import socket
from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from headway.db.tables import Instance, Sweep, get_utc_now
from headway.engine.capacity import Capacity, ResourceShape
from headway.engine.demand import estimate_demand
from headway.engine.fencing import FencedDatabase
from headway.engine.state import EngineState, OpenSweep
from headway.schemas import Demand, EngineView, NodeView, StackView
from headway.sweeps.cluster import HEARTBEAT_INTERVAL_S
from headway.sweeps.lifecycle import time_out_sweep
from headway_spaces.states import OPEN_SWEEP_STATES

_PUBLISH_INTERVAL_S = 0.5
_DEMAND_INTERVAL_S = 3.0


class Publisher:
    """Publishes the engine's status if it changed, a sweep is training, or a heartbeat is due."""

    def __init__(self, database: FencedDatabase, state: EngineState) -> None:
        self._database, self._state = database, state
        self.demand: dict[ResourceShape, int] = {}
        self._sweep_statuses: dict[str, dict[str, Any]] = {}
        self._engine_view: EngineView | None = None
        self._checked_at = self._written_at = self._demand_estimated_at = -math.inf

    def publish_status(self, capacity: Capacity, store_error: str | None, now: float) -> None:
        sweeps, elapsed_s = self._state.open_sweeps, now - self._checked_at
        if elapsed_s < _PUBLISH_INTERVAL_S:
            return
        self._checked_at = now
        if now - self._demand_estimated_at > _DEMAND_INTERVAL_S:
            with self._database.read() as session:
                self.demand, self._demand_estimated_at = estimate_demand(session, sweeps, capacity), now
        statuses = {sweep.id: self._build_sweep_status(sweep, store_error) for sweep in sweeps.values()}
        changed_ids = [sweep_id for sweep_id in sweeps if statuses[sweep_id] != self._sweep_statuses.get(sweep_id)]
        active_ids = {slice_.sweep.id for slice_ in self._state.slices.values() if slice_.placement}
        view = self._build_engine_view(capacity, store_error)
        if changed_ids or active_ids or view != self._engine_view or now - self._written_at > HEARTBEAT_INTERVAL_S:
            with self._database.write() as session:
                for sweep_id in changed_ids:
                    statement = update(Sweep).where(Sweep.id == sweep_id, Sweep.state.in_(OPEN_SWEEP_STATES))
                    session.execute(statement.values(statuses[sweep_id]))
                for sweep_id in active_ids & sweeps.keys():
                    _add_training_time(session, sweeps[sweep_id], elapsed_s if math.isfinite(elapsed_s) else 0)
                session.execute(update(Instance).values(engine_seen_at=get_utc_now(), engine_view=view.model_dump()))
            self._sweep_statuses, self._engine_view, self._written_at = statuses, view, now

    def _build_sweep_status(self, sweep: OpenSweep, store_error: str | None) -> dict[str, Any]:
        if store_error:
            waiting_for: str | None = f"the checkpoint store ({store_error})"
        elif self._state.get_sweep_slices(sweep.id):
            waiting_for = None if sweep.throughput.has_samples else "a worker to start"
        else:
            waiting_for = sweep.waiting_for or "a free worker"
        core_seconds, rate = self._state.get_work_in_flight(sweep.id), sweep.throughput.get_rate()
        return {"work_in_flight": core_seconds, "work_per_second": rate, "waiting_for": waiting_for}

    def _build_engine_view(self, capacity: Capacity, store_error: str | None) -> EngineView:
        nodes = {node.id: NodeView(**vars(node), stacks=[]) for node in capacity.nodes}
        for slice_ in self._state.slices.values():
            if (placement := slice_.placement) and placement.node_id in nodes:
                resources = vars(slice_.assignment.shape) | {"gpu_ids": placement.gpu_ids, "device": placement.device}
                stack = StackView(sweep=slice_.sweep.id, runs=len(slice_.assignment.run_ids), **resources)
                nodes[placement.node_id].stacks.append(stack)
        demand = [Demand(**vars(shape), stacks=stack_count) for shape, stack_count in self.demand.items()]
        return EngineView(host=socket.gethostname(), nodes=list(nodes.values()), demand=demand, store_error=store_error)


def _add_training_time(session: Session, sweep: OpenSweep, elapsed_s: float) -> None:
    """Add to the sweep's `seconds_trained`, and fail the sweep if that exceeds its time limit."""
    statement = update(Sweep).where(Sweep.id == sweep.id).values(seconds_trained=Sweep.seconds_trained + elapsed_s)
    total_s = session.scalar(statement.returning(Sweep.seconds_trained))
    if sweep.time_limit_s and total_s and total_s > sweep.time_limit_s:
        time_out_sweep(session, session.get_one(Sweep, sweep.id))
