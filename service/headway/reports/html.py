"""Renders a sweep's results as HTML, for the live page and for the self-contained report."""

import base64
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from headway.reports.charts import Chart, ChartSet
from headway.reports.formatting import format_cell_label, format_estimate
from headway.reports.summaries import find_traceback, format_outcome
from headway.reports.tables import build_paper_table, build_ranking_table, build_winners_table, has_paper_table
from headway.reports.templating import TEMPLATES
from headway.schemas import Status

MAX_REPORTED_CONFIGURATIONS = 50  # configurations whose charts a report includes


def build_page_context(charts: ChartSet, offset: int, limit: int, get_url: Callable[[Chart], str]) -> dict[str, Any]:
    """Return the context of `results.html`, with the charts of `limit` configurations from index `offset`."""
    result, best = charts.result, charts.panels[0].best
    has_one_benchmark = len({entry.configuration.get("benchmark") for entry in result.best}) == 1
    winner = None
    if best.mean is not None and has_one_benchmark:
        winner = f"{format_cell_label(best)}: {result.metric} {format_estimate(best.mean, best.ci95)}"
    return {
        "winner": winner,
        "warnings": result.warnings,
        "outcome": format_outcome(result),
        "traceback": find_traceback(result) if result.error else "",
        "winners": build_winners_table(result),
        "ranking": build_ranking_table(result) if len(result.ranking) > 1 else None,
        "table": build_paper_table(result) if has_paper_table(result) else None,
        "overview": [(chart, get_url(chart)) for chart in charts.build_overview_charts()],
        "charts": [(chart, get_url(chart)) for chart in charts.build_chart_page(offset, limit)],
        "configuration_count": len(charts.panels),
        "offset": offset,
        "page_size": limit,
    }


def render_report(status: Status, charts: ChartSet, render_svg: Callable[[Chart], bytes] = Chart.render_svg) -> str:
    """Return a self-contained HTML report, with the stylesheet and the charts embedded."""

    def build_data_url(chart: Chart) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(render_svg(chart)).decode()}"

    style = (files("headway") / "static" / "headway.css").read_text(encoding="utf-8")
    context = build_page_context(charts, 0, MAX_REPORTED_CONFIGURATIONS, build_data_url)
    return TEMPLATES.get_template("report.html").render(context, status=status, style=style)
