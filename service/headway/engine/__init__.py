"""The process that splits open sweeps into slices, runs them on Ray Tune and stores their results."""
