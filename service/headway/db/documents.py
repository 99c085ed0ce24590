"""Versioned serialization of the dataclasses that the database stores as JSON."""

from typing import Any

from pydantic import TypeAdapter

from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.plugins.manifest import PluginManifest


class DocumentFormat[T]:
    """Converts a dataclass to and from JSON. Changing the dataclass's fields requires a migration and a new version."""

    def __init__(self, cls: type[T], version: int) -> None:
        self._adapter, self._name, self._version = TypeAdapter(cls), cls.__name__, version

    def dump(self, value: T) -> dict[str, Any]:
        return self._adapter.dump_python(value, mode="json") | {"version": self._version}

    def load(self, document: dict[str, Any]) -> T:
        """Raise ValueError if `document` has a different version or an unknown key."""
        fields = dict(document)
        if (version := fields.pop("version", None)) != self._version:
            raise ValueError(f"A stored {self._name} has version {version}; expected {self._version}.")
        return self._adapter.validate_python(fields, extra="forbid")


WORKLOAD_FORMAT = DocumentFormat(Workload, 3)
HYPERPARAMETERS_FORMAT = DocumentFormat(RunHyperparameters, 2)
MANIFEST_FORMAT = DocumentFormat(PluginManifest, 3)
