"""Infants, their treatments and readings, and units. Each patient ID in the ledger becomes an infant."""

import uuid
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_DAYS_TO_NEXT_EXAM = {"urgent": 0, "incomplete": 1}
# An infant last seen longer ago than this has presumably been dealt with outside the ledger.
_STILL_FOLLOWED = timedelta(weeks=4)
_STILL_FOLLOWED_WITH_FINDINGS = timedelta(weeks=12)


def _text(name: str, default: str = "") -> sa.Column[Any]:
    return sa.Column(name, sa.String(), nullable=False, server_default=default)


def _flag(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def upgrade() -> None:
    infants = _create_tables()
    _add_columns()
    _enrol(infants)
    op.execute("UPDATE exams SET sent_infant_id = infant_id")
    op.execute("UPDATE revisions SET infant_id = (SELECT infant_id FROM exams WHERE exams.id = revisions.exam_id)")
    op.execute("UPDATE revisions SET is_alarm = true WHERE priority = 'urgent' AND NOT withdrawn AND NOT historical")
    op.execute("""UPDATE outboxes SET units = '[""]'""")


def _create_tables() -> sa.Table:
    infants = op.create_table(
        "infants",
        *map(_text, ("id", "unit", "patient_id", "issuer", "match_id", "record_id", "name", "sex", "closure_note")),
        *map(_flag, ("is_retired", "is_described")),
        sa.Column("merged_into", sa.String()),
        sa.Column("apart", sa.JSON(), nullable=False),
        sa.Column("born", sa.Date()),
        sa.Column("gestation_days", sa.Integer()),
        sa.Column("weight_grams", sa.Integer()),
        sa.Column("updated_at", sa.DateTime()),
        sa.Column("due", sa.Date()),
        sa.Column("last_exam", sa.Date()),
        sa.Column("last_priority", sa.String(16)),
        sa.Column("closure", sa.String(16)),
        sa.PrimaryKeyConstraint("id", name="pk_infants"),
    )
    op.create_table(
        "other_ids",
        *map(_text, ("infant_id", "patient_id", "issuer")),
        sa.PrimaryKeyConstraint("infant_id", "patient_id", "issuer", name="pk_other_ids"),
        sa.ForeignKeyConstraint(["infant_id"], ["infants.id"], name="fk_other_ids_infant_id"),
    )
    op.create_table(
        "treatments",
        sa.Column("id", sa.Integer(), nullable=False),
        _text("infant_id"),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("side", sa.String(16), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_treatments"),
        sa.ForeignKeyConstraint(["infant_id"], ["infants.id"], name="fk_treatments_infant_id"),
    )
    op.create_table(
        "readings",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("id", "revision", "last_image_id")),
        *map(_text, ("exam_id", "signed_by")),
        sa.Column("signed_at", sa.DateTime(), nullable=False),
        sa.Column("reading", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_readings"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_readings_exam_id"),
        sa.UniqueConstraint("exam_id", "revision", name="uq_readings_exam_id_revision"),
    )
    return infants


def _add_columns() -> None:
    with op.batch_alter_table("exams") as exams:
        exams.drop_constraint("uq_exams_study_uid_patient_id_issuer_visit")
    added: dict[str, list[sa.Column[Any]]] = {
        "exams": [
            *map(_text, ("unit", "infant_id", "sent_infant_id", "names")),
            _text("sides", "RL"),
            *map(_flag, ("awaits_reading", "disputed", "record_changed")),
            sa.Column("other_study_uid", sa.String()),
            sa.Column("next_exam", sa.Date()),
            sa.Column("acknowledged_at", sa.DateTime()),
            sa.Column("withdrawal", sa.String()),
            sa.Column("vessel_matches", sa.JSON(), nullable=False, server_default="[]"),
        ],
        "images": [_flag("gradable")],
        "revisions": [_flag("is_alarm"), _text("infant_id")],
        "outboxes": [sa.Column("units", sa.JSON())],
        "audit": [sa.Column("infant_id", sa.String())],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.drop_index("ix_revisions_priority_withdrawn_created_at", "revisions")
    indexes = {
        "infants": ["match_id", "record_id", "born", "is_described", "due", "closure"],
        "other_ids": ["patient_id"],
        "treatments": ["infant_id"],
        "readings": ["signed_at"],
        "exams": [
            "infant_id",
            "study_uid",
            "other_study_uid",
            "visit taken_at",
            "awaits_reading priority last_received_at",
        ],
        "images": ["picture"],
        "revisions": ["is_alarm created_at"],
        "audit": ["infant_id"],
    }
    for table, each in indexes.items():
        for names in map(str.split, each):
            op.create_index(f"ix_{table}_{'_'.join(names)}", table, names)


def _enrol(infants: sa.Table) -> None:
    """Names and birth dates are in the images' headers, which the service reads when it has started."""
    connection = op.get_bind()
    exams = sa.Table("exams", sa.MetaData(), autoload_with=connection)
    wanted = (
        exams.c[name] for name in ("id", "patient_id", "issuer", "visit", "last_received_at", "priority", "image_count")
    )
    rows = sorted(connection.execute(sa.select(*wanted)), key=lambda row: (row.patient_id, row.visit))
    now = datetime.now(UTC).replace(tzinfo=None)
    new_infants = []
    changes = []
    for _, grouped in groupby(rows, key=lambda row: row.patient_id or row.id):
        of_id = list(grouped)
        issuers = {row.issuer for row in of_id} - {""}
        only_issuer = min(issuers) if len(issuers) == 1 else ""
        for issuer in {row.issuer or only_issuer for row in of_id}:
            own = [row for row in of_id if (row.issuer or only_issuer) == issuer]
            key = uuid.uuid4().hex
            patient_id = own[0].patient_id
            last = next((row for row in reversed(own) if row.priority), own[-1])
            day = min(last.visit, last.last_received_at.date())
            limit = _STILL_FOLLOWED if last.priority in ("routine", None) else _STILL_FOLLOWED_WITH_FINDINGS
            is_open = now.date() - day <= limit and any(row.image_count for row in own)
            new_infants.append(
                {
                    "id": key,
                    "record_id": key,
                    "patient_id": patient_id,
                    "match_id": patient_id.casefold().lstrip("0"),
                    "issuer": issuer,
                    "apart": [],
                    "due": _next_exam(last) if is_open else None,
                    "closure": None if is_open else "not-followed",
                    "last_exam": day,
                    "last_priority": last.priority,
                }
            )
            for row in own:
                is_unread = bool(row.priority) and now - row.last_received_at < timedelta(days=1)
                next_exam = _next_exam(row) if row.priority else None
                changes.append({"key": row.id, "infant_id": key, "next_exam": next_exam, "awaits_reading": is_unread})
    if new_infants:
        connection.execute(sa.insert(infants), new_infants)
        connection.execute(sa.update(exams).where(exams.c.id == sa.bindparam("key")), changes)


def _next_exam(exam: sa.Row[Any]) -> Any:
    return min(exam.visit, exam.last_received_at.date()) + timedelta(days=_DAYS_TO_NEXT_EXAM.get(exam.priority, 7))
