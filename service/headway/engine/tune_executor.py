"""The executor that runs each slice as a Ray Tune trial."""

import math
import pickle
import time
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from headway.engine.capacity import Capacity, Node, ResourceShape
from headway.engine.executor import SliceEvent, SliceOutcome, WorkerDeath
from headway.engine.slicing import Assignment
from headway.processes.zygote import disable_incompatible_zygotes
from headway.settings import Settings
from headway_workers.redaction import redact_secrets
from headway_workers.runtime import kv_channel, ray_internals
from headway_workers.runtime.messages import Placement, Signal, SliceRequest
from headway_workers.runtime.trainable import SliceTrainable
from headway_workers.version import compute_source_digest

_IDLE_POLL_INTERVAL_S = 0.04
_PLACEMENT_POLL_INTERVAL_S = 0.3
_NODE_POLL_INTERVAL_S = 1.0
_MAX_CAUSE_LENGTH = 600


@dataclass
class _SliceTrial:
    """A live Tune trial, and its last reported placement."""

    trial: Any
    placement: Placement | None = None

    @property
    def has_started(self) -> bool:
        return bool(self.placement and self.placement.device)


class TuneExecutor(tune.Callback):
    """Implements `Executor` by stepping a Tune experiment and converting its callbacks to events."""

    def __init__(self, settings: Settings, store_uri: str, directory: Path) -> None:
        self._settings, self._store_uri, self._directory = settings, store_uri, directory
        self._runner = self._create_runner()
        self._trials: dict[str, _SliceTrial] = {}  # the live trials, by slice id, which is also the trial id
        self._events: list[SliceEvent] = []
        self._should_evict_idle_actors = False
        self._capacity = Capacity([], bool(settings.ray_address), settings.gpus_on_demand)
        self._requested_demand: Mapping[ResourceShape, int] | None = None
        self._nodes_polled_at = self._placements_polled_at = -math.inf

    def _create_runner(self) -> ray_internals.TrialRunner:
        return ray_internals.TrialRunner(SliceTrainable, self, self._directory / uuid.uuid4().hex[:8])

    def submit_slice(self, assignment: Assignment, excluded_node_ids: Collection[str]) -> None:
        slice_, shape, settings = assignment.slice, assignment.shape, self._settings
        disable_incompatible_zygotes(snapshot.address.file for snapshot in assignment.snapshots)
        data_dir = None if settings.ray_address else assignment.data_dir
        request = SliceRequest(slice_, self._store_uri, data_dir, settings.hang_seconds, compute_source_digest())
        kv_channel.put_message(slice_.id, request)
        config = {"slice_id": slice_.id, "cpus": int(shape.cpus), "gpus": shape.gpus}
        resources = _build_resource_request(assignment, excluded_node_ids)
        self._trials[slice_.id] = _SliceTrial(self._runner.add_trial(slice_.id, config, resources))

    def send_signal(self, slice_id: str, signal: Signal) -> None:
        kv_channel.put_message(slice_id, signal)

    def abort_slice(self, slice_id: str) -> None:
        self._runner.abort_trial(self._trials.pop(slice_id).trial)
        kv_channel.delete_messages(slice_id)

    def poll_events(self) -> list[SliceEvent]:
        if not self._trials:
            time.sleep(_IDLE_POLL_INTERVAL_S)
            return []
        self._runner.process_next_event()
        if self._should_evict_idle_actors:
            self._runner.evict_idle_actors()
            self._should_evict_idle_actors = False
        if time.monotonic() - self._placements_polled_at > _PLACEMENT_POLL_INTERVAL_S:
            self._placements_polled_at = time.monotonic()
            for slice_id in self._trials:
                self._read_placement(slice_id)
        for slice_id, slice_trial in self._trials.items():  # a worker that cannot start never reports its placement
            if not slice_trial.placement and (node_id := self._runner.get_node_id(slice_trial.trial)):
                self._set_placement(slice_id, Placement(node_id))
        events, self._events = self._events, []
        return events

    def _read_placement(self, slice_id: str) -> None:
        if not self._trials[slice_id].has_started and (placement := kv_channel.get_message(slice_id, Placement)):
            self._set_placement(slice_id, placement)

    def _set_placement(self, slice_id: str, placement: Placement) -> None:
        if placement != self._trials[slice_id].placement:
            self._trials[slice_id].placement = placement
            self._events.append(SliceEvent(slice_id, placement))

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        """Pop the payload from `result`, because Tune retains the last result of every trial."""
        self._read_placement(trial.trial_id)
        if "job_results" in result:
            self._end_slice(trial.trial_id, pickle.loads(result.pop("job_results")))
        else:
            self._events.append(SliceEvent(trial.trial_id, result.pop("progress")))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if slice_trial := self._trials.get(trial.trial_id):  # an aborted trial is no longer tracked
            self._read_placement(trial.trial_id)
            # The trial may have received an actor that died while idle. The other idle actors may then be dead too.
            self._should_evict_idle_actors |= not slice_trial.has_started
            error = redact_secrets(ray_internals.read_trial_error(trial) or "Ray reported no cause.")
            self._end_slice(trial.trial_id, WorkerDeath(" ".join(error.split())[-_MAX_CAUSE_LENGTH:]))

    def _end_slice(self, slice_id: str, outcome: SliceOutcome) -> None:
        del self._trials[slice_id]
        kv_channel.delete_messages(slice_id)
        self._events.append(SliceEvent(slice_id, outcome))

    def get_capacity(self) -> Capacity:
        if time.monotonic() - self._nodes_polled_at > _NODE_POLL_INTERVAL_S:
            nodes = [
                Node(node["NodeID"], node["NodeManagerHostname"], resources.get("CPU", 0), resources.get("GPU", 0))
                for node in ray.nodes()
                if node["Alive"] and (resources := node["Resources"])
            ]
            self._capacity, self._nodes_polled_at = replace(self._capacity, nodes=nodes), time.monotonic()
        return self._capacity

    def request_resources(self, demand: Mapping[ResourceShape, int]) -> None:
        """Request `demand` from the autoscaler. Pending trials omit it, since each needs free capacity."""
        if self._capacity.can_grow and demand != self._requested_demand:
            ray_internals.request_bundles([shape.to_bundle() for shape, count in demand.items() for _ in range(count)])
            self._requested_demand = demand

    def close(self) -> None:
        self._runner.close()
        self._runner = self._create_runner()


def _build_resource_request(assignment: Assignment, excluded_node_ids: Collection[str]) -> tune.PlacementGroupFactory:
    labels = {}
    if excluded_node_ids:
        labels["ray.io/node-id"] = f"!in({','.join(sorted(excluded_node_ids))})"
    if tenant := assignment.tenant:
        # All nodes match this selector. Tenants are isolated because Tune reuses actors only for equal requests.
        labels["headway/tenant"] = f"!{tenant}"
    options = {"bundle_label_selector": [labels]} if labels else {}
    return tune.PlacementGroupFactory([assignment.shape.to_bundle()], "PACK", **options)
