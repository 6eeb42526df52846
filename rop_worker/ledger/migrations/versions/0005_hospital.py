"""The patient feed, fetching from a PACS, and notifications."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind(), nullable=False) for name in names]


def _optional(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind()) for name in names]


def _erased_with(parent: str, table: str, column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "stays",
        *_required(sa.String, "infant_id", "location"),
        *_required(sa.JSON, "messages"),
        *_required(sa.Boolean, "has_died"),
        *_optional(sa.DateTime, "details_at", "merged_at", "moved_at", "life_at", "discharged_at"),
        sa.PrimaryKeyConstraint("infant_id", name="pk_stays"),
        _erased_with("infants", "stays", "infant_id"),
    )
    op.create_table(
        "requested_images",
        *_required(sa.String, "sop_instance_uid", "study_uid", "unit"),
        *_required(sa.Integer, "precedence"),
        *_required(sa.DateTime, "until"),
        *_required(sa.Boolean, "is_missed"),
        sa.PrimaryKeyConstraint("sop_instance_uid", name="pk_requested_images"),
    )
    op.create_table(
        "history_requests",
        *_required(sa.String, "id"),
        *_required(sa.Boolean, "is_fetched"),
        *_required(sa.Integer, "attempts"),
        *_optional(sa.String, "lease", "error"),
        *_optional(sa.DateTime, "leased_until", "due_at"),
        sa.PrimaryKeyConstraint("id", name="pk_history_requests"),
        _erased_with("exams", "history_requests", "id"),
    )
    op.create_table(
        "notified_units",
        *_required(sa.String, "unit"),
        *_required(sa.DateTime, "since"),
        sa.PrimaryKeyConstraint("unit", name="pk_notified_units"),
    )
    op.create_table(
        "notifications",
        *_required(sa.Integer, "id", "sent", "failures"),
        *_required(sa.String, "occasion", "contact", "unit"),
        sa.Column("topic", sa.String(16), nullable=False),
        *_required(sa.DateTime, "since"),
        *_optional(sa.String, "lease", "exam_id", "infant_id"),
        *_optional(sa.DateTime, "leased_until", "due_at"),
        sa.PrimaryKeyConstraint("id", name="pk_notifications"),
        sa.UniqueConstraint("occasion", "contact", name="uq_notifications_occasion_contact"),
        _erased_with("exams", "notifications", "exam_id"),
        _erased_with("infants", "notifications", "infant_id"),
    )
    for table, column in (
        ("stays", "discharged_at"),
        ("requested_images", "study_uid"),
        ("history_requests", "due_at"),
        ("notifications", "exam_id"),
        ("notifications", "infant_id"),
        ("notifications", "due_at"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
