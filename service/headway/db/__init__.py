"""The database: the single source of truth for sweeps, runs and trainings."""
