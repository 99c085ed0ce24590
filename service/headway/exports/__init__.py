"""Export formats of a sweep's result. Every format escapes user-supplied text."""

from collections.abc import Callable
from typing import NamedTuple

from headway.exports.markup import render_latex, render_markdown
from headway.exports.tabular import render_cells_csv
from headway_spaces.results.models import Result


class Format(NamedTuple):
    """The serializer and media type of an export format."""

    write: Callable[[Result], str]
    media_type: str


FORMATS = {
    "json": Format(Result.model_dump_json, "application/json"),
    "csv": Format(render_cells_csv, "text/csv"),
    "markdown": Format(render_markdown, "text/markdown"),
    "latex": Format(render_latex, "text/x-tex"),
}
FILE_NAMES = {"csv": "cells.csv", "markdown": "tables.md", "latex": "tables.tex"}
