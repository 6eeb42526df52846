"""Count the tries that a destination may have stored. Any earlier try is taken to be one."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("possible_stores", sa.Integer(), nullable=False, server_default="0"))
    op.execute("UPDATE deliveries SET possible_stores = 1 WHERE attempts > 0 AND delivered_at IS NULL")
    # `rop retry` sets the attempts back to 0, but the audit trail keeps them.
    tried = "SELECT delivery_id FROM audit WHERE action IN ('sent', 'postponed')"
    op.execute(f"UPDATE deliveries SET possible_stores = 1 WHERE delivered_at IS NULL AND id IN ({tried})")
