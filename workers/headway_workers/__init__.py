"""The training core, the benchmark and optimizer definitions, and the worker runtime."""
