"""Spec parsing, planning, presets, searches and winner selection, implemented as pure functions."""
