"""Rename columns and fields of the stored documents. Values are unchanged.

The keys of existing workloads and trainings are unchanged. No new key can match them, so they are never reused.
"""

from collections.abc import Callable
from itertools import batched
from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0003", "0002"

Document = dict[str, Any]

_DATASET_RENAMES = {f"{split}_cases": f"{split}_samples" for split in ("train", "val", "test", "unused")}
_DATASET_RENAMES["streamed"] = "streaming_reason"
_MODEL_RENAMES = {f"{name}s": f"{name}_count" for name in ("parameter", "activation", "output")}
_MODEL_RENAMES["case_bytes"] = "sample_bytes"
_EVALUATION_RENAMES = {"whole": "full_points", "sample": "sample_count", "aside": "diagnostic_point"}


def upgrade() -> None:
    op.alter_column("trainings", "recipe", new_column_name="hyperparameters")
    op.alter_column("cells", "aside", new_column_name="diagnostic_point")
    op.alter_column("sweeps", "submitted", new_column_name="spec_digest")
    op.alter_column("sweeps", "data", new_column_name="dataset_kinds")
    _convert_column("workloads", "document", _convert_workload)
    _convert_column("sweeps", "plugins", _convert_manifests)


def _convert_column(table_name: str, column_name: str, converter: Callable[[Document], Document]) -> None:
    connection, table = op.get_bind(), sa.table(table_name, sa.column("id"), sa.column(column_name, sa.JSON()))
    statement = table.update().where(table.c.id == sa.bindparam("row_id"))
    for row_ids in batched(connection.scalars(sa.select(table.c.id)).all(), 5000):
        rows = connection.execute(sa.select(table).where(table.c.id.in_(row_ids)))
        connection.execute(statement, [{"row_id": row_id, column_name: converter(value)} for row_id, value in rows])


def _rename_keys(document: Document, renames: dict[str, str]) -> Document:
    return {renames.get(key, key): value for key, value in document.items()}


def _convert_model_and_dataset(document: Document, renames: dict[str, str]) -> Document:
    model, dataset = _rename_keys(document["size"], _MODEL_RENAMES), _rename_keys(document["source"], _DATASET_RENAMES)
    return _rename_keys(document | {"size": model, "source": dataset}, {"source": "dataset"} | renames)


def _convert_workload(workload: Document) -> Document:
    document = _convert_model_and_dataset(workload, {"size": "profile", "validation_cases": "validation_samples"})
    return document | {"evaluation": _rename_keys(workload["evaluation"], _EVALUATION_RENAMES), "version": 3}


def _convert_manifests(manifests: Document) -> Document:
    return {name: _convert_manifest(manifest) for name, manifest in manifests.items()}


def _convert_manifest(manifest: Document) -> Document:
    renames = {"size": "model", "couples_cases": "couples_samples"}
    profiles = {key: _convert_model_and_dataset(value, renames) for key, value in manifest["measured"].items()}
    return _rename_keys(manifest, {"measured": "profiles"}) | {
        "address": _rename_keys(manifest["address"], {"places": "module_paths"}),
        "options": [_rename_keys(option, {"kind": "value_type", "many": "is_list"}) for option in manifest["options"]],
        "metrics": [_rename_keys(metric, {"penalised": "penalized"}) for metric in manifest["metrics"]],
        "profiles": profiles,
        "version": 3,
    }
