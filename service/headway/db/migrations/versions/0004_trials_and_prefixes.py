"""Add the training time, the end of a trial's loop, and the prefixes that runs share."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0004", "0003"


def upgrade() -> None:
    op.add_column("trainings", sa.Column("seconds", sa.Double()))
    op.add_column("trainings", sa.Column("finished", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("prefixes", sa.JSON(none_as_null=True)))
