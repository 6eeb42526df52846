"""Alembic's entry point. `Ledger.upgrade` supplies the connection, its transaction and the lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
