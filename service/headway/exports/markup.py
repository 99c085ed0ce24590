"""Renders a result's tables as Markdown and LaTeX."""

import re
from collections.abc import Callable
from functools import cache

from headway.reports.tables import Table, build_summary_tables
from headway_spaces.results.models import Result

_STRAIGHT_QUOTE = r"\texttt{\char34}"  # only the typewriter font has this glyph in every encoding


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&#!~$]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _join_lines(lines: list[str]) -> str:
    """Join `lines` with commas, except that a space separates a mean from its interval."""
    return "".join((" " if line.startswith("[") else ", ") + line for line in lines).removeprefix(",").strip()


def _render_markdown_table(table: Table) -> str:
    cells = [table.header, ["---"] * len(table.header), *(list(map(_join_lines, row)) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in cells)
    return "\n\n".join([f"**{_escape_markdown(table.title)}**", body, *map(_escape_markdown, table.footnotes)])


def render_markdown(result: Result) -> str:
    """Return the warnings, tables and notes of `result` as Markdown."""
    warnings = [f"**Warning.** {_escape_markdown(warning)}" for warning in result.warnings]
    tables = map(_render_markdown_table, build_summary_tables(result))
    notes = map(_escape_markdown, result.notes)
    return "\n\n".join([f"## {_escape_markdown(result.name)}", *warnings, *tables, *notes]) + "\n"


@cache
def _load_latex_encoder() -> Callable[[str], str]:
    from pylatexenc.latexencode import UnicodeToLatexEncoder  # slow to import

    return UnicodeToLatexEncoder(unknown_char_policy="replace", unknown_char_warning=False).unicode_to_latex


def _escape_latex(text: str) -> str:
    """Escape `text` and enclose it in braces, so that a preceding line break does not parse a leading [ or *."""
    return "{" + _STRAIGHT_QUOTE.join(map(_load_latex_encoder(), " ".join(text.split()).split('"'))) + "}"


def _render_latex_table(table: Table, name: str, warnings: list[str]) -> str:
    def render_cell(lines: list[str]) -> str:
        content = r"\\".join(map(_escape_latex, lines))
        return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{content}\end{{tabular}}" if lines else ""

    caption = _escape_latex(" ".join([f"{name}. {table.title}.", *table.footnotes, *warnings]))
    body = " \\\\ \\addlinespace\n".join(" & ".join(map(render_cell, row)) for row in table.rows)
    return rf"""\begin{{table}}
\centering\footnotesize\setlength{{\tabcolsep}}{{4pt}}
\caption{caption}
\begin{{tabular}}{{{"l" * len(table.header)}}}
\toprule
{" & ".join(map(_escape_latex, table.header))} \\ \midrule
{body} \\ \bottomrule
\end{{tabular}}
\end{{table}}"""


def render_latex(result: Result) -> str:
    """Return the tables of `result` as LaTeX, with the warnings in the captions."""
    warnings = [f"Warning: {warning}" for warning in result.warnings]
    tables = build_summary_tables(result)
    environments = (_render_latex_table(table, result.name, warnings) for table in tables)
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *environments]) + "\n"
