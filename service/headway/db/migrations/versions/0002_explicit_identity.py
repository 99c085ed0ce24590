"""Add versions to the stored documents, and columns for everything that affects a training's numerical results.

The keys of existing workloads and trainings are unchanged. No new key can match them, so they are never reused.
"""

from collections.abc import Callable
from itertools import batched
from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"

Document = dict[str, Any]

_UNVERIFIED_REASON = "it was submitted before stacks were verified"
_PLUGIN_WARNING = (
    "An earlier version of Headway trained this sweep's plug-ins without comparing them with a plain PyTorch loop, "
    "so its results may be wrong. Submit it again. If it is resumed, all its runs are trained again."
)
_WEIGHTS_WARNING = (
    "An earlier version of Headway trained this sweep, so its runs' weights are those of their last update, "
    "not of the point that select: best reports. Submit it again for those."
)


def upgrade() -> None:
    op.add_column("trainings", sa.Column("initial_metrics", sa.JSON()))
    op.add_column("trainings", sa.Column("checkpoint_checksum", sa.BigInteger()))
    op.add_column("sweeps", sa.Column("numerics_version", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("sweeps", sa.Column("library_versions", sa.Text()))
    op.add_column("sweeps", sa.Column("uses_gpu", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("sweeps", sa.Column("backends", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("sweeps", sa.Column("training_warnings", sa.JSON(), nullable=False, server_default="[]"))
    op.drop_column("sweeps", "code")  # not in batch mode, which would recreate the table and cascade to its rows
    _convert_rows("workloads", ["document"], lambda row: {"document": _convert_workload(row["document"])})
    _convert_rows("trainings", ["recipe"], lambda row: {"recipe": row["recipe"] | {"version": 2}})
    _convert_rows("sweeps", ["spec", "data", "plugins"], _convert_sweep)


def _convert_rows(table_name: str, column_names: list[str], convert_row: Callable[[Any], Document]) -> None:
    connection = op.get_bind()
    table = sa.Table(table_name, sa.MetaData(), autoload_with=connection, resolve_fks=False)
    statement = table.update().where(table.c.id == sa.bindparam("row_id"))
    for row_ids in batched(connection.scalars(sa.select(table.c.id)).all(), 5000):
        rows = connection.execute(sa.select(*table.c["id", *column_names]).where(table.c.id.in_(row_ids))).mappings()
        connection.execute(statement, [convert_row(row) | {"row_id": row["id"]} for row in rows])


def _convert_model_and_data(document: Document, has_reference: bool = True) -> Document:
    """A plug-in's checksum covered only a subset of its data, so it is not comparable with format 0002 checksums."""
    profile, is_plugin = dict(document["size"]), document["size"]["unknown"]
    del profile["unknown"], profile["mapped"]
    reason = profile.pop("alone") or (_UNVERIFIED_REASON if is_plugin and has_reference else None)
    profile |= {"user_defined": is_plugin, "unstackable_reason": reason}
    return document | {"size": profile, "source": document["source"] | {"checksum": []}}


def _convert_workload(document: Document) -> Document:
    return _convert_model_and_data(document) | {"allow_tf32": document["precision"] != "float32", "version": 2}


def _convert_manifest(manifest: Document, has_reference: bool) -> Document:
    profiles = {key: _convert_model_and_data(profile, has_reference) for key, profile in manifest["measured"].items()}
    return manifest | {"measured": profiles, "data_version": None, "version": 2}


def _uses_hessian_free(sweep_id: str) -> bool:
    cells = sa.table("cells", sa.column("sweep_id"), sa.column("values", sa.JSON()))
    cell_values = op.get_bind().scalars(sa.select(cells.c["values"]).where(cells.c.sweep_id == sweep_id))
    return any(values["optimizer"] in ("hf", "hf-momentum") for values in cell_values.all())


def _convert_sweep(row: Any) -> Document:
    plugins, is_select_best = row["plugins"], row["spec"]["select"] == "best"
    has_reference = not (plugins and _uses_hessian_free(row["id"]))  # if False, the workers verify the stack
    reasons = {name: _UNVERIFIED_REASON if name in plugins else "it is built in" for name in row["data"]}
    warnings = [_WEIGHTS_WARNING] if is_select_best else []
    return {
        "plugins": {name: _convert_manifest(manifest, has_reference) for name, manifest in plugins.items()},
        "numerics_version": 0 if plugins else 1,
        "backends": {name: {"name": "stacked", "reason": reason} for name, reason in reasons.items()},
        "training_warnings": [_PLUGIN_WARNING] if plugins else warnings,
    }
