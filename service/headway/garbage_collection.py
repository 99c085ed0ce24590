"""The garbage collector's setting for Headway's own processes."""

import gc

_THRESHOLD = 50_000  # allocations between collections


def relax_garbage_collection() -> None:
    """Collect less often. With the default threshold, collections take a fifth of the time of importing libraries."""
    gc.set_threshold(_THRESHOLD)
