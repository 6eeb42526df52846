"""The records that the programme's figures leave out are noted, and every record is counted."""

import sqlalchemy as sa
from alembic import op

from rop_worker.ledger.counting import count_every_record

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "damaged_records",
        sa.Column("record_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("record_id", name="pk_damaged_records"),
        sa.ForeignKeyConstraint(["record_id"], ["infants.id"], name="fk_damaged_records_record_id", ondelete="CASCADE"),
    )
    count_every_record(op.get_bind())
