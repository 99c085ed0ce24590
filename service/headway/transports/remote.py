"""The transport that calls a server's REST API."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx2
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from headway.errors import ERRORS_BY_STATUS, Refusal, Unavailable, build_sweep_not_found
from headway.schemas import Cluster, RunView, Status, StatusPage
from headway.sweeps.idempotency import encode_key_header
from headway.transports.base import Functions, Transport
from headway_spaces.errors import Problem, SpecError
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import SweepState

USER_HEADER = "Headway-User"  # percent-encoded UTF-8

_is_unavailable = retry_if_exception_type(Unavailable)
_add_retries = retry(retry=_is_unavailable, stop=stop_after_attempt(3), wait=wait_fixed(1), reraise=True)


class RemoteTransport(Transport):
    """Sends requests to the server at `url`, and converts error responses back to exceptions."""

    transient_errors = (Unavailable,)

    def __init__(self, url: str, token: str | None) -> None:
        self._display_url = str(httpx2.URL(url).copy_with(userinfo=b"")).rstrip("/")  # without credentials
        headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        self._http_client = httpx2.Client(base_url=url, headers=headers, timeout=httpx2.Timeout(300, connect=10))

    def close(self) -> None:
        self._http_client.close()

    def plan_sweep(self, spec: bytes, functions: Functions = ()) -> PlanSummary:
        _reject_functions(functions)
        return PlanSummary.model_validate_json(self._send_request("POST", "plans", content=spec))

    def submit_sweep(
        self, spec: bytes, user: str | None = None, idempotency_key: str | None = None, functions: Functions = ()
    ) -> Status:
        _reject_functions(functions)
        # Always send a key, so that a retry after a lost response cannot create a second sweep.
        headers = {b"Idempotency-Key": encode_key_header(idempotency_key or uuid.uuid4().hex)}
        return _add_retries(self._request_status)("POST", "sweeps", user, spec, headers)

    def get_status(self, sweep_id: str) -> Status:
        return self._request_status("GET", _build_path(sweep_id))

    def list_sweeps(
        self, limit: int = 50, offset: int = 0, state: SweepState | None = None, owner: str | None = None
    ) -> StatusPage:
        content = self._send_request("GET", "sweeps", limit=limit, offset=offset, state=state, owner=owner)
        page = StatusPage.model_validate_json(content)
        page.items = [self._resolve_mlflow_url(status) for status in page.items]
        return page

    def get_result(self, sweep_id: str) -> Result:
        return Result.model_validate_json(self._send_request("GET", f"{_build_path(sweep_id)}/result"))

    def get_run(self, sweep_id: str, run_id: int) -> RunView:
        return RunView.model_validate_json(self._send_request("GET", f"{_build_path(sweep_id)}/runs/{run_id:d}"))

    def iter_curves_csv(self, sweep_id: str) -> Iterator[str]:
        with self._open_response("GET", f"{_build_path(sweep_id)}/curves") as response:
            yield from response.iter_text()

    def export_weights(self, sweep_id: str, run_id: int) -> bytes:
        return self._send_request("GET", f"{_build_path(sweep_id)}/runs/{run_id:d}/weights")

    def export_optimizer(self, sweep_id: str, run_id: int) -> str:
        return self._send_request("GET", f"{_build_path(sweep_id)}/runs/{run_id:d}/optimizer").decode()

    def export_report_archive(self, sweep_id: str) -> bytes:
        return self._send_request("GET", f"{_build_path(sweep_id)}/files")

    def get_cluster(self) -> Cluster:
        return Cluster.model_validate_json(self._send_request("GET", "cluster"))

    def cancel_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        return self._request_status("POST", f"{_build_path(sweep_id)}/cancel", user, force=force)

    def resume_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        return self._request_status("POST", f"{_build_path(sweep_id)}/resume", user, force=force)

    def extend_sweep(
        self, sweep_id: str, extension: bytes, user: str | None = None, force: bool = False, functions: Functions = ()
    ) -> Status:
        _reject_functions(functions)
        return self._request_status("POST", f"{_build_path(sweep_id)}/extend", user, extension, force=force)

    def delete_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> None:
        self._send_request("DELETE", _build_path(sweep_id), user, force=force)

    def _request_status(self, *args: Any, **kwargs: Any) -> Status:
        return self._resolve_mlflow_url(Status.model_validate_json(self._send_request(*args, **kwargs)))

    def _resolve_mlflow_url(self, status: Status) -> Status:
        if status.mlflow_url and status.mlflow_url.startswith("/"):
            status.mlflow_url = self._display_url + status.mlflow_url
        return status

    def _send_request(self, *args: Any, **kwargs: Any) -> bytes:
        with self._open_response(*args, **kwargs) as response:
            return response.read()

    @contextmanager
    def _open_response(
        self,
        method: str,
        path: str,
        user: str | None = None,
        content: bytes | None = None,
        headers: dict[bytes, bytes] | None = None,
        **query: Any,
    ) -> Iterator[httpx2.Response]:
        """Send a request and yield its streaming response. Falsy `query` values are omitted."""
        headers = (headers or {}) | ({USER_HEADER.encode(): quote(user).encode()} if user else {})
        url, params = f"/v1/{path}", {name: value for name, value in query.items() if value}
        try:
            with self._http_client.stream(method, url, content=content, headers=headers, params=params) as response:
                is_attachment = "content-disposition" in response.headers
                if not (response.is_success and (_is_json(response) or is_attachment or response.status_code == 204)):
                    raise self._build_error(response)
                yield response
        except httpx2.TransportError as error:
            raise Unavailable(f"The server at {self._display_url} is unreachable: {error}") from error

    def _build_error(self, response: httpx2.Response) -> Exception:
        if response.status_code == 401:
            return Refusal(f"The server at {self._display_url} requires a valid token. Set HEADWAY_TOKEN.")
        body = response.json() if b'"errors":' in response.read() and _is_json(response) else {}
        if body.get("errors"):
            first_problem, *other_problems = (Problem(**problem) for problem in body["errors"])
            return SpecError(first_problem.field, first_problem.message, *other_problems)
        status_line = f"{response.status_code} {response.reason_phrase}"
        fallback_message = f"Unexpected response from {self._display_url}: {status_line}. Is it a Headway server?"
        error_class = ERRORS_BY_STATUS.get(response.status_code, Unavailable if response.is_server_error else Refusal)
        return error_class(body.get("detail", fallback_message))


def _reject_functions(functions: Functions) -> None:
    if functions:
        plugin = functions[0]
        subject = f"The function {plugin.address.function}()" if plugin.pickled else plugin.location
        hint = f"Save it as a file in the server's HEADWAY_PLUGIN_DIR and write {plugin.name!r} in the spec"
        raise Refusal(f"{subject} cannot be sent to a server. {hint}, or use a local home.")


def _is_json(response: httpx2.Response) -> bool:
    return response.headers.get("content-type") == "application/json"


def _build_path(sweep_id: str) -> str:
    if not sweep_id.isalnum():
        raise build_sweep_not_found(sweep_id)
    return f"sweeps/{sweep_id}"
