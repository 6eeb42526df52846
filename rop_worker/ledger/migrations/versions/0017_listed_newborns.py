"""The patient feed lists newborns for a person, and learns the names of assigning authorities."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "authority_names",
        sa.Column("namespace", sa.String(), nullable=False),
        sa.Column("universal_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "universal_id", name="pk_authority_names"),
    )
    op.create_table(
        "listed_newborns",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("unit", sa.String(), nullable=False),
        sa.Column("digests", sa.JSON(), nullable=False),
        sa.Column("born", sa.Date()),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.Column("said_at", sa.DateTime(), nullable=False),
        sa.Column("is_settled", sa.Boolean(), nullable=False),
        sa.Column("numbers", sa.JSON(), nullable=False),
        sa.Column("name", sa.String()),
        sa.Column("sex", sa.String()),
        sa.Column("gestation_days", sa.Integer()),
        sa.Column("weight_grams", sa.Integer()),
        sa.Column("guardian", sa.JSON(), nullable=False),
        sa.Column("location", sa.String(), nullable=False),
        sa.Column("has_left", sa.Boolean(), nullable=False),
        sa.Column("has_died", sa.Boolean()),
        sa.PrimaryKeyConstraint("id", name="pk_listed_newborns"),
    )
