"""Alembic's entry point. `Database` passes in a connection whose transaction is already open."""

from alembic import context

from headway.db.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    version_table="headway_version",  # MLflow uses the default, alembic_version
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
