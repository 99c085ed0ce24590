"""Token authentication and cross-origin protection."""

import base64
import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AuthMiddleware:
    """Requires `token` on every route except `/healthz`. Without a token, requires a loopback `Host` header.

    A browser sends the token as the HTTP Basic password, and then also attaches it to cross-site requests.
    Cross-origin requests are therefore rejected with or without a token.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_protected = scope["type"] == "http" and scope["path"] != "/healthz"
        error_response = self._check_headers(Headers(scope=scope)) if is_protected else None
        await (error_response or self._app)(scope, receive, send)

    def _check_headers(self, headers: Headers) -> JSONResponse | None:
        """Return an error response, or None if the request is allowed."""
        host = headers.get("host", "")
        try:
            hostname, origin = urlsplit(f"//{host}").hostname or "", urlsplit(headers.get("origin", f"//{host}")).netloc
        except ValueError:
            hostname, origin = "", None
        if origin != host:
            return _build_error_response(403, "Cross-origin requests are not allowed: Origin must match Host.")
        if not self._token and not is_loopback(hostname):  # DNS rebinding would pass the origin check
            return _build_error_response(403, "Without HEADWAY_TOKEN, Host must be localhost or a loopback address.")
        if not self._token or secrets.compare_digest(_extract_token(headers), self._token.encode()):
            return None
        detail = "Send the token as 'Authorization: Bearer ...'. In a browser, enter it as the password."
        response = _build_error_response(401, detail)
        for challenge in ('Basic realm="Headway", charset="UTF-8"', "Bearer"):  # Chromium needs separate headers
            response.headers.append("WWW-Authenticate", challenge)
        return response


def _build_error_response(status_code: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail, "errors": []}, status_code)


def _extract_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
