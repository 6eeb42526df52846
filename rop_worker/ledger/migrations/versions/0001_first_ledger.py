"""The first ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "exams",
        sa.Column("study_uid", sa.String(), nullable=False),
        sa.Column("patient_id", sa.String(), nullable=False),
        sa.Column("issuer", sa.String(), nullable=False),
        sa.Column("visit", sa.Date(), nullable=False),
        sa.Column("taken_at", sa.DateTime(), nullable=False),
        sa.Column("last_received_at", sa.DateTime(), nullable=False),
        sa.Column("image_count", sa.Integer(), nullable=False),
        sa.Column("shared_study", sa.Boolean(), nullable=False),
        sa.Column("changes", sa.Integer(), nullable=False),
        sa.Column("regrades", sa.Integer(), nullable=False),
        sa.Column("removed_at", sa.DateTime()),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("due_at", sa.DateTime()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("priority", sa.String(16)),
        sa.Column("unsent", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("lease", sa.String()),
        sa.Column("leased_until", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_exams"),
        sa.UniqueConstraint(
            "study_uid", "patient_id", "issuer", "visit", name="uq_exams_study_uid_patient_id_issuer_visit"
        ),
    )
    op.create_index("ix_exams_due_at", "exams", ["due_at"])
    op.create_index("ix_exams_last_received_at", "exams", ["last_received_at"])
    op.create_index("ix_exams_patient_id", "exams", ["patient_id"])
    op.create_index("ix_exams_priority_last_received_at", "exams", ["priority", "last_received_at"])
    op.create_index("ix_exams_removed_at_last_received_at", "exams", ["removed_at", "last_received_at"])
    op.create_index("ix_exams_unsent_last_received_at", "exams", ["unsent", "last_received_at"])
    op.create_index("ix_exams_state_priority", "exams", ["state", "priority"])
    op.create_table(
        "outboxes",
        sa.Column("destination", sa.String(), nullable=False),
        sa.Column("objects", sa.JSON(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("lease", sa.String()),
        sa.Column("leased_until", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_outboxes"),
        sa.UniqueConstraint("destination", name="uq_outboxes_destination"),
    )
    op.create_table(
        "holds",
        sa.Column("exam_id", sa.String(), nullable=False),
        sa.Column("association", sa.String(), nullable=False),
        sa.Column("until", sa.DateTime(), nullable=False),
        sa.Column("leased_until", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_holds_exam_id"),
        sa.PrimaryKeyConstraint("exam_id", "association", name="pk_holds"),
    )
    op.create_table(
        "images",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("exam_id", sa.String(), nullable=False),
        sa.Column("sop_instance_uid", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("resent_at", sa.DateTime()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("pixels", sa.String(), nullable=False),
        sa.Column("coding", sa.String(), nullable=False),
        sa.Column("picture", sa.String()),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("correction", sa.String(16)),
        sa.Column("superseded", sa.String(16)),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_images_exam_id"),
        sa.PrimaryKeyConstraint("id", name="pk_images"),
    )
    op.create_index("ix_images_exam_id", "images", ["exam_id"])
    op.create_index("ix_images_sop_instance_uid", "images", ["sop_instance_uid"])
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("exam_id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("last_image_id", sa.Integer(), nullable=False),
        sa.Column("model_version", sa.String(), nullable=False),
        sa.Column("priority", sa.String(16), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.Column("basis", sa.String(), nullable=False),
        sa.Column("objects", sa.JSON(), nullable=False),
        sa.Column("key_images", sa.JSON(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["exam_id"], ["exams.id"], name="fk_revisions_exam_id"),
        sa.ForeignKeyConstraint(["last_image_id"], ["images.id"], name="fk_revisions_last_image_id"),
        sa.PrimaryKeyConstraint("id", name="pk_revisions"),
        sa.UniqueConstraint("exam_id", "number", name="uq_revisions_exam_id_number"),
    )
    op.create_index("ix_revisions_priority_withdrawn_created_at", "revisions", ["priority", "withdrawn", "created_at"])
    op.create_table(
        "sender_days",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("sender", sa.String(), nullable=False),
        sa.Column("frames", sa.Integer(), nullable=False),
        sa.Column("ungradable", sa.Integer(), nullable=False),
        sa.Column("last_received_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("day", "sender", name="pk_sender_days"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("image_id", sa.Integer()),
        sa.Column("outbox_id", sa.String(), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("delivered_at", sa.DateTime()),
        sa.Column("transaction_uid", sa.String()),
        sa.Column("uncommitted", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["image_id"], ["images.id"], name="fk_deliveries_image_id"),
        sa.ForeignKeyConstraint(["outbox_id"], ["outboxes.id"], name="fk_deliveries_outbox_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_deliveries_revision_id"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sa.UniqueConstraint(
            "revision_id", "kind", "outbox_id", "image_id", name="uq_deliveries_revision_id_kind_outbox_id_image_id"
        ),
    )
    op.create_index("ix_deliveries_state_outbox_id_due_at", "deliveries", ["state", "outbox_id", "due_at"])
    op.create_index("ix_deliveries_state_revision_id", "deliveries", ["state", "revision_id"])
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("action", sa.String(16), nullable=False),
        sa.Column("peer", sa.String(), nullable=False),
        sa.Column("what", sa.String(), nullable=False),
        sa.Column("sop_class_uid", sa.String(), nullable=False),
        sa.Column("sop_instance_uid", sa.String(), nullable=False),
        sa.Column("detail", sa.String()),
        sa.Column("exam_id", sa.String()),
        sa.Column("delivery_id", sa.Integer()),
        sa.Column("transaction_uid", sa.String()),
        sa.ForeignKeyConstraint(["delivery_id"], ["deliveries.id"], name="fk_audit_delivery_id"),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    for column in ("at", "exam_id", "transaction_uid"):
        op.create_index(f"ix_audit_{column}", "audit", [column])
