"""Discovers plug-ins, and inspects them in subprocesses."""
