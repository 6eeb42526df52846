"""An infant can have an appointment, can need one to be arranged, and can be transferred between units."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("infants", sa.Column("appointment", sa.Date()))
    op.add_column("infants", sa.Column("to_arrange", sa.String(16)))
    op.add_column("infants", sa.Column("transferred_at", sa.DateTime()))
    for name in ("appointment", "to_arrange", "transferred_at"):
        op.create_index(f"ix_infants_{name}", "infants", [name])
    op.execute("UPDATE infants SET to_arrange = 'no appointment' WHERE discharged_at IS NOT NULL AND due IS NOT NULL")
