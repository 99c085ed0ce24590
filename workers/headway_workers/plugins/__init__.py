"""User-defined benchmarks, optimizers and schedules: declaration, validation, profiling, snapshots and loading."""
