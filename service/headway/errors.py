"""Exceptions shared by the REST API, the CLI and the Python client."""

from headway_spaces.errors import format_value


class Refusal(Exception):
    """A request was rejected or could not be served. An invalid spec raises `SpecError` instead.

    Attributes:
        status: The HTTP status code of the error.
    """

    status = 400


class Forbidden(Refusal):
    """The sweep has another owner, or the request's origin or host is not allowed."""

    status = 403


class NotFound(Refusal):
    """The requested sweep, run, preset or file does not exist."""

    status = 404


class Conflict(Refusal):
    """The request conflicts with the current state of a sweep, a run or a file."""

    status = 409


class TooLarge(Refusal):
    """The request body exceeds the size limit."""

    status = 413


class QueueFull(Refusal):
    """The queue has no capacity for the additional runs."""

    status = 429


class Unavailable(Refusal):
    """The server or one of its dependencies is unavailable. A retry may succeed."""

    status = 503


class SweepFailed(Exception):
    """Raised by `Sweep.wait` and `Client.run` if the sweep failed or was cancelled."""


ERRORS_BY_STATUS = {error_class.status: error_class for error_class in Refusal.__subclasses__()}


def build_sweep_not_found(sweep_id: str) -> NotFound:
    """Return the error for an unknown `sweep_id`."""
    return NotFound(f"There is no sweep {format_value(sweep_id)}.")
