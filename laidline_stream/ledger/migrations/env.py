"""Alembic runs this, inside the transaction that `Database` holds."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
