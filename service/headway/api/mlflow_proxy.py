"""Reverse proxy for `/mlflow`, which serves the MLflow UI at Headway's address and behind its authentication."""

import asyncio
import posixpath
import time
from collections.abc import Awaitable, Callable

import httpx2
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse
from starlette.background import BackgroundTask

from headway.errors import Unavailable
from headway.mirror import ui_server
from headway.processes.supervisor import SupervisedProcess
from headway.settings import MLFLOW_PATH

_STARTUP_TIMEOUT_S = 60
_REQUEST_TIMEOUT = httpx2.Timeout(120, connect=5)
_PROXIED_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
# Hop-by-hop headers are not forwarded. `AuthMiddleware` has already validated Host, Origin and Authorization.
_HOP_HEADERS = {"host", "origin", "authorization", "connection", "keep-alive", "transfer-encoding", "date", "server"}


def build_embedded_router(server: SupervisedProcess) -> APIRouter:
    """Return a proxy router for the embedded MLflow `server`. Requests wait until its Unix socket exists."""

    async def create_client() -> httpx2.AsyncClient:
        deadline = time.monotonic() + _STARTUP_TIMEOUT_S
        while not (server.scratch_directory and (server.scratch_directory / ui_server.SOCKET_NAME).exists()):
            if server.is_failing or time.monotonic() > deadline:
                raise Unavailable(f"The MLflow UI has not started. See {server.log_path}.")
            await asyncio.sleep(0.1)
        socket_path = str(server.scratch_directory / ui_server.SOCKET_NAME)
        transport = httpx2.AsyncHTTPTransport(uds=socket_path, verify=False, retries=3)  # no TLS
        return httpx2.AsyncClient(base_url=f"http://localhost{MLFLOW_PATH}", transport=transport, trust_env=False)

    return _build_router(create_client)


def build_remote_router(url: str) -> APIRouter:
    """Return a proxy router for the MLflow server at `url`."""
    ssl_context = httpx2.create_ssl_context()  # shared, because creating it is slow

    async def create_client() -> httpx2.AsyncClient:
        return httpx2.AsyncClient(base_url=url, verify=ssl_context)

    return _build_router(create_client)


def _build_router(create_client: Callable[[], Awaitable[httpx2.AsyncClient]]) -> APIRouter:
    """Return a router that forwards each request through a new client from `create_client`."""
    router = APIRouter(include_in_schema=False)

    @router.get(MLFLOW_PATH)
    def redirect_to_index() -> Response:
        return RedirectResponse(f"{MLFLOW_PATH}/")

    @router.api_route(MLFLOW_PATH + "/{rest:path}", methods=_PROXIED_METHODS)  # the path is a Prometheus label
    async def forward_request(request: Request) -> Response:
        if "mlflow/assistant" in posixpath.normpath(request.path_params["rest"]):
            return JSONResponse({"detail": "MLflow's assistant runs commands on the server, so it is disabled."}, 403)
        client = await create_client()
        relative_url = request.scope["raw_path"][1:].partition(b"/")[2] + b"?" + request.scope["query_string"]
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in _HOP_HEADERS]
        body = None if request.method in ("GET", "HEAD") else request.stream()
        try:
            url = client.base_url.copy_with(raw_path=client.base_url.raw_path + relative_url)
            upstream_request = httpx2.Request(request.method, url, headers=headers, content=body)
            upstream_request.extensions["timeout"] = _REQUEST_TIMEOUT.as_dict()
            response = await client.send(upstream_request, stream=True)
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            await client.aclose()
            raise Unavailable(f"The MLflow UI is unreachable: {error}") from error
        response_headers = {name: value for name, value in response.headers.items() if name not in _HOP_HEADERS}
        cleanup = BackgroundTask(client.aclose)
        return StreamingResponse(response.aiter_raw(), response.status_code, response_headers, background=cleanup)

    return router
