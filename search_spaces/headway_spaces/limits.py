"""Size limits. Each limit is checked before the object that it bounds is built."""

# Limits per spec.
MAX_SPEC_BYTES = 2**20
MAX_NESTING_DEPTH = 16
MAX_SPEC_VALUES = 200_000  # after YAML alias expansion
MAX_RUNS = 100_000
MAX_SUBGRIDS = 1_000  # benchmark entries times optimizer entries
MAX_WORKLOADS = 1_000  # runs of different workloads cannot share a stack
MAX_EXCLUSIONS = 100
MAX_CELLS_BEFORE_EXCLUDE = 1_000_000
MAX_CURVE_POINTS = 10_000  # per run
MAX_TOTAL_POINTS = 20_000_000
MAX_LAYERS = 100
MAX_PLUGINS = 16
MAX_RUN_BYTES = 64 * 2**30  # parameters, optimizer state and the activations of one batch

# Queue limits per database.
MAX_OPEN_SWEEPS = 1_000
MAX_OPEN_RUNS = 1_000_000
