"""Converts exceptions to an error message and an exit status."""

from typing import Any

import typer
from typer.core import TyperCommand

from headway.errors import Refusal, Unavailable
from headway.filesystem.disk_space import find_disk_full_error
from headway_spaces.errors import SpecError
from headway_workers.redaction import redact_secrets

EXIT_FAILED, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130


class ErrorReportingCommand(TyperCommand):
    """A command that prints expected errors to stderr, redacted and without a traceback."""

    def invoke(self, ctx: Any) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            raise typer.Exit(EXIT_INTERRUPTED) from None
        except (typer.Exit, BrokenPipeError):
            raise
        except Exception as error:
            message, exit_status = _describe_error(error)
            for line in redact_secrets(message).splitlines():
                # An indented line continues the previous one, as in a traceback.
                typer.echo(f"Error: {line}" if line[:1].strip() else line, err=True)
            raise typer.Exit(exit_status) from None


def _describe_error(error: Exception) -> tuple[str, int]:
    """Return the message and exit status for an expected error. Re-raise any other error."""
    if isinstance(error, OSError):
        return str(find_disk_full_error(error) or error), EXIT_FAILED
    if isinstance(error, UnicodeEncodeError):
        return f"{error.object!a} is not UTF-8 text.", EXIT_USAGE
    if isinstance(error, SpecError | Refusal):
        return str(error), EXIT_FAILED if isinstance(error, Unavailable) else EXIT_USAGE

    from pydantic import ValidationError
    from sqlalchemy.exc import ArgumentError, DatabaseError

    if isinstance(error, ValidationError) and error.title == "Settings":
        from headway.settings import get_variable_name

        lines = (f"{get_variable_name(str(detail['loc'][0]))}: {detail['msg']}" for detail in error.errors())
        return "\n".join(lines).replace("Value error, ", ""), EXIT_USAGE
    if isinstance(error, ArgumentError):
        return f"HEADWAY_DATABASE_URL: {error}", EXIT_USAGE
    if isinstance(error, DatabaseError):
        return f"The database cannot be used: {error.orig}", EXIT_FAILED
    raise error
