"""The `/v1` routes that return JSON or text. Operation IDs are pinned, because generated clients depend on them."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse

from headway import catalog
from headway.api.dependencies import AppTransport, Force, Offset, RunId, SpecBody, SweepId, User, describe_errors
from headway.errors import NotFound
from headway.exports import FORMATS
from headway.schemas import Cluster, RunView, Status, StatusPage
from headway.sweeps.idempotency import decode_key_header
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import OPEN_SWEEP_STATES, SweepState

_EVENT_POLL_INTERVAL_S = 0.5

ResultFormat = Annotated[Literal["json", "csv", "markdown", "latex"], Query(alias="format", description="Body format.")]
IdempotencyKey = Annotated[str | None, Header(max_length=200, description="Deduplicates retries.")]

router = APIRouter(prefix="/v1", responses=describe_errors(401, 403, 422, 503))


def _describe_route(operation_id: str, *error_codes: int, body_schema: str | None = None) -> dict[str, Any]:
    """Return the route decorator's OpenAPI arguments. `body_schema` names the schema of a JSON or YAML body."""
    arguments = {"operation_id": operation_id, "responses": describe_errors(*error_codes)}
    if body_schema:
        schema = {"schema": {"$ref": f"#/components/schemas/{body_schema}"}}
        content = {"application/json": schema, "application/yaml": schema}
        return arguments | {"openapi_extra": {"requestBody": {"required": True, "content": content}}}
    return arguments


@router.post("/sweeps", status_code=201, **_describe_route("submit_v1_sweeps_post", 409, 413, 429, body_schema="Spec"))
def submit_sweep(
    transport: AppTransport, spec: SpecBody, user: User, response: Response, idempotency_key: IdempotencyKey = None
) -> Status:
    """Queue the spec in the body. A repeated request with the same `Idempotency-Key` returns the first sweep.

    Returns:
        The sweep's status. The `Location` header contains its path.

    Raises:
        409: The idempotency key was already used with a different spec.
        413: The body exceeds 1 MiB.
        422: The spec is invalid.
        429: The queue is full.
    """
    status = transport.submit_sweep(spec, user, decode_key_header(idempotency_key) if idempotency_key else None)
    response.headers["Location"] = f"/v1/sweeps/{status.id}"
    return status


@router.post("/plans", **_describe_route("plan_v1_plans_post", 413, body_schema="Spec"))
def plan_sweep(transport: AppTransport, spec: SpecBody) -> PlanSummary:
    """Validate the spec in the body without storing it.

    Returns:
        The cell, run and update counts, the estimates for the server's CPU cores, and the warnings.

    Raises:
        413: The body exceeds 1 MiB.
        422: The spec is invalid.
    """
    return transport.plan_sweep(spec)


@router.get("/sweeps", operation_id="list_sweeps_v1_sweeps_get")
def list_sweeps(
    transport: AppTransport,
    limit: Annotated[int, Query(ge=1, le=500, description="Maximum number of sweeps to return.")] = 50,
    offset: Offset = 0,
    state: Annotated[SweepState | None, Query(description="List only the sweeps in this state.")] = None,
    owner: Annotated[str | None, Query(pattern=r"^[^\x00]*$", description="List only this owner's sweeps.")] = None,
) -> StatusPage:
    """Return one page of sweep statuses, newest first.

    Raises:
        422: A query parameter is invalid.
    """
    return transport.list_sweeps(limit, offset, state, owner)


@router.get("/sweeps/{id}", **_describe_route("status_v1_sweeps__id__get", 404))
def get_status(transport: AppTransport, sweep_id: SweepId) -> Status:
    """Return a sweep's state and progress.

    Raises:
        404: The sweep does not exist.
    """
    return transport.get_status(sweep_id)


CurrentStatus = Annotated[Status, Depends(get_status)]


@router.get(
    "/sweeps/{id}/result",
    operation_id="result_v1_sweeps__id__result_get",
    response_model=Result,
    responses={200: {"content": {media_type: {} for _, media_type in FORMATS.values()}}} | describe_errors(404),
)
def get_result(transport: AppTransport, sweep_id: SweepId, format_name: ResultFormat = "json") -> Response:
    """Return the current result, which is partial until the sweep has succeeded.

    Raises:
        404: The sweep does not exist.
    """
    render_result, media_type = FORMATS[format_name]
    return Response(render_result(transport.get_result(sweep_id)), media_type=media_type)


@router.get(
    "/sweeps/{id}/events",
    response_class=EventSourceResponse,
    **_describe_route("events_v1_sweeps__id__events_get", 404),
)
async def stream_events(transport: AppTransport, status: CurrentStatus) -> AsyncIterable[Status]:
    """Stream the current status and each change as server-sent events, until the sweep ends or is deleted.

    Raises:
        404: The sweep does not exist.
    """
    yield status
    with suppress(NotFound):
        while status.state in OPEN_SWEEP_STATES:
            await asyncio.sleep(_EVENT_POLL_INTERVAL_S)
            with suppress(*transport.transient_errors):
                if (new_status := await run_in_threadpool(transport.get_status, status.id)) != status:
                    yield (status := new_status)


@router.post("/sweeps/{id}/cancel", **_describe_route("cancel_v1_sweeps__id__cancel_post", 404))
def cancel_sweep(transport: AppTransport, sweep_id: SweepId, user: User, force: Force = False) -> Status:
    """Stop training and return the new status. Results and checkpoints are retained. An ended sweep is unchanged.

    Raises:
        403: The sweep has another owner.
        404: The sweep does not exist.
    """
    return transport.cancel_sweep(sweep_id, user, force)


@router.post("/sweeps/{id}/resume", **_describe_route("resume_v1_sweeps__id__resume_post", 404, 409, 429))
def resume_sweep(transport: AppTransport, sweep_id: SweepId, user: User, force: Force = False) -> Status:
    """Requeue the failed and cancelled runs, which continue from their checkpoints, and return the new status.

    Raises:
        403: The sweep has another owner.
        404: The sweep does not exist.
        409: The sweep has already succeeded.
        429: The queue is full.
    """
    return transport.resume_sweep(sweep_id, user, force)


@router.post(
    "/sweeps/{id}/extend",
    **_describe_route("extend_v1_sweeps__id__extend_post", 404, 409, 413, 429, body_schema="Extension"),
)
def extend_sweep(
    transport: AppTransport, sweep_id: SweepId, body: SpecBody, user: User, force: Force = False
) -> Status:
    """Add the axis values, seeds or budget in the body, queue only the additional training, and return the new status.

    Raises:
        403: The sweep has another owner.
        404: The sweep does not exist.
        409: The sweep cannot be extended.
        413: The body exceeds 1 MiB.
        422: The extension is invalid.
        429: The queue is full.
    """
    return transport.extend_sweep(sweep_id, body, user, force)


@router.delete("/sweeps/{id}", status_code=204, **_describe_route("delete_v1_sweeps__id__delete", 404, 409))
def delete_sweep(transport: AppTransport, sweep_id: SweepId, user: User, force: Force = False) -> None:
    """Delete an ended sweep and the checkpoints that no other sweep uses, and soft-delete its MLflow runs.

    Raises:
        403: The sweep has another owner.
        404: The sweep does not exist.
        409: The sweep is queued or running.
    """
    transport.delete_sweep(sweep_id, user, force)


@router.get("/cluster", operation_id="cluster_v1_cluster_get")
def get_cluster(transport: AppTransport) -> Cluster:
    """Return the nodes with their stacks, the demand for workers, and the queue."""
    return transport.get_cluster()


@router.get("/sweeps/{id}/runs/{run}", **_describe_route("run_v1_sweeps__id__runs__run__get", 404))
def get_run(transport: AppTransport, sweep_id: SweepId, run_id: RunId) -> RunView:
    """Return a run with its cell and its learning curve.

    Raises:
        404: The sweep or the run does not exist.
    """
    return transport.get_run(sweep_id, run_id)


@router.get("/benchmarks", operation_id="benchmarks_v1_benchmarks_get")
def list_benchmarks(transport: AppTransport) -> list[catalog.BenchmarkInfo | catalog.PluginInfo]:
    """Return the built-in benchmarks and the plug-ins that are currently available on the server."""
    return [*catalog.list_benchmarks(), *catalog.list_plugins(transport.settings)]


@router.get("/schema", operation_id="schema_v1_schema_get")
def get_spec_schema(transport: AppTransport) -> dict[str, Any]:
    """Return the JSON Schema of a spec, for validation and completion in editors."""
    return catalog.build_editor_schema(transport.settings)


@router.get("/optimizers", operation_id="list_optimizers_v1_optimizers_get")
def list_optimizers(transport: AppTransport) -> list[catalog.KindInfo | catalog.ComponentPluginInfo]:
    """Return the built-in optimizers and the optimizer plug-ins that are currently available on the server."""
    return [*catalog.list_optimizers(), *catalog.list_component_plugins(transport.settings, (), "optimizer")]


@router.get("/schedules", operation_id="list_schedules_v1_schedules_get")
def list_schedules(transport: AppTransport) -> list[catalog.KindInfo | catalog.ComponentPluginInfo]:
    """Return the built-in learning rate schedules and the schedule plug-ins that are currently available."""
    return [*catalog.list_schedules(), *catalog.list_component_plugins(transport.settings, (), "epsilon_schedule")]


router.get("/presets", operation_id="list_presets_v1_presets_get")(catalog.list_presets)
