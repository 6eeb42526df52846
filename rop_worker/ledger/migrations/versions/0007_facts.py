"""An infant's record becomes a list of facts, and what is left in `infants` a cache of what follows from them."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from rop_worker.ledger.migrations.rows_to_facts import convert_records, name_charts, name_photographs, repair_orphans

revision = "0007"
down_revision = "0006"

_NEVER_REUSING_IDS = {"sqlite_autoincrement": True}


def upgrade() -> None:
    _create_tables()
    _add_columns()
    connection = op.get_bind()
    settings = op.get_context().config.attributes["settings"]  # type: ignore[union-attr]
    if settings is not None:
        repair_orphans(connection)
        name_charts(connection)
        name_photographs(connection, settings)
        convert_records(connection, settings)
    _drop_what_the_facts_replace()


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind(), nullable=False) for name in names]


def _create_tables() -> None:
    op.create_table(
        "facts",
        *_required(sa.Integer, "id"),
        *_required(sa.String, "infant_id", "kind", "author", "reason"),
        *_required(sa.JSON, "event"),
        *_required(sa.Date, "day"),
        *_required(sa.DateTime, "at", "entered_at"),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("exam_id", sa.String()),
        sa.Column("origin", sa.String()),
        sa.PrimaryKeyConstraint("id", name="pk_facts"),
        sa.ForeignKeyConstraint(["infant_id"], ["infants.id"], name="fk_facts_infant_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "doubted_exams",
        *_required(sa.String, "exam_id"),
        *_required(sa.JSON, "doubts"),
        sa.Column("stated_name", sa.String()),
        sa.PrimaryKeyConstraint("exam_id", name="pk_doubted_exams"),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_doubted_exams_exam_id", ondelete="CASCADE"),
    )
    op.create_table(
        "restores",
        *_required(sa.Integer, "id"),
        *_required(sa.DateTime, "at"),
        sa.PrimaryKeyConstraint("id", name="pk_restores"),
    )
    for column in ("infant_id", "kind", "exam_id"):
        op.create_index(f"ix_facts_{column}", "facts", [column])


def _add_columns() -> None:
    """SQLite starts to keep its ids apart only in a table that is built afresh."""
    added: dict[str, list[sa.Column[Any]]] = {
        "infants": [
            sa.Column("search_text", sa.String(), nullable=False, server_default=""),
            sa.Column("owed", sa.JSON(), nullable=False, server_default="[]"),
            sa.Column("turn", sa.Integer()),
            sa.Column("due_without_readings", sa.Date()),
            sa.Column("discharged_at", sa.DateTime()),
            sa.Column("last_exam_id", sa.String()),
        ],
        "exams": [sa.Column("day", sa.Date(), nullable=False, server_default="1970-01-01")],
        "images": [sa.Column("original_id", sa.Integer())],
        "revisions": [sa.Column("filed_under", sa.String(), nullable=False, server_default="")],
        "readings": [
            sa.Column("photographs", sa.JSON(), nullable=False, server_default="[]"),
            sa.Column("signed_for", sa.String(), nullable=False, server_default=""),
            sa.Column("plan", sa.JSON(), nullable=False, server_default="{}"),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.execute("UPDATE exams SET day = visit")
    op.execute("UPDATE revisions SET filed_under = infant_id")
    for name in ("due_without_readings", "discharged_at"):
        op.create_index(f"ix_infants_{name}", "infants", [name])
    with op.batch_alter_table("readings", table_kwargs=_NEVER_REUSING_IDS) as readings:
        readings.alter_column("revision", existing_type=sa.Integer(), nullable=True)
    if op.get_bind().dialect.name == "sqlite":
        for table in ("images", "revisions", "deliveries"):
            with op.batch_alter_table(table, recreate="always", table_kwargs=_NEVER_REUSING_IDS):
                pass


def _drop_what_the_facts_replace() -> None:
    op.drop_table("treatments")
    op.drop_table("stays")
    with op.batch_alter_table("infants") as infants:
        for column in ("apart", "closure_note", "updated_at"):
            infants.drop_column(column)
