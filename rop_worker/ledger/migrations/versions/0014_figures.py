"""An image has a photographer, and the programme's figures have rows of their own to be counted from."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_WORD = sa.String(16)
_INDEXES = {  # Each with its table, and then its columns.
    "ix_counted_cases_record_id": "counted_cases record_id",
    "ix_counted_cases_by_outcome": "counted_cases outcome what day unit record_id last_day lost_on",
    "ix_counted_exams_by_day": (
        "counted_exams day model_priority signed_priority unit exam_id stages pluses is_accepted "
        "wait_minutes is_read_elsewhere arrived_at"
    ),
    "ix_counted_exams_by_signing": "counted_exams signed_priority unit day",
    "ix_counted_images_by_source": "counted_images camera photographer day unit exam_id images ungradable",
}


def upgrade() -> None:
    op.add_column("images", sa.Column("photographer", sa.String(), nullable=False, server_default=""))
    op.create_table(
        "counted_cases",
        *_required(sa.Integer(), "id"),
        *_required(sa.String(), "record_id", "unit"),
        *_required(_WORD, "what", "outcome"),
        *_required(sa.Date(), "day", "due", "last_day"),
        sa.Column("ended_on", sa.Date()),
        sa.Column("lost_on", sa.Date()),
        sa.PrimaryKeyConstraint("id", name="pk_counted_cases"),
        sa.ForeignKeyConstraint(["record_id"], ["infants.id"], name="fk_counted_cases_record_id", ondelete="CASCADE"),
    )
    op.create_table(
        "counted_exams",
        *_required(sa.String(), "exam_id", "unit", "stages", "pluses"),
        *_required(sa.Date(), "day"),
        *_required(sa.DateTime(), "arrived_at"),
        *_required(sa.Boolean(), "is_read_elsewhere", "is_accepted"),
        sa.Column("model_priority", _WORD),
        sa.Column("signed_priority", _WORD),
        sa.Column("wait_minutes", sa.Integer()),
        sa.PrimaryKeyConstraint("exam_id", name="pk_counted_exams"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_counted_exams_exam_id", ondelete="CASCADE"),
    )
    op.create_table(
        "counted_images",
        *_required(sa.String(), "exam_id", "camera", "photographer", "unit"),
        *_required(sa.Date(), "day"),
        *_required(sa.Integer(), "images", "ungradable"),
        sa.PrimaryKeyConstraint("exam_id", "camera", "photographer", name="pk_counted_images"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_counted_images_exam_id", ondelete="CASCADE"),
    )
    for name, columns in _INDEXES.items():
        table, *indexed = columns.split()
        op.create_index(name, table, indexed)


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
