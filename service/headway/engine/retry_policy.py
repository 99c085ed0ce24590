"""Decides whether a failed run is retried, on which nodes, and at which slice width.

One unhealthy node must not fail a whole sweep. A run therefore fails only after three errors, or after an error on
every eligible node. Until then the node of each error is excluded. The exclusion is removed if the run fails, and
otherwise expires after ten minutes.
"""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from headway_workers.runtime.messages import JobResult

log = logging.getLogger(__name__)

MAX_CRASHES = 6  # consecutive worker deaths after which a run fails; counted in `Run.crashes`
_MAX_ERRORS = 3  # per training
_MAX_CHECKPOINT_LOSSES = 3  # per training
_MAX_NODE_DEATHS = 2  # consecutive worker deaths after which a node is excluded; a single death is usually transient
_WIDTH_DIVISOR_PER_CRASH = 8
_RESTRICTION_DURATION_S = 600.0  # of a node's exclusion, and of a limit on the slice width
_CHECKPOINT_LOST_ERROR = "The checkpoint was lost {} times. Check that every node can access HEADWAY_STORAGE_URI."


def narrow_retry_width(width: int, crash_count: int) -> int:
    """Return the slice width for runs with `crash_count` crashes. The first retry keeps the full `width`.

    A narrower slice both needs less memory and isolates a run that crashes its worker.
    """
    return max(1, width // _WIDTH_DIVISOR_PER_CRASH ** max(crash_count - 1, 0))


class RetryPolicy:
    """The failure history of one sweep."""

    def __init__(self, sweep_id: str) -> None:
        self._sweep_id = sweep_id
        self._error_node_ids: dict[int, list[str]] = {}  # by training id
        self._exclusions: dict[str, tuple[float, set[int]]] = {}  # by node id: last failure time, failed training ids
        self._node_death_counts: Counter[str] = Counter()
        self._checkpoint_loss_counts: Counter[int] = Counter()
        self._max_width, self._max_width_expires_at = 0, 0.0

    def drop_retryable_errors(
        self, results: Sequence[JobResult], node_id: str | None, eligible_node_ids: set[str], now: float
    ) -> Sequence[JobResult]:
        """Return the `results` to store. The runs of the omitted results stay open, so they are retried."""
        for result in results:
            if result.is_checkpoint_lost:
                self._checkpoint_loss_counts[result.training_id] += 1
                if self._checkpoint_loss_counts[result.training_id] >= _MAX_CHECKPOINT_LOSSES:
                    result.error = _CHECKPOINT_LOST_ERROR.format(_MAX_CHECKPOINT_LOSSES)
        if node_id is None:
            return results

        retry_errors, failed_ids = {}, set()
        for result in results:
            error_node_ids = [*self._error_node_ids.pop(result.training_id, []), node_id]
            if not result.error:
                self._node_death_counts[node_id] = 0
            elif len(error_node_ids) >= _MAX_ERRORS or eligible_node_ids.issubset(error_node_ids):
                failed_ids.add(result.training_id)
            else:
                self._error_node_ids[result.training_id] = error_node_ids
                retry_errors[result.training_id] = result.error
        if retry_errors:
            self._exclude_node(node_id, set(retry_errors), now)
            context = {"sweep": self._sweep_id, "node": node_id}
            log.warning("Retrying failed runs on another node: %s", retry_errors[min(retry_errors)], extra=context)
        for _, training_ids in self._exclusions.values():
            training_ids -= failed_ids
        return [result for result in results if result.training_id not in retry_errors]

    def record_worker_death(self, node_id: str, training_ids: set[int], now: float) -> None:
        self._node_death_counts[node_id] += 1
        if self._node_death_counts[node_id] >= _MAX_NODE_DEATHS:
            self._exclude_node(node_id, training_ids, now)

    def _exclude_node(self, node_id: str, training_ids: set[int], now: float) -> None:
        _, previous_ids = self._exclusions.get(node_id, (now, set()))
        self._exclusions[node_id] = (now, training_ids | previous_ids)

    def get_unhealthy_nodes(self, eligible_node_ids: Collection[str], now: float) -> frozenset[str]:
        """Return the ids of the nodes to exclude. If all eligible nodes qualify, omit the earliest failed node."""
        failures = [
            (failed_at, node_id)
            for node_id, (failed_at, training_ids) in self._exclusions.items()
            if training_ids and node_id in eligible_node_ids and now - failed_at < _RESTRICTION_DURATION_S
        ]
        return frozenset(node_id for _, node_id in sorted(failures, reverse=True)[: len(eligible_node_ids) - 1])

    def limit_slice_width(self, width: int, now: float) -> None:
        """Record that a slice succeeded only at `width`. Wider slices would probably run out of memory again."""
        self._max_width, self._max_width_expires_at = width, now + _RESTRICTION_DURATION_S

    def get_max_slice_width(self, now: float) -> int | None:
        return self._max_width if now < self._max_width_expires_at else None
