"""Wraps all uses of Ray's private attributes and developer APIs, which require pinning Ray to one minor release.

tests/service/test_ray_internals.py checks that the installed Ray has each private attribute.
"""

import os
import shutil
from collections.abc import Container
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray._private import ray_constants
from ray._private.node import Node
from ray.autoscaler import sdk as autoscaler_sdk
from ray.experimental import internal_kv
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import SearchAlgorithm
from ray.util import placement_group_table

from headway_workers.zygote import ray_launcher
from headway_workers.zygote.client import WORKER_SOCKET_VARIABLE

_KV_NAMESPACE = "headway"
_MAX_IDLE_ACTORS = 10**6  # per resource request; effectively unlimited


def use_worker_zygote() -> None:
    """Make the Ray node that this process starts fork its workers from a zygote, if there is one."""
    if WORKER_SOCKET_VARIABLE in os.environ:
        ray_constants.SETUP_WORKER_FILENAME = ray_launcher.__file__  # Ray joins it to a directory; this one is absolute


def skip_cluster_services() -> None:
    """Make `ray.init` skip the autoscaler, the log forwarder and the dashboard, each of which imports Ray."""
    for name in ("start_monitor", "start_log_monitor", "start_api_server"):
        setattr(Node, name, lambda *args, **kwargs: None)


def put_value(key: str, value: bytes) -> None:
    internal_kv._internal_kv_put(key, value, namespace=_KV_NAMESPACE)


def get_value(key: str) -> bytes | None:
    return internal_kv._internal_kv_get(key, namespace=_KV_NAMESPACE)


def delete_value(key: str) -> None:
    internal_kv._internal_kv_del(key, namespace=_KV_NAMESPACE)


def request_bundles(bundles: list[dict[str, float]]) -> None:
    """Replace the cluster's request to the autoscaler."""
    autoscaler_sdk.request_resources(bundles=bundles)


def read_trial_error(trial: Trial) -> str | None:
    """Return the error of a failed trial. `Trial.get_error` reads a copy that exists only after the experiment."""
    try:
        return Path(trial.error_file).read_text().partition("\n")[2]  # the first line is a timestamp
    except (OSError, TypeError):
        return None


class _EmptySearch(SearchAlgorithm):
    """Creates no trials and never finishes. Tune stops caching actors once its search has finished."""

    def next_trial(self) -> None:
        return None


class _NoOpScheduler(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Skip the base class's scan of all trials. Tune starts every pending trial regardless."""


class _StatelessController(TuneController):
    def checkpoint(self, force: bool = False, wait: bool = False) -> None:
        """Save no experiment state, because the database holds it."""


class TrialRunner:
    """A Tune experiment that the caller adds trials to and steps, which `Tuner.fit` does not allow.

    Tune reuses an actor only for a trial that is already pending, but Headway adds a trial only once there is
    capacity. The runner therefore caches every idle actor, until a trial with another resource request needs an actor.
    """

    def __init__(self, trainable: type[tune.Trainable], callback: tune.Callback, directory: Path) -> None:
        self._experiment = tune.Experiment(directory.name, trainable, storage_path=str(directory.parent))
        self._resource_requests: set[tune.PlacementGroupFactory] = set()
        self._controller: Any = _StatelessController(
            search_alg=_EmptySearch(),
            scheduler=_NoOpScheduler(),
            callbacks=[callback],
            storage=self._experiment.storage,
            reuse_actors=True,
        )

    def add_trial(self, trial_id: str, config: dict[str, Any], resources: tune.PlacementGroupFactory) -> Trial:
        if resources not in self._resource_requests:
            self._resource_requests.add(resources)
            self._controller._actor_cache.increase_max(resources, _MAX_IDLE_ACTORS)
        trial = Trial(
            self._experiment.run_identifier,
            config=config,
            trial_id=trial_id,
            storage=self._experiment.storage,
            placement_group_factory=resources,
            trial_dirname_creator=lambda _: trial_id,
        )
        self._controller.add_trial(trial)
        return trial

    def process_next_event(self) -> None:
        """Start the pending trials, and wait up to 0.1 s for an event. With no live trial, Tune blocks for minutes."""
        controller = self._controller
        trials_without_actor = controller._pending_trials - controller._resetting_trials
        pending_requests = {trial.placement_group_factory for trial in trials_without_actor}
        if not all(map(controller._actor_cache.has_cached_object, pending_requests)):
            self.evict_idle_actors(except_requests=pending_requests)
        controller.step()

    def evict_idle_actors(self, except_requests: Container[tune.PlacementGroupFactory] = ()) -> None:
        actor_cache = self._controller._actor_cache
        for request in self._resource_requests:
            while request not in except_requests and (actor := actor_cache.pop_cached_object(request)):
                actor.set_on_stop(None)
                actor.set_on_error(None)
                self._controller._remove_actor(actor)

    def get_node_id(self, trial: Trial) -> str | None:
        """Return the node on which Ray has reserved the trial's resources, even if its actor cannot start."""
        _, resources = self._get_actor_and_resources(trial)
        return placement_group_table(resources.placement_group)["bundles_to_node_id"].get(0) if resources else None

    def abort_trial(self, trial: Trial) -> None:
        """Fail `trial` and kill its actor."""
        actor, _ = self._get_actor_and_resources(trial)
        self._controller._process_trial_failure(trial, tune.TuneError(f"Headway aborted trial {trial.trial_id}."))
        if actor:
            ray.kill(actor)

    def _get_actor_and_resources(self, trial: Trial) -> tuple[Any, Any]:
        live_actors = self._controller._actor_manager._live_actors_to_ray_actors_resources
        return live_actors.get(self._controller._trial_to_actor.get(trial), (None, None))

    def close(self) -> None:
        """Stop all actors, and delete the experiment's files."""
        self._controller.cleanup()
        storage = self._experiment.storage
        for directory in (storage.experiment_fs_path, Path(storage.experiment_driver_staging_path).parent):
            shutil.rmtree(directory, ignore_errors=True)
