"""The reading room's accounts, tokens and drafts."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _of_account(table: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_account_name"
    return sa.ForeignKeyConstraint(["account_name"], ["accounts.name"], name=name, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("full_name", sa.String(), nullable=False),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("units", sa.JSON(), nullable=False),
        sa.Column("password_hash", sa.String()),
        sa.PrimaryKeyConstraint("name", name="pk_accounts"),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("account_name", sa.String(), nullable=False),
        sa.Column("is_session", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("used_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_tokens"),
        _of_account("tokens"),
    )
    op.create_table(
        "sign_in_tries",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("next_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sign_in_tries"),
    )
    op.create_table(
        "drafts",
        sa.Column("exam_id", sa.String(), nullable=False),
        sa.Column("account_name", sa.String(), nullable=False),
        sa.Column("typed", sa.JSON(), nullable=False),
        sa.Column("open_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("exam_id", "account_name", name="pk_drafts"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_drafts_exam_id", ondelete="CASCADE"),
        _of_account("drafts"),
    )
