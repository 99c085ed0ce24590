"""Prints documents as UTF-8, and transliterates other text for streams with a different encoding."""

import codecs
import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

_ERROR_HANDLER = "headway.transliterate"
_TRANSLITERATIONS = {"μ": "mu", "ε": "epsilon", "×": "x", "±": "+/-", "–": "-", "…": "...", "≤": "<=", "≥": ">="}


def _transliterate_character(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff":  # an undecodable byte of a file name
        return character.encode(errors="surrogateescape"), error.start + 1
    return _TRANSLITERATIONS.get(character) or ascii(character)[1:-1], error.start + 1


codecs.register_error(_ERROR_HANDLER, _transliterate_character)


def configure_streams() -> None:
    """Make stdout and stderr transliterate or escape the characters that they cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ERROR_HANDLER)


def transliterate_text(text: str, encoding: str) -> str:
    """Return `text` as a configured stream will write it, so that a table's column widths are correct."""
    return text.encode(encoding, _ERROR_HANDLER).decode(encoding, "replace")


def print_document(text: str, should_append_newline: bool = True) -> None:
    """Write a document such as JSON or CSV to stdout as UTF-8, because transliteration would change the data."""
    typer.echo(text.encode(), nl=should_append_newline)


def print_model[T: "BaseModel"](model: T, show_text: Callable[[T], None], as_json: bool) -> None:
    """Print `model` as JSON if `as_json` is set, and otherwise with `show_text`."""
    if as_json:
        print_document(model.model_dump_json())
    else:
        show_text(model)
