"""Builds plain-text tables from a result, for the terminal, the web pages and the exports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from headway.reports.formatting import format_count, format_estimate, format_field_value, format_label
from headway_spaces.results.models import Entry, Published, Result
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import OPEN_SWEEP_STATES, RunState, SweepState

_MAX_COLUMNS = 6
_EDGE_FOOTNOTE = "* on the edge of the grid: a better value may lie beyond it."
_PAIRED_FOOTNOTE = "Paired by seed, with a 95% interval that is not corrected for the selection of the winners."
_MISSED_TARGET_LABEL = "not reached"
_REGRESSION_LABEL = "worse than before training"


@dataclass(frozen=True)
class Table:
    """A table that is independent of the output format."""

    title: str
    header: list[str]
    rows: list[list[list[str]]]  # [row][column][line]
    footnotes: list[str]


def _format_published(reference: Published) -> str:
    return f"{'≈ ' if reference.differs else ''}paper {reference.value:g}"


def _format_tuned_values(entry: Entry, exclude: str | None = None) -> str:
    labels = {name: format_label({name: value}) for name, value in entry.displayed_values.items() if name != exclude}
    return ", ".join(label + ("*" if name in entry.on_edge else "") for name, label in labels.items())


def _format_missing_mean(state: RunState, metric: str) -> str:
    if state is not RunState.FINISHED:
        return state.value
    return _MISSED_TARGET_LABEL if metric == UPDATES_TO_TARGET else "undefined"


def _format_score(entry: Entry, metric: str) -> list[str]:
    if entry.mean is None:
        return [_format_missing_mean(entry.state, metric)]
    # A separate line for the interval reduces the column width.
    lines = [*format_estimate(entry.mean, entry.ci95).split(" ", 1), _format_tuned_values(entry, exclude="mu_max")]
    if entry.worse_than_initial:
        lines.append(_REGRESSION_LABEL)
    if entry.fresh and entry.fresh.mean is not None:
        lines.append(f"fresh {format_estimate(entry.fresh.mean, entry.fresh.ci95)}")
    if (before_finish := entry.metrics.get(f"{metric}_before_finish")) is not None:
        lines.append(f"before finish {before_finish.mean:.4g}")
    suffixes = {metric: "", f"{metric}_before_finish": " before"} if before_finish else {metric: ""}
    references = (reference for reference in entry.published if reference.metric in suffixes)
    return list(filter(None, lines)) + [
        _format_published(reference) + suffixes[reference.metric] for reference in references
    ]


def _format_caption(result: Result) -> str:
    entries = [entry for entry in result.table if entry.mean is not None] or result.table
    seed_counts = sorted({entry.n_seeds for entry in entries})
    seed_range = f"{seed_counts[0]} to {seed_counts[-1]}" if len(seed_counts) > 1 else str(seed_counts[0])
    statistic = "1 seed" if seed_counts == [1] else f"mean [95% interval] over {seed_range} seeds"
    select = result.select
    selection = f"mean of the last {select['mean_of_last']} points" if isinstance(select, dict) else f"{select} point"
    if result.metric == UPDATES_TO_TARGET:
        return f"{result.metric} ({result.goal}; {statistic})"
    return f"{result.metric} ({result.goal}; {selection}; {statistic})"


def _describe_target(result: Result) -> list[str]:
    if not (target := result.target):
        return []
    condition = f"{target.metric} {'≤' if target.goal == 'minimize' else '≥'} {format_field_value(target.value)}"
    return [f"{UPDATES_TO_TARGET}: the first evaluation with {condition}. A mean requires every seed to reach it."]


def _describe_missing_cells(result: Result) -> list[str]:
    """Return the footnotes for an incomplete sweep and for the cells that a race stopped."""
    notes, cells_text = [], format_count(len(result.cells), "cell")
    if result.state is not SweepState.SUCCEEDED:
        verb = "is" if result.state in OPEN_SWEEP_STATES else "was" if result.state is SweepState.CANCELLED else "has"
        scored_count = sum(cell.mean is not None for cell in result.cells)
        notes.append(f"The sweep {verb} {result.state}: this compares {scored_count:,} of {cells_text}.")
    if result.n_stopped:
        notes.append(f"The race stopped {result.n_stopped:,} of {cells_text} early; those cannot win or tie.")
    return notes


def _build_footnotes(entries: Sequence[Entry], result: Result) -> list[str]:
    notes = _describe_missing_cells(result)
    if any(set(entry.on_edge) - {"mu_max"} for entry in entries):
        notes.append(_EDGE_FOOTNOTE)
    published_values = (value for entry in entries if entry.mean is not None for value in entry.published)
    references = [reference for reference in published_values if reference.metric == result.metric]
    if references:
        notes.append(f"paper: {'; '.join(dict.fromkeys(reference.source for reference in references))}.")
    if differences := dict.fromkeys(label for reference in references for label in reference.differs):
        notes.append(f"≈ not the same quantity: this sweep differs from the paper in {', '.join(differences)}.")
    return notes


def _get_column(entry: Entry) -> float | None:
    return entry.mu_max if entry.has_momentum else None


def build_paper_table(result: Result) -> Table:
    """Return a row per configuration and a column per mu_max or, above `_MAX_COLUMNS`, a row per entry."""
    momenta = sorted({entry.mu_max or 0.0 for entry in result.table if entry.has_momentum})
    subject = "ε" if any(cell.epsilon is not None for cell in result.cells) else "cell"
    title = f"Best {subject}{' for each μ_max' if momenta else ''}, by {_format_caption(result)}"
    footnotes = _build_footnotes(result.table, result)
    if not momenta:
        rows = [[[format_label(entry.configuration)], _format_score(entry, result.metric)] for entry in result.table]
        return Table(title, ["configuration", result.metric], rows, footnotes)
    if len(momenta) > _MAX_COLUMNS:
        indices = {repr(entry.configuration): index for index, entry in enumerate(result.best)}
        rows = []
        for entry in sorted(result.table, key=lambda entry: (indices[repr(entry.configuration)], entry.mu_max or 0)):
            label, score = format_label(entry.configuration), _format_score(entry, result.metric)
            rows.append([[label], [format_field_value(_get_column(entry))], score])
        return Table(title, ["configuration", "μ_max", result.metric], rows, footnotes)
    grid: dict[tuple[str, str], dict[float | None, list[str]]] = defaultdict(dict)
    for entry in result.table:
        row = {key: value for key, value in entry.configuration.items() if key != "mu_max"}
        grid[format_label(row), repr(row)][_get_column(entry)] = _format_score(entry, result.metric)
    columns = momenta if all(entry.has_momentum for entry in result.table) else [None, *momenta]
    rows = [[[name], *(scores.get(mu, []) for mu in columns)] for (name, _), scores in grid.items()]
    return Table(title, ["μ_max", *map(format_field_value, columns)], rows, footnotes)


def has_paper_table(result: Result) -> bool:
    """Return whether the momentum table applies. It does not if every cell is a plug-in's without momentum."""
    return any(cell.mu_max is not None for cell in result.cells)


def build_summary_tables(result: Result) -> list[Table]:
    """Return the momentum table, if it applies, and the winners table."""
    return [*([build_paper_table(result)] if has_paper_table(result) else []), build_winners_table(result)]


def _build_annotations(entry: Entry, metric: str) -> list[str]:
    annotations = [_REGRESSION_LABEL] if entry.worse_than_initial else []
    if entry.n_reached is not None and entry.n_reached < entry.n_seeds and (entry.n_reached or entry.mean is not None):
        scope = "at most " if entry.mean is None else ""
        annotations.append(f"target reached on {scope}{entry.n_reached:,} of {format_count(entry.n_seeds, 'seed')}")
    if fresh := entry.fresh:
        state = _format_missing_mean(fresh.state, metric)
        score = state if fresh.mean is None else format_estimate(fresh.mean, fresh.ci95)
        annotations.append(f"on {format_count(fresh.n_seeds, 'fresh seed')}: {score}")
    if entry.tied_with:
        suffix = f" and {len(entry.tied_with) - 1} more" if len(entry.tied_with) > 1 else ""
        values = dict(entry.tied_with[0])
        if not (entry.has_momentum or values.get("mu_max")):
            values.pop("mu_max", None)
        annotations.append(f"tied with {format_label(values)}{suffix}")
    if entry.diverged and entry.state is not RunState.DIVERGED:
        annotations.append(f"{format_count(len(entry.diverged), 'cell')} diverged")
    if entry.undefined:
        outcome = "missed the target" if metric == UPDATES_TO_TARGET else "undefined"
        annotations.append(f"{format_count(len(entry.undefined), 'cell')} {outcome}")
    if entry.n_stopped:
        annotations.append(f"{format_count(entry.n_stopped, 'cell')} stopped")
    return annotations


def sort_winners(result: Result) -> list[Entry]:
    """Return each configuration's winner, best first."""
    ranks = {repr(row.configuration): index for index, row in enumerate(result.ranking)}
    return sorted(result.best, key=lambda entry: ranks.get(repr(entry.configuration), len(ranks)))


def build_winners_table(result: Result) -> Table:
    """Return a row for each configuration's winner, best first."""
    rows = []
    for entry in sort_winners(result):
        metric_lines = [f"{name} {value.mean:.4g}" for name, value in entry.metrics.items() if name != result.metric]
        score = _format_score(entry, result.metric) if entry.mean is None else [format_estimate(entry.mean, entry.ci95)]
        winner = [] if entry.mean is None else [_format_tuned_values(entry)]
        details = metric_lines + _build_annotations(entry, result.metric)
        rows.append([[format_label(entry.configuration)], winner, score, details])
    notes = _describe_missing_cells(result) + ([_EDGE_FOOTNOTE] if any(entry.on_edge for entry in result.best) else [])
    notes += _describe_target(result)
    header = ["configuration", "winner", result.metric, "also"]
    return Table(f"Winners, by {_format_caption(result)}", header, rows, notes)


def build_ranking_table(result: Result) -> Table:
    """Return each configuration's rank and its difference from rank 1."""
    rows = []
    for row in result.ranking:
        text = _MISSED_TARGET_LABEL if row.difference is None else format_estimate(row.difference, row.difference_ci95)
        rows.append([[str(row.rank)], [format_label(row.configuration)], [text] if row.rank > 1 else []])
    notes = [_PAIRED_FOOTNOTE] if any(row.difference_ci95 for row in result.ranking) else []
    return Table(f"Difference in {result.metric} from the first", ["rank", "configuration", "difference"], rows, notes)
