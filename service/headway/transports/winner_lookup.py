"""Resolves a rank, a seed and a benchmark to a run ID."""

from headway.errors import Conflict, NotFound
from headway_spaces.results.models import Result


def find_winning_run(result: Result, rank: int = 1, seed: int | None = None, benchmark: str | None = None) -> int:
    """Return the ID of a run of the winner whose configuration has the 1-based `rank`.

    Raises:
        Conflict: The sweep has no winner, or it has several benchmarks and `benchmark` is not one of them.
        NotFound: `rank` is out of range, or the winner has no run with `seed`.
    """
    ranked_winners = [row for row in result.ranking if row.mean is not None]
    if not ranked_winners:
        reason = next((entry.error for entry in result.best if entry.undefined), "")
        raise Conflict(f"Sweep {result.id} has no winner: none of its cells has a mean. {reason}".rstrip())
    benchmark_names = list(dict.fromkeys(str(entry.configuration.get("benchmark")) for entry in result.best))
    if len(benchmark_names) > 1 and benchmark not in benchmark_names:
        choices = ", ".join(benchmark_names)
        raise Conflict(f"Each benchmark has a separate winner. Set --benchmark (benchmark=) to one of: {choices}.")
    ranking = [row for row in ranked_winners if row.configuration.get("benchmark", benchmark) == benchmark]
    if not 1 <= rank <= len(ranking):
        raise NotFound(f"Sweep {result.id} has no rank {rank}; expected 1 to {len(ranking)}.")
    configuration = ranking[rank - 1].configuration
    first_run_id = next(entry for entry in result.best if entry.configuration == configuration).run_ids[0]
    cell = next(cell for cell in result.cells if any(run.id == first_run_id for run in cell.runs))
    run_ids = {run.seed: run.id for run in (*cell.runs, *cell.fresh_runs)}
    if seed is not None and seed not in run_ids:
        raise NotFound(f"The winner has no run with seed {seed}; expected one of {', '.join(map(str, run_ids))}.")
    return first_run_id if seed is None else run_ids[seed]
