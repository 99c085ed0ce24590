"""Reads batches of any structure from tensors, data sets and `DataLoader`s, as a function of seed and index."""
