"""Aligns the curves of a cell's seeds, which a trial may report at different updates."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray


def align_curves(curves: Sequence[Mapping[int, float | None]]) -> tuple[list[int], NDArray[np.float64]]:
    """Return the updates of the sparsest curve within the range that all `curves` cover, and values as [update, curve].

    The keys of each curve must be ascending. Missing points are interpolated linearly, and undefined values are NaN.
    """
    if not all(curves):
        return [], np.empty((0, len(curves)))
    first_update, last_update = max(map(min, curves)), min(map(max, curves))
    grids = ([update for update in curve if first_update <= update <= last_update] for curve in curves)
    if not (updates := min(filter(None, grids), key=len, default=[])):
        return [], np.empty((0, len(curves)))
    columns = [np.interp(updates, list(curve), np.array(list(curve.values()), dtype=float)) for curve in curves]
    return updates, np.stack(columns, axis=1)
