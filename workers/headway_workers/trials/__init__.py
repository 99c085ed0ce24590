"""Runs the user's own training loops: `@trial` functions and scripts. This package does not import torch."""
