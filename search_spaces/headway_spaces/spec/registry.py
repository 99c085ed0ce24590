"""The components that a spec can select by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Benchmark
from headway_workers.initializers import INITIALIZERS
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.optimizers.base import Optimizer
from headway_workers.options import ComponentDefinition
from headway_workers.schedules import BUILT_IN_RATE_SCHEDULES, MOMENTUM_SCHEDULES, ScheduleDefinition

Definitions = Mapping[str, ComponentDefinition]


@dataclass(frozen=True)
class Registry:
    """The definitions of each component type that plug-ins can extend, by name. The defaults are the built-in ones."""

    benchmarks: Mapping[str, Benchmark] = field(default_factory=lambda: BENCHMARKS)
    optimizers: Mapping[str, Optimizer] = field(default_factory=lambda: OPTIMIZERS)
    rate_schedules: Mapping[str, ScheduleDefinition] = field(default_factory=lambda: BUILT_IN_RATE_SCHEDULES)

    @property
    def components(self) -> dict[str, Definitions]:
        """The definitions, keyed by the spec field that selects them."""
        return {
            "benchmark": self.benchmarks,
            "optimizer": self.optimizers,
            "momentum_schedule": MOMENTUM_SCHEDULES,
            "epsilon_schedule": self.rate_schedules,
            "init": INITIALIZERS,
        }


BUILT_IN_REGISTRY = Registry()
