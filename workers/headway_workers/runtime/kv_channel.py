"""Passes messages between the engine and a worker through Ray's key-value store.

A request is not part of its trial's config, because Tune copies the config into every result.
"""

import pickle

from headway_workers.runtime import ray_internals
from headway_workers.runtime.messages import Placement, Signal, SliceRequest

type _Message = SliceRequest | Placement | Signal


def put_message(slice_id: str, message: _Message) -> None:
    """Store `message`, replacing the slice's previous message of that type."""
    ray_internals.put_value(_build_key(slice_id, type(message)), pickle.dumps(message))


def get_message[T: _Message](slice_id: str, message_type: type[T]) -> T | None:
    payload = ray_internals.get_value(_build_key(slice_id, message_type))
    return pickle.loads(payload) if payload else None


def delete_messages(slice_id: str) -> None:
    for message_type in (SliceRequest, Placement, Signal):
        ray_internals.delete_value(_build_key(slice_id, message_type))


def _build_key(slice_id: str, message_type: type) -> str:
    return f"{message_type.__name__}/{slice_id}"
