"""Splits a result into one panel per configuration."""

from collections import defaultdict
from dataclasses import dataclass

from headway.reports.formatting import format_label
from headway.reports.tables import sort_winners
from headway_spaces.results.models import CellResult, Entry, Result


@dataclass(frozen=True)
class Panel:
    """The cells and the winner of one configuration, shown as a heat map and learning curves."""

    name: str
    best: Entry
    cells: list[CellResult]

    def is_winner(self, cell: CellResult) -> bool:
        return any(run.id in self.best.run_ids[:1] for run in cell.runs)


def build_panels(result: Result) -> list[Panel]:
    """Return one panel per configuration, best first."""
    groups = defaultdict(list)
    for cell in result.cells:
        groups[repr(cell.configuration)].append(cell)
    winners = sort_winners(result)
    return [Panel(format_label(entry.configuration), entry, groups[repr(entry.configuration)]) for entry in winners]
