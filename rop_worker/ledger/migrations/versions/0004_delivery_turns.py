"""Each delivery has its turn, so that the next is found without sorting an outbox."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("turn", sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE deliveries SET turn = CASE WHEN image_id IS NULL THEN 0 ELSE 8 END + ("
        " SELECT CASE WHEN historical THEN 4 ELSE 0 END"
        " + CASE priority WHEN 'urgent' THEN 0 WHEN 'review' THEN 1 WHEN 'incomplete' THEN 2 ELSE 3 END"
        " FROM revisions WHERE revisions.id = deliveries.revision_id)"
    )
    columns = ["state", "outbox_id", "turn", "due_at", "id"]
    op.create_index("ix_deliveries_state_outbox_id_turn_due_at_id", "deliveries", columns)
