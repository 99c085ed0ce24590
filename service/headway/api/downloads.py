"""The `/v1` routes that return a file. Operation IDs are pinned, because generated clients depend on them."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from headway.api.dependencies import AppTransport, RunId, SweepId, describe_errors

router = APIRouter(prefix="/v1/sweeps/{id}", responses=describe_errors(401, 403, 404, 409, 422, 503))

_BINARY_MEDIA_TYPE = "application/octet-stream"
_WEIGHTS_OPERATION_ID = "weights_v1_sweeps__id__runs__run__weights_get"
_OPTIMIZER_OPERATION_ID = "optimizer_v1_sweeps__id__runs__run__optimizer_get"


def _describe_download(operation_id: str, media_type: str) -> dict[str, Any]:
    return {"operation_id": operation_id, "response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def _build_headers(filename: str) -> dict[str, str]:
    """Return attachment headers. `filename` is not escaped, so build it from a stored sweep's ID, not from its name."""
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


@router.get("/curves", **_describe_download("curves_v1_sweeps__id__curves_get", "text/csv"))
def download_curves(transport: AppTransport, sweep_id: SweepId) -> Response:
    """Return all learning curves as CSV, with one row per run, update and metric.

    Raises:
        404: The sweep does not exist.
    """
    chunks = transport.iter_curves_csv(sweep_id)
    return StreamingResponse(chunks, headers=_build_headers(f"{sweep_id}-curves.csv"), media_type="text/csv")


@router.get("/report", **_describe_download("report_v1_sweeps__id__report_get", "text/html"))
def download_report(transport: AppTransport, sweep_id: SweepId) -> Response:
    """Return the report as a self-contained HTML file.

    Raises:
        404: The sweep does not exist.
    """
    content = transport.render_report(sweep_id)
    return Response(content, headers=_build_headers(f"{sweep_id}.html"), media_type="text/html")


@router.get("/files", **_describe_download("files_v1_sweeps__id__files_get", "application/zip"))
def download_report_archive(transport: AppTransport, sweep_id: SweepId) -> Response:
    """Return a ZIP archive of the report, its figures as PNG and PDF, and its tables.

    Raises:
        404: The sweep does not exist.
    """
    content = transport.export_report_archive(sweep_id)
    return Response(content, headers=_build_headers(f"report-{sweep_id}.zip"), media_type="application/zip")


@router.get("/runs/{run}/weights", **_describe_download(_WEIGHTS_OPERATION_ID, _BINARY_MEDIA_TYPE))
def download_weights(transport: AppTransport, sweep_id: SweepId, run_id: RunId) -> Response:
    """Return a finished run's weights as safetensors, with the keys of the model's `state_dict`.

    Under `select: best` these are the weights at the selected point. Otherwise they are the final weights.
    They are averaged if the sweep's metric is an `ema_*` one, and omit a frozen backbone.

    Raises:
        404: The sweep or the run does not exist.
        409: The run is a trial or has not finished, or its checkpoint is missing.
    """
    content = transport.export_weights(sweep_id, run_id)
    return Response(content, headers=_build_headers(f"{sweep_id}-{run_id}.safetensors"), media_type=_BINARY_MEDIA_TYPE)


@router.get("/runs/{run}/optimizer", **_describe_download(_OPTIMIZER_OPERATION_ID, "text/x-python"))
def download_optimizer(transport: AppTransport, sweep_id: SweepId, run_id: RunId) -> Response:
    """Return a run's optimizer and schedules as a Python file that depends only on torch.

    Raises:
        404: The sweep or the run does not exist.
        409: The optimizer is Hessian-free, or the optimizer, the schedule or the training loop is a plug-in.
    """
    content = transport.export_optimizer(sweep_id, run_id)
    return Response(content, headers=_build_headers(f"tuned_{sweep_id}.py"), media_type="text/x-python")
