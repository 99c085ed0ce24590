"""Loads the learning curves of trainings."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import batched

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db.database import SQL_BATCH_SIZE
from headway.db.tables import Segment
from headway_workers.runtime.messages import Point


def load_training_curves(session: Session, training_ids: Iterable[int]) -> dict[int, list[Point]]:
    """Return each training's points in update order, by training id. A missing id maps to an empty list."""
    curves: dict[int, list[Point]] = defaultdict(list)
    for batch in batched(set(training_ids), SQL_BATCH_SIZE):
        query = select(Segment.training_id, Segment.points).where(Segment.training_id.in_(batch))
        for training_id, points in session.execute(query.order_by(Segment.training_id, Segment.last_update)):
            curves[training_id].extend(Point(*point) for point in points)
    return curves
