"""A unit is told when an order is cancelled."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "cancelled_orders",
        sa.Column("infant_id", sa.String(), nullable=False),
        sa.Column("what", sa.String(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("infant_id", "what", name="pk_cancelled_orders"),
        sa.ForeignKeyConstraint(
            ["infant_id"], ["infants.id"], name="fk_cancelled_orders_infant_id", ondelete="CASCADE"
        ),
    )
