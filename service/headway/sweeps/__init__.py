"""Commands and queries on stored sweeps. Each function runs in its caller's transaction."""
