"""Inputs and outputs of a search, which is a pure function from the completed rounds to the next round."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from headway_spaces.states import OPEN_RUN_STATES, RunState

if TYPE_CHECKING:
    from headway_spaces.planning.cells import Cell
    from headway_spaces.planning.grid import CellValues
    from headway_spaces.spec.model import Spec

Curve = Mapping[int, float | None]  # the sweep's metric by update; None where it is undefined


@dataclass(frozen=True)
class RunHistory:
    """The state of a run at the end of a round."""

    id: int
    seed: int
    state: RunState
    updates: int
    length: int
    metrics: Mapping[str, float]
    fresh: bool  # added to a winner after its selection, so excluded from ranking


@dataclass(frozen=True)
class CellHistory:
    """One cell, with its runs."""

    id: int
    values: CellValues
    runs: Sequence[RunHistory]
    is_widened: bool


@dataclass(frozen=True)
class SweepHistory:
    """The state of a sweep at the end of a round."""

    spec: Spec
    cells: Sequence[CellHistory]  # in the order in which they were added
    get_curves: Callable[[Iterable[RunHistory]], Mapping[int, Curve]]  # by run id, up to each run's last update
    build_cell: Callable[[CellValues], Cell]


@dataclass(frozen=True)
class Round:
    """The target updates, new cells and new seeds of a round. An empty round ends the search."""

    targets: dict[int, int] = field(default_factory=dict)  # target update by run id
    paused_run_ids: set[int] = field(default_factory=set)  # ids of runs that resume only if the best cell degrades
    cells: list[CellValues] = field(default_factory=list)  # new cells, which are trained with the spec's seeds
    is_widening: bool = False  # whether `cells` lie outside the spec's grid
    seeds: dict[int, list[int]] = field(default_factory=dict)  # new seeds, by cell id

    def __bool__(self) -> bool:
        return bool(self.targets or self.cells or self.seeds)


Search = Callable[[SweepHistory], Round]


def build_final_round(runs: Iterable[RunHistory]) -> Round:
    """Return a round that trains every open run of `runs` to its last update."""
    return Round({run.id: run.length for run in runs if run.state in OPEN_RUN_STATES})
