"""Translates a Weights & Biases sweep file into a spec and the definition of its script."""

from headway_spaces.wandb.sweep_file import ImportedSweep, is_sweep_file, load_sweep_file, translate_sweep

__all__ = ["ImportedSweep", "is_sweep_file", "load_sweep_file", "translate_sweep"]
