"""Per-sweep plug-in manifests and snapshots, which isolate a sweep from later edits to its plug-in files."""

from collections.abc import Mapping

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from headway.db.documents import MANIFEST_FORMAT
from headway.db.tables import Archive, Sweep
from headway.plugins.definitions import build_registry
from headway.plugins.discovery import DiscoveredPlugin
from headway.plugins.probe_client import Plugin
from headway.sweeps.cache_keys import compute_digest
from headway_spaces.spec.former_defaults import add_former_defaults
from headway_spaces.spec.model import Spec, parse_spec
from headway_spaces.spec.registry import Registry
from headway_workers.plugins.importing import read_pickled_function
from headway_workers.plugins.manifest import COMPONENT_KINDS, PluginManifest
from headway_workers.plugins.snapshot import PluginAddress, Snapshot

_ADDRESS_ADAPTER = TypeAdapter(PluginAddress)


def store_plugins(session: Session, sweep: Sweep, plugins: Mapping[str, Plugin]) -> None:
    for name, plugin in plugins.items():
        sweep.plugins = sweep.plugins | {name: MANIFEST_FORMAT.dump(plugin.manifest)}
        session.merge(Archive(sweep_id=sweep.id, benchmark=name, content=plugin.archive))


def load_manifests(sweep: Sweep) -> dict[str, PluginManifest]:
    return {name: MANIFEST_FORMAT.load(document) for name, document in sweep.plugins.items()}


def load_registry(sweep: Sweep) -> Registry:
    """Return the built-in components and the sweep's plug-ins."""
    return build_registry(load_manifests(sweep).values())


def load_spec(sweep: Sweep) -> Spec:
    return parse_spec(add_former_defaults(sweep.spec), load_registry(sweep))


def locate_stored_plugins(session: Session, sweep: Sweep) -> list[DiscoveredPlugin]:
    """Return the sweep's plug-ins for another probe. A pickled function is read from its snapshot."""
    plugins = []
    for name, manifest in load_manifests(sweep).items():
        address, pickled = manifest.address, None
        if address.is_pickled:
            pickled = read_pickled_function(Snapshot(address, session.get_one(Archive, (sweep.id, name)).content))
        option_names = tuple(option["name"] for option in manifest.options)
        plugins.append(DiscoveredPlugin(name, manifest.summary, address, manifest.kind, pickled, option_names))
    return plugins


def load_snapshot(session: Session, sweep: Sweep, benchmark: str) -> Snapshot | None:
    """Return the plug-in's stored source, or None for a built-in benchmark."""
    if benchmark not in sweep.plugins:
        return None
    address = _ADDRESS_ADAPTER.validate_python(sweep.plugins[benchmark]["address"])
    return Snapshot(address, session.get_one(Archive, (sweep.id, benchmark)).content)


def load_component_snapshots(session: Session, sweep: Sweep) -> dict[str, Snapshot]:
    """Return the stored source of the sweep's optimizer and schedule plug-ins, by name."""
    names = [name for name, document in sweep.plugins.items() if document.get("kind") in COMPONENT_KINDS]
    return {name: snapshot for name in names if (snapshot := load_snapshot(session, sweep, name))}


def get_plugin_identity(sweep: Sweep, name: str) -> str | None:
    """Return a plug-in's part of the cache key. Without a `data_version`, trainings are not shared between sweeps."""
    if not (document := sweep.plugins.get(name)):
        return None
    data_version = document["data_version"]
    return sweep.id if data_version is None else compute_digest(document["fingerprints"], data_version)
