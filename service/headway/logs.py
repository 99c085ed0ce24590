"""JSON Lines logging with secret redaction. A record about a sweep has the sweep ID in its `sweep` field."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from headway_workers.redaction import redact_secrets

_MAX_LOG_FILE_BYTES = 10 * 2**20


class _RedactingFormatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        return {key: redact_secrets(value) if isinstance(value, str) else value for key, value in log_data.items()}


def create_formatter(process_name: str) -> logging.Formatter:
    """Return a redacting JSON formatter that adds `process_name` to every record."""
    return _RedactingFormatter(
        ["levelname", "name", "message"],
        rename_fields={"levelname": "level", "name": "logger", "exc_info": "traceback"},
        static_fields={"process": process_name},
        timestamp="time",
    )


def create_handlers(log_path: Path, should_echo: bool) -> list[logging.Handler]:
    """Return a rotating file handler and, with `should_echo`, a handler for stderr unless stderr is a terminal.

    Container runtimes collect logs from stderr.
    """
    logging.raiseExceptions = False  # otherwise a full disk prints a traceback for every record
    file_handler = RotatingFileHandler(log_path, maxBytes=_MAX_LOG_FILE_BYTES, backupCount=1, encoding="utf-8")
    return [file_handler, logging.StreamHandler()] if should_echo and not sys.stderr.isatty() else [file_handler]


def configure_logging(handlers: list[logging.Handler], process_name: str) -> None:
    """Replace the root logger's handlers. Headway logs at level INFO, and libraries at level WARNING."""
    for handler in handlers:
        handler.setFormatter(create_formatter(process_name))
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.getLogger("headway").setLevel(logging.INFO)
