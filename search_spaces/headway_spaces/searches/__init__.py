"""Searches. Each is a pure function from the completed rounds of a sweep to its next round."""
