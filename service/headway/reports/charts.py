"""The charts of a result, rendered identically for the web pages, the report and the exported figures."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib.style
from matplotlib.figure import Figure

from headway.reports.formatting import format_label
from headway.reports.heat_map import draw_heat_map
from headway.reports.heat_map_axes import select_field_axes
from headway.reports.learning_curves import PointLoader, draw_curves, select_column_winners, select_overview_cells
from headway.reports.panels import Panel, build_panels
from headway_spaces.results.models import Result
from headway_spaces.results.target import get_curve_objective

_STYLE = {
    "font.size": 10,
    "axes.titlesize": 11,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in user text is literal
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
_MATPLOTLIB_LOCK = threading.Lock()  # Matplotlib's settings and fonts are global


@dataclass(frozen=True)
class Chart:
    """A named chart that is drawn on demand. `description` is its alternative text."""

    name: str  # safe as a URL segment and as a file name
    description: str
    draw: Callable[[Figure], None]

    def render_svg(self) -> bytes:
        return self.render("svg")[0]

    def render(self, *formats: str) -> list[bytes]:
        """Draw the chart once, and return its encoding in each of `formats`."""
        with _MATPLOTLIB_LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
            self.draw(figure := Figure((5.6, 4.2), layout="constrained"))
            buffers = [io.BytesIO() for _ in formats]
            for buffer, image_format in zip(buffers, formats, strict=True):
                figure.savefig(buffer, format=image_format, dpi=200)
        return [buffer.getvalue() for buffer in buffers]


@dataclass(frozen=True)
class ChartSet:
    """The charts of one result. `panels` are ordered best first."""

    result: Result
    panels: list[Panel]
    get_points: PointLoader

    def build_overview_charts(self) -> list[Chart]:
        """Return the chart that compares the configurations, or no chart if there is only one configuration."""
        metric, _ = get_curve_objective(self.result)
        description = f"Learning curves of {metric} for the winners of the best configurations."
        return [Chart("winners", description, self._draw_overview)] if len(self.panels) > 1 else []

    def build_configuration_charts(self, rank: int) -> list[Chart]:
        """Return the heat map and the learning curves of the configuration at `rank`, which starts at 1."""
        panel, result = self.panels[rank - 1], self.result
        stem = f"{rank}-{re.sub(r'[^A-Za-z0-9.]+', '-', panel.name).strip('-.')[:60]}"
        winner_label = format_label(panel.best.displayed_values)
        summary = "No cell has a mean." if panel.best.mean is None else f"The winner is {winner_label}."
        x_axis, y_axis, _ = select_field_axes(panel.cells)
        fields = " and ".join(axis.label for axis in (y_axis, x_axis) if axis.name) or "cell"
        map_description = f"Heat map of {result.metric} by {fields} for {panel.name}. {summary}"
        curves_description = f"Learning curves of {get_curve_objective(result)[0]} for the best cells of {panel.name}."
        return [
            Chart(f"{stem}-map", map_description, partial(draw_heat_map, panel=panel, result=result)),
            Chart(f"{stem}-curves", curves_description, partial(self._draw_panel_curves, panel=panel)),
        ]

    def _draw_panel_curves(self, figure: Figure, panel: Panel) -> None:
        draw_curves(figure, panel.name, select_column_winners(panel, self.result), self.result, self.get_points)

    def _draw_overview(self, figure: Figure) -> None:
        draw_curves(figure, "Winners", select_overview_cells(self.panels, self.result), self.result, self.get_points)

    def build_chart_page(self, offset: int, limit: int) -> list[Chart]:
        """Return the charts of `limit` configurations, skipping the first `offset`."""
        ranks = range(offset + 1, min(offset + limit, len(self.panels)) + 1)
        return [chart for rank in ranks for chart in self.build_configuration_charts(rank)]


def build_chart_set(result: Result, get_points: PointLoader) -> ChartSet:
    """Return the charts of `result`. `get_points` loads the learning curves when a chart is drawn."""
    return ChartSet(result, build_panels(result), get_points)
