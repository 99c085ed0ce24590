"""Loads and validates sweep specs."""
