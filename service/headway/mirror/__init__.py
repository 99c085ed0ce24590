"""The process that copies sweeps to MLflow, asynchronously to training."""
