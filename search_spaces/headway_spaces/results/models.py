"""REST models of a sweep's result. Fields named in `tune` appear next to `mu_max` and `epsilon`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from headway_spaces.planning.backends import BackendChoice
from headway_spaces.spec.target import Target
from headway_spaces.states import RunState, SweepState

Interval = tuple[float, float]


class RunResult(BaseModel):
    """The outcome of one run: a cell trained with one seed."""

    id: int = Field(description="The run id.")
    seed: int = Field(description="The random seed.")
    state: RunState = Field(description="The run state.")
    updates: int = Field(description="The number of completed updates.")
    cached: bool = Field(description="Whether the run reused the training of an identical run.")
    metrics: dict[str, float | None] = Field(description="Metric values by name; null where a metric is undefined.")
    initial_value: float | None = Field(None, description="The sweep's metric at update 0, on the evaluation subset.")
    mlflow_run_id: str | None = Field(description="The id of the mirrored MLflow run, if there is one.")
    error: str | None = Field(description="The error message and traceback of a failed run.")
    fresh: bool = Field(False, exclude=True, description="Whether the seed was added after the cell had won.")


class CellSummary(BaseModel):
    """The hyperparameters and score of one cell. Other tuned hyperparameters are additional fields."""

    model_config = ConfigDict(extra="allow")

    configuration: dict[str, Any] = Field(description="The swept values that are not tuned, such as the optimizer.")
    mu_max: float | None = Field(
        description="The maximum momentum; null if a plug-in has none, or if it varies in a group with no winner."
    )
    epsilon: float | None = Field(description="The learning rate; null if a plug-in has none, or without a winner.")
    has_momentum: bool = Field(True, description="Whether `mu_max` applies to the optimizer or the trial.")
    state: RunState = Field(description="The combined state of the runs.")
    mean: float | None = Field(description="The mean of the sweep's metric over the compared seeds, if defined.")
    ci95: Interval | None = Field(description="The 95% confidence interval of `mean`; null with fewer than two seeds.")
    error: str | None = Field(None, description="The first run error, or the reason why the metric is undefined.")
    n_reached: int | None = Field(None, description="The number of seeds that reached `target`; null without a target.")

    @property
    def tuned_values(self) -> dict[str, Any]:
        """The values of the tuned hyperparameters, without a null `mu_max` or `epsilon`."""
        values = {"mu_max": self.mu_max, "epsilon": self.epsilon}
        return {name: value for name, value in values.items() if value is not None} | (self.model_extra or {})

    @property
    def displayed_values(self) -> dict[str, Any]:
        """`tuned_values`, without the `mu_max` of an optimizer that has no momentum."""
        return {name: value for name, value in self.tuned_values.items() if name != "mu_max" or self.has_momentum}

    @property
    def swept_values(self) -> dict[str, Any]:
        """The values of the configuration and of the tuned hyperparameters."""
        return self.configuration | self.tuned_values


class CellResult(CellSummary):
    """A cell with its runs."""

    compared_seeds: list[int] = Field([], description="The seeds included in `mean`.")
    runs: list[RunResult] = Field(description="The runs that are used to select the winner.")
    fresh_runs: list[RunResult] = Field([], description="The runs on seeds that were added after the cell had won.")

    @property
    def compared_runs(self) -> list[RunResult]:
        """The runs included in `mean`."""
        seeds = set(self.compared_seeds)
        return [run for run in self.runs if run.seed in seeds]


class Estimate(BaseModel):
    """The mean of a metric over seeds, with its confidence interval."""

    mean: float = Field(description="The mean over the compared seeds.")
    ci95: Interval | None = Field(description="The 95% confidence interval of `mean`; null with fewer than two seeds.")


class Fresh(BaseModel):
    """A winner's score on seeds that were not used to select it, and therefore free of selection bias."""

    state: RunState = Field(description="The combined state of the fresh runs.")
    n_seeds: int = Field(description="The number of fresh seeds in `mean`, or of all fresh runs if `mean` is null.")
    mean: float | None = Field(description="The mean of the sweep's metric over the finished fresh runs, if defined.")
    ci95: Interval | None = Field(description="The 95% confidence interval of `mean`; null with fewer than two seeds.")


class Published(BaseModel):
    """The value that a paper reports for the same table entry."""

    metric: str = Field(description="The metric name.")
    value: float = Field(description="The published value.")
    source: str = Field(description="The paper and table number.")
    differs: list[str] = Field(description="The settings in which this sweep differs from the paper's protocol.")


class Entry(CellSummary):
    """The winner of a group of cells: a configuration, or a configuration at one `mu_max`."""

    n_seeds: int = Field(description="The number of seeds in `mean`, or of runs per cell if there is no winner.")
    tied_with: list[dict[str, Any]] = Field(description="The cells that are not significantly worse than the winner.")
    on_edge: list[str] = Field(description="The tuned fields whose winning value is the lowest or highest evaluated.")
    diverged: list[dict[str, Any]] = Field(description="The cells with a diverged run.")
    metrics: dict[str, Estimate] = Field(description="Each metric that is defined on all of the compared seeds.")
    published: list[Published] = Field(description="The published values for this entry.")
    run_ids: list[int] = Field(description="The ids of the runs included in `mean`.")
    fresh: Fresh | None = Field(None, description="The winner's score on fresh seeds, if there are any.")
    undefined: list[dict[str, Any]] = Field([], description="The cells with a run whose selected value is null.")
    n_stopped: int = Field(0, description="The number of cells in the group that a race stopped.")
    worse_than_initial: bool = Field(False, description="Whether a run of the winner is worse than at update 0.")


class Ranked(CellSummary):
    """A configuration's winner, ranked among the winners on the same benchmark."""

    rank: int = Field(description="The rank, starting at 1 for the best.")
    difference: float | None = Field(description="`mean` minus the mean of rank 1; null if `target` is not reached.")
    difference_ci95: Interval | None = Field(description="The 95% confidence interval of the paired differences.")


class Result(BaseModel):
    """The result of a sweep, which is partial until the sweep has succeeded."""

    id: str = Field(description="The sweep id.")
    name: str = Field(description="The sweep name.")
    state: SweepState = Field(description="The sweep state.")
    metric: str = Field(description="The metric by which cells are ranked.")
    goal: str = Field(description="`minimize` or `maximize`.")
    select: str | dict[str, int] = Field(description="The points that score a run: `last`, `best` or `mean_of_last`.")
    target: Target | None = Field(None, description="The threshold that defines `updates_to_target`, if there is one.")
    search: str = Field(description="The name of the search algorithm.")
    backends: dict[str, BackendChoice] = Field(description="The training backend of each benchmark.")
    updates_trained: int = Field(description="The number of updates trained for this sweep, excluding reused ones.")
    n_stopped: int = Field(0, description="The number of cells that a race stopped.")
    warnings: list[str] = Field(description="Warnings about the spec and the results.")
    notes: list[str] = Field(description="Informational messages.")
    error: str | None = Field(description="The error message of a failed sweep.")
    cells: list[CellResult] = Field(description="All cells, with their runs.")
    table: list[Entry] = Field(description="The winner of each configuration at each `mu_max`.")
    best: list[Entry] = Field(description="The winner of each configuration.")
    ranking: list[Ranked] = Field(description="The winners of the configurations, best first for each benchmark.")
