"""Training backends. `reference` defines the result, and `stacked` is used where it is verified to match."""
