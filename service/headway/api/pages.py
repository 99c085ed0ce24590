"""The read-only HTML pages. `headway.js` modifies sweeps through the `/v1` routes."""

import threading
from importlib import import_module
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from headway import catalog
from headway.api.chart_cache import ChartCache
from headway.api.dependencies import Offset, SpecBody, SweepId
from headway.db.tables import Run
from headway.errors import NotFound
from headway.exports.optimizer import find_unexportable_reason
from headway.reports import summaries
from headway.reports.formatting import format_count
from headway.reports.templating import TEMPLATES
from headway.sweeps.runs import load_training_config
from headway.transports.local import LocalTransport
from headway_spaces.states import OPEN_SWEEP_STATES

_SWEEPS_PER_PAGE, _CONFIGURATIONS_PER_PAGE = 25, 6
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'", "Cache-Control": "no-store"}
_SHARED_CONTEXT = {"summaries": summaries, "format_count": format_count, "open_states": OPEN_SWEEP_STATES}

Revision = Annotated[str | None, Query(alias="at")]


def _render_page(template_name: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    html = TEMPLATES.get_template(template_name).render(context | _SHARED_CONTEXT)
    return HTMLResponse(html, status_code, _PAGE_HEADERS)


def render_error_page(status_code: int, detail: str) -> HTMLResponse:
    """Return an HTML page that shows the error message `detail`."""
    return _render_page("error.html", status_code, detail=detail)


def preload_charts() -> None:
    """Import Matplotlib in the background, so that its one-second import does not delay the first request."""
    threading.Thread(target=import_module, args=("headway.reports.html",), daemon=True).start()


def add_page_routes(app: FastAPI, transport: LocalTransport) -> None:
    """Add the pages, their figures and the static files to `app`."""
    router, chart_cache = APIRouter(include_in_schema=False), ChartCache(transport)

    @router.get("/")
    def render_home_page(offset: Offset = 0) -> Response:
        """Render the sweep list and the cluster state."""
        page = transport.list_sweeps(_SWEEPS_PER_PAGE, offset)
        return _render_page("home.html", page=page, cluster=transport.get_cluster())

    @router.get("/new")
    def render_submission_page() -> Response:
        """Render the spec editor."""
        plugins = catalog.list_plugins(transport.settings)
        return _render_page("new.html", presets=catalog.list_presets(), plugins=plugins)

    @router.post("/new/plan")
    def render_plan(spec: SpecBody) -> Response:
        """Render the plan of the spec in the body as an HTML fragment."""
        return _render_page("plan.html", plan=transport.plan_sweep(spec))

    @router.get("/sweeps/{id}")
    def render_sweep_page(sweep_id: SweepId, offset: Offset = 0) -> Response:
        """Render a sweep's status and result, with the figures of the configurations starting at index `offset`."""
        from headway.reports.html import build_page_context

        status = transport.get_status(sweep_id)
        charts, revision = chart_cache.get_charts(sweep_id)
        context = build_page_context(
            charts, offset, _CONFIGURATIONS_PER_PAGE, lambda chart: f"/sweeps/{sweep_id}/{chart.name}.svg?at={revision}"
        )
        if context["winner"]:
            run, winner_url = transport.get_run(sweep_id, charts.panels[0].best.run_ids[0]), None
            if status.mlflow_url and status.mlflow_run_id and run.mlflow_run_id:
                winner_url = status.mlflow_url.replace(status.mlflow_run_id, run.mlflow_run_id)
            with transport.database.read() as session:
                workload, hyperparameters = load_training_config(session, session.get_one(Run, run.id))
            context |= {"best_run": run, "winner_url": winner_url, "has_weights": not workload.is_trial}
            context["is_exportable"] = find_unexportable_reason(workload, hyperparameters) is None
        return _render_page("sweep.html", status=status, **context)

    @router.get("/sweeps/{id}/{name}.svg")
    def render_figure(sweep_id: SweepId, name: str, requested_revision: Revision = None) -> Response:
        """Render a figure as SVG. The name of a configuration's figure starts with its 1-based index."""
        charts, revision = chart_cache.get_charts(sweep_id, requested_revision)
        prefix = name.partition("-")[0]
        has_index = prefix.isdecimal() and len(prefix) < 9 and int(prefix) > 0
        configuration_charts = charts.build_chart_page(int(prefix) - 1, 1) if has_index else []
        for chart in (*charts.build_overview_charts(), *configuration_charts):
            if chart.name == name:
                headers = {"Cache-Control": "private, max-age=86400" if revision == requested_revision else "no-store"}
                return Response(chart.render_svg(), headers=headers, media_type="image/svg+xml")
        raise NotFound(f"Sweep {sweep_id} has no such figure.")

    app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("headway", "static")]))
