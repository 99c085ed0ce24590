"""The worker process, which receives slices, trains them and saves their checkpoints."""
