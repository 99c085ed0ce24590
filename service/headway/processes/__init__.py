"""Supervision of the engine, the mirror, MLflow's UI and Ray nodes as child processes."""
