"""Route parameters, FastAPI dependencies and the error response model."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query, Request
from pydantic import BaseModel, Field

from headway.errors import TooLarge
from headway.transports.local import LocalTransport
from headway.transports.remote import USER_HEADER
from headway_spaces import limits
from headway_spaces.errors import Problem, SpecError
from headway_spaces.spec.model import SETTINGS
from headway_spaces.spec.validators import parse_scalar


class Refused(BaseModel):
    """The body of an error response."""

    detail: str = Field(description="The error message.")
    errors: list[Problem] = Field(default=[], description="For status 422, the error in each invalid field.")


def describe_errors(*status_codes: int) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument that documents `status_codes` as error responses of a route."""
    return {status_code: {"model": Refused} for status_code in status_codes}


def _get_transport(request: Request) -> LocalTransport:
    return request.app.state.transport


async def _read_spec_body(request: Request) -> bytes:
    """Read the body regardless of its Content-Type, which curl sets to form data by default."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.MAX_SPEC_BYTES:
            raise TooLarge(f"A spec may have at most {limits.MAX_SPEC_BYTES:,} bytes.")
    return bytes(body)


_UserHeader = Annotated[str, Header(alias=USER_HEADER, description="The caller's name, percent-encoded.")]


def _parse_user_header(encoded_user: _UserHeader = "") -> str | None:
    if "\0" in (user := unquote(encoded_user)):
        raise SpecError(USER_HEADER, "must not contain a NUL character.")
    return parse_scalar(USER_HEADER, user, SETTINGS["owner"]) if user else None


SweepId = Annotated[str, Path(alias="id", description="The sweep ID.")]
RunId = Annotated[int, Path(alias="run", description="The run ID, as listed in the sweep's result.")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="Number of items to skip.")]
Force = Annotated[bool, Query(description="Skip the ownership check.")]
User = Annotated[str | None, Depends(_parse_user_header)]
AppTransport = Annotated[LocalTransport, Depends(_get_transport)]
SpecBody = Annotated[bytes, Depends(_read_spec_body)]
