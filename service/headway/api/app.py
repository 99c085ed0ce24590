"""The FastAPI application."""

from importlib.metadata import version
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from headway.api import downloads, mlflow_proxy, pages, routes
from headway.api.auth import AuthMiddleware
from headway.api.dependencies import Refused
from headway.api.metrics import ClusterCollector, TimingMiddleware
from headway.errors import Refusal
from headway.processes.supervisor import MLFLOW_UI, Supervisor
from headway.transports.local import LocalTransport
from headway_spaces.errors import Problem, SpecError
from headway_spaces.spec.json_schema import build_extension_schema, build_spec_schema
from headway_workers.redaction import redact_secrets


class Health(BaseModel):
    """The result of a health check."""

    status: Literal["ok", "failing"] = Field(description="`failing` if any child process repeatedly fails to start.")
    failing: list[str] = Field(description="The roles of the failing child processes.")


def _handle_error(request: Request, error: Exception) -> Response:
    """Convert an exception to a JSON error response, or to an HTML page for a browser."""
    status_code, detail, problems = 422, str(error), []
    if isinstance(error, SpecError):
        problems = error.problems
    elif isinstance(error, RequestValidationError):
        problems = [Problem(str(field_error["loc"][-1]), field_error["msg"]) for field_error in error.errors()]
        detail = "\n".join(map(str, problems))
    elif isinstance(error, Refusal):
        status_code, detail = error.status, redact_secrets(detail)
    elif isinstance(error, ClientDisconnect):
        status_code = 400
    else:
        status_code, detail = 503, "The database is unavailable. Retry the request."
    if not request.url.path.startswith(("/v1/", "/healthz")) and "text/html" in request.headers.get("accept", ""):
        return pages.render_error_page(status_code, detail)
    body = Refused(detail=detail, errors=problems).model_dump_json()
    return Response(body, status_code, media_type="application/json")


def create_app(transport: LocalTransport, supervisor: Supervisor | None = None) -> FastAPI:
    """Create the application. `supervisor` provides the child processes for `/healthz` and the MLflow proxy."""
    app = FastAPIOffline(title="Headway", version=version("headway"), redoc_url=None)
    app.state.transport = transport
    settings, registry = transport.settings, CollectorRegistry()
    registry.register(ClusterCollector(transport))
    app.add_middleware(AuthMiddleware, token=settings.token)
    app.add_middleware(TimingMiddleware, registry=registry)
    for error_class in (SpecError, RequestValidationError, Refusal, ClientDisconnect, *transport.transient_errors):
        app.add_exception_handler(error_class, _handle_error)
    app.include_router(routes.router)
    app.include_router(downloads.router)
    pages.add_page_routes(app, transport)
    children = supervisor.children if supervisor else {}
    if MLFLOW_UI in children:
        app.include_router(mlflow_proxy.build_embedded_router(children[MLFLOW_UI]))
    elif settings.is_mlflow_remote and settings.proxy_mlflow:
        app.include_router(mlflow_proxy.build_remote_router(settings.effective_mlflow_uri))

    @app.get("/healthz", operation_id="health_healthz_get", responses={503: {"model": Health | Refused}})
    def check_health(response: Response) -> Health:
        """Check the database connection and the server's child processes. Requires no token.

        Raises:
            503: The database is unavailable, or a child process repeatedly fails to start.
        """
        with transport.database.read():
            failing_roles = [role for role, child in children.items() if child.is_failing]
        response.status_code = 503 if failing_roles else 200
        return Health(status="failing" if failing_roles else "ok", failing=failing_roles)

    @app.get("/metrics", operation_id="metrics_metrics_get", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Return the cluster and HTTP request metrics in the Prometheus text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    build_default_schema = app.openapi

    def build_openapi_schema() -> dict[str, Any]:
        schema = build_default_schema()
        schema["components"]["schemas"].update(Spec=build_spec_schema(), Extension=build_extension_schema())
        return schema

    app.openapi = build_openapi_schema  # type: ignore[method-assign]
    return app
