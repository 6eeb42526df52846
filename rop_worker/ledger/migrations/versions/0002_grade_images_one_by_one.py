"""Images become due one by one, revisions hold their documents, and lost objects are recorded."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "exams": [
            sa.Column("last_taken_at", sa.DateTime()),
            sa.Column("precedence", sa.Integer(), nullable=False, server_default="0"),
        ],
        "images": [
            sa.Column("lease", sa.String()),
            sa.Column("leased_until", sa.DateTime()),
            sa.Column("checksum", sa.String()),
            sa.Column("frames", sa.Integer(), nullable=False, server_default="1"),
            sa.Column("precedence", sa.Integer(), nullable=False, server_default="0"),
            sa.Column("due_at", sa.DateTime()),
            sa.Column("failures", sa.Integer(), nullable=False, server_default="0"),
            sa.Column("error", sa.String()),
            sa.Column("grader", sa.String(), nullable=False, server_default=""),
            sa.Column("urgent", sa.Boolean(), nullable=False, server_default=sa.false()),
        ],
        "revisions": [
            sa.Column("historical", sa.Boolean(), nullable=False, server_default=sa.false()),
            sa.Column("document_id", sa.String(), nullable=False, server_default=""),
            sa.Column("document", sa.JSON()),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_table(
        "losses",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("exam_id", sa.String()),
        sa.Column("sop_instance_uid", sa.String(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("side", sa.String(), nullable=False),
        sa.Column("refusal", sa.String(32), nullable=False),
        sa.Column("why", sa.String(), nullable=False),
        sa.Column("given_up", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_losses"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_losses_exam_id"),
    )
    op.create_index("ix_losses_exam_id", "losses", ["exam_id"])
    op.create_index("ix_losses_sop_instance_uid", "losses", ["sop_instance_uid"])

    op.execute("UPDATE exams SET last_taken_at = taken_at")
    op.execute("UPDATE revisions SET document_id = exam_id")
    # A resend may have restored a missing file from a copy with another header.
    op.execute("UPDATE images SET checksum = digest WHERE resent_at IS NULL")
    op.execute(
        "UPDATE images SET due_at = received_at, attempts = 0"
        " WHERE superseded IS NULL AND exam_id IN (SELECT id FROM exams WHERE due_at IS NOT NULL)"
    )
    op.drop_index("ix_images_exam_id", "images")
    op.create_index("ix_images_exam_id_due_at", "images", ["exam_id", "due_at"])
    op.create_index("ix_images_precedence_due_at", "images", ["precedence", "due_at"])
