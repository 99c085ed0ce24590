"""A package, so that pytest stops the shared servers after the last test in it."""
