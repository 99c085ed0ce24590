"""Terminal output of results, plans and catalogs. Results go to stdout, and diagnostics to stderr."""

from collections.abc import Iterable, Sequence

import pydantic_core
import typer
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from headway.catalog import BenchmarkInfo, KindInfo, PluginInfo, PresetInfo
from headway.cli.encoding import transliterate_text
from headway.cli.errors import EXIT_FAILED
from headway.reports import summaries
from headway.reports.formatting import format_count, format_inline_yaml, replace_unprintable
from headway.reports.tables import Table, build_summary_tables
from headway.schemas import Status
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import SweepState

_MAX_TABLE_ROWS = 60
_NON_TERMINAL_WIDTH = 200


def create_console(stderr: bool = False) -> Console:
    """Return a console with markup disabled, so that user-supplied text is printed verbatim."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _NON_TERMINAL_WIDTH
    return console


def exit_unless_succeeded(status: Status, result: Result) -> None:
    """Print the error and its traceback, and exit with status 1, if the sweep failed or was cancelled."""
    if status.state is not SweepState.SUCCEEDED:
        console = create_console(stderr=True)
        console.print(f"Error: {replace_unprintable(status.error or 'The sweep was cancelled.')}", soft_wrap=True)
        for line in summaries.find_traceback(result).splitlines():
            console.print(f"  {replace_unprintable(line)}", soft_wrap=True)
        console.print(f"To train the remaining runs, run: headway resume {status.id}")
        raise typer.Exit(EXIT_FAILED)


def show_warnings(warnings: Iterable[str], notes: Iterable[str], console: Console) -> None:
    for warning in warnings:
        console.print(f"Warning: {replace_unprintable(warning)}", style="yellow", soft_wrap=True)
    for note in notes:
        console.print(f"Note: {replace_unprintable(note)}", style="dim", soft_wrap=True)


def show_table(table: Table, console: Console, max_rows: int = _MAX_TABLE_ROWS) -> None:
    """Print the title, the first `max_rows` rows and the footnotes of `table`."""

    def format_lines(lines: list[str]) -> str:
        return transliterate_text("\n".join(map(replace_unprintable, lines)), console.encoding)

    is_multiline = any(len(cell) > 1 for row in table.rows for cell in row)
    box_style = box.HORIZONTALS if is_multiline else box.SIMPLE_HEAD
    rich_table = RichTable(box=box_style, show_lines=is_multiline, pad_edge=False, collapse_padding=False)
    for heading in table.header:
        rich_table.add_column(format_lines([heading]), overflow="fold")
    for row in table.rows[:max_rows]:
        rich_table.add_row(*map(format_lines, row))
    if table.title:
        console.print(replace_unprintable(table.title), style="bold")
    console.print(rich_table)
    if len(table.rows) > max_rows:
        console.print(f"{format_count(len(table.rows) - max_rows, 'more row')}: see --json.", style="dim")
    for footnote in table.footnotes:
        console.print(replace_unprintable(footnote), style="dim")


def show_result(result: Result) -> None:
    """Print the tables, the outcome, the warnings and the notes of `result`."""
    console = create_console()
    for table in build_summary_tables(result):
        console.print()
        show_table(table, console)
    console.print(f"\n{summaries.format_outcome(result)}")
    show_warnings(result.warnings, result.notes, console)


def show_plan(plan: PlanSummary) -> None:
    """Print the size, the settings, the estimates and the warnings of `plan`."""
    console = create_console()
    console.print(summaries.format_plan_heading(plan), style="bold")
    show_table(summaries.build_plan_table(plan), console)
    for sentence in summaries.format_plan_details(plan):
        console.print(sentence)
    show_warnings(plan.warnings, plan.notes, console)


def show_catalog(items: Sequence[KindInfo | PluginInfo | PresetInfo], as_json: bool) -> None:
    """Print `items` as JSON, or as a table of names and descriptions."""
    if as_json:
        typer.echo(pydantic_core.to_json(items))
        return
    rows = []
    for item in items:
        lines = [item.summary]
        if isinstance(item, KindInfo) and item.options:
            defaults = {name: option.default for name, option in item.options.items()}
            lines.append(f"options: {format_inline_yaml(defaults)}")
        if isinstance(item, BenchmarkInfo):
            lines.append(f"metrics: {', '.join(item.metrics)}")
        if isinstance(item, PluginInfo):
            lines = [*filter(None, lines), f"plug-in: {item.plugin}"]
        rows.append([[item.name], lines])
    show_table(Table("", ["name", "description"], rows, []), create_console())
