"""Mutable Python state that a run can reach: attributes, containers, closures, globals, generators and tensors."""
