"""The installed Ray has every private attribute that Headway uses, and only `ray_internals` uses any."""

import ast
import pkgutil
import re
from importlib.metadata import version

import pytest

from support.processes import ROOT

RAY_INTERNALS_PATH = ROOT / "workers/headway_workers/runtime/ray_internals.py"
RAY_DIRECTORIES = ("service/headway/engine", "service/headway/processes", "workers/headway_workers/runtime")
PUBLIC_RAY_MODULES = {"ray", "ray.exceptions"}
NON_PUBLIC_ATTRIBUTES = {
    "ray._private.node:Node": ["start_api_server", "start_log_monitor", "start_monitor"],
    "ray._private.ray_constants": ["SETUP_WORKER_FILENAME"],
    "ray.air.execution._internal.actor_manager:RayActorManager": ["_live_actors_to_ray_actors_resources"],
    "ray.air.execution._internal.tracked_actor:TrackedActor": ["set_on_error", "set_on_stop"],
    "ray.autoscaler.sdk": ["request_resources"],
    "ray.experimental.internal_kv": ["_internal_kv_del", "_internal_kv_get", "_internal_kv_put"],
    "ray.train._internal.storage:StorageContext": ["experiment_driver_staging_path", "experiment_fs_path"],
    "ray.tune:Experiment": ["run_identifier", "storage"],
    "ray.tune.execution.tune_controller:TuneController": [
        "_actor_cache",
        "_actor_manager",
        "_pending_trials",
        "_process_trial_failure",
        "_remove_actor",
        "_resetting_trials",
        "_trial_to_actor",
        "add_trial",
        "checkpoint",
        "cleanup",
        "step",
    ],
    "ray.tune.experiment:Trial": ["error_file", "placement_group_factory"],
    "ray.tune.utils.object_cache:_ObjectCache": ["has_cached_object", "increase_max", "pop_cached_object"],
    "ray.util": ["placement_group_table"],
}


def find_private_attributes(path):
    """Return the private attributes that a module accesses on objects other than `self` and `os`."""
    attributes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)]
    names = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "os")}
    return {name for name in names if re.match("_[^_]", name)}


def find_ray_imports(path):
    return set(re.findall(r"^\s*(?:from|import) (ray\b\S*)", path.read_text(), re.MULTILINE))


@pytest.mark.parametrize("owner_name", NON_PUBLIC_ATTRIBUTES)
def test_installed_ray_has_non_public_attributes(owner_name):
    owner = pkgutil.resolve_name(owner_name)
    instance_attributes = owner.__init__.__code__.co_names if isinstance(owner, type) else ()
    for name in NON_PUBLIC_ATTRIBUTES[owner_name]:
        message = f"Ray {version('ray')} has no {owner_name}.{name}. Update {RAY_INTERNALS_PATH.name}."
        assert hasattr(owner, name) or name in instance_attributes, message


def test_every_private_attribute_in_ray_internals_is_checked():
    checked_names = {name for names in NON_PUBLIC_ATTRIBUTES.values() for name in names if name.startswith("_")}
    assert find_private_attributes(RAY_INTERNALS_PATH) == checked_names


def test_other_modules_use_only_public_ray_api():
    packages = ("service", "workers", "search_spaces")
    paths = {path for package in packages for path in (ROOT / package).rglob("*.py") if find_ray_imports(path)}
    for path in paths - {RAY_INTERNALS_PATH}:
        assert path.parent.relative_to(ROOT).as_posix() in RAY_DIRECTORIES
        assert path.stem not in ("dispatcher", "executor", "main_loop")
        assert find_ray_imports(path) <= PUBLIC_RAY_MODULES, path
        assert not find_private_attributes(path), path
