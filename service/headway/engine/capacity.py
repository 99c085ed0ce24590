"""Computes how many stacks of a given resource shape fit on a cluster."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from headway_spaces.spec.model import Resources

_GPU_TOLERANCE = 1e-9  # for rounding errors in fractional GPU counts


@dataclass(frozen=True)
class ResourceShape:
    """The CPUs and GPUs that one stack reserves."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU{'' if self.cpus == 1 else 's'} and {self.gpus:g} GPU{'' if self.gpus == 1 else 's'}"

    def to_bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}


@dataclass(frozen=True)
class Node:
    """A live Ray node and its total resources."""

    id: str
    host: str
    cpus: float
    gpus: float

    def count_slots(self, shape: ResourceShape) -> int:
        """Return how many stacks of `shape` fit on this node when it is idle. A stack cannot span two GPUs."""
        gpu_slot_count = self.gpus * int(1 / shape.gpus + _GPU_TOLERANCE) if shape.gpus else self.cpus
        return int(min(self.cpus // shape.cpus, gpu_slot_count))


@dataclass(frozen=True)
class Capacity:
    """The nodes on which slices can be scheduled."""

    nodes: Sequence[Node]
    can_grow: bool = False  # True on an external cluster, which more nodes may join
    gpus_on_demand: bool = False

    def resolve_shape(self, resources: Resources) -> ResourceShape:
        """Return the shape of a sweep's stacks. `resources.gpus` defaults to 1 if the cluster has GPUs."""
        has_gpus = self.gpus_on_demand or any(node.gpus for node in self.nodes)
        return ResourceShape(resources.cpus, float(has_gpus) if resources.gpus is None else resources.gpus)

    def exclude_nodes(self, node_ids: Container[str]) -> "Capacity":
        return replace(self, nodes=[node for node in self.nodes if node.id not in node_ids])

    def find_eligible_nodes(self, shape: ResourceShape) -> set[str]:
        """Return the ids of the nodes that are large enough for `shape`."""
        return {node.id for node in self.nodes if node.count_slots(shape)}

    def count_slots(self, shape: ResourceShape) -> int:
        return sum(node.count_slots(shape) for node in self.nodes)

    def has_free_cpus(self, shape: ResourceShape, reservations: Sequence[ResourceShape]) -> bool:
        return sum(request.cpus for request in (*reservations, shape)) <= sum(node.cpus for node in self.nodes)

    def has_free_slot(self, shape: ResourceShape, reservations: Sequence[ResourceShape]) -> bool:
        """Return whether `shape` fits in addition to `reservations`, ignoring reservations that fit on no node."""
        reservations = [request for request in reservations if self.count_slots(request)]
        free_gpus = sum(node.gpus for node in self.nodes) - sum(request.gpus for request in reservations)
        has_resources = shape.gpus <= free_gpus + _GPU_TOLERANCE and self.has_free_cpus(shape, reservations)
        return has_resources and reservations.count(shape) < self.count_slots(shape)
