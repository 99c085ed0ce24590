"""Expands a spec into the cells and workloads to train."""
