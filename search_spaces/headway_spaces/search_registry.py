"""Maps each search name to its implementation in `headway_spaces.searches`, as `module:function`."""

SEARCHES = {
    "grid": "grid:plan_grid_round",
    "race": "race:plan_race_round",
    "random": "grid:plan_grid_round",  # all cells are sampled during planning
    "tpe": "sampling:plan_tpe_round",
}
SAMPLING_SEARCHES = ("random", "tpe")
