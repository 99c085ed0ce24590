"""The training core: backends, data loading and evaluation. All modules require torch."""
