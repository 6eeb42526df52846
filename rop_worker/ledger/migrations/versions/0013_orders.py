"""A unit is told of a reader's orders, and acknowledges them."""

from datetime import UTC

import sqlalchemy as sa
from alembic import op

from rop_clinical.record import Fact, Record, Source, What, acknowledgements_of, derive, open_orders
from rop_worker.config.settings import Settings
from rop_worker.ledger.facts import StoredFact, columns_of, fact_in
from rop_worker.ledger.orders import order_columns
from rop_worker.ledger.tables import now

revision = "0013"
down_revision = "0012"

_infants = sa.table("infants", *map(sa.column, ("id", "record_id", "unit", "turn")))


def upgrade() -> None:
    ordered = op.create_table(
        "ordered_infants",
        sa.Column("infant_id", sa.String(), nullable=False),
        sa.Column("due", sa.Date(), nullable=False),
        sa.Column("last_day", sa.Date(), nullable=False),
        sa.Column("entered_at", sa.DateTime(), nullable=False),
        sa.Column("waiting", sa.JSON(), nullable=False),
        sa.Column("is_waiting", sa.Boolean(), nullable=False),
        sa.Column("near_at", sa.DateTime()),
        sa.Column("late_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("infant_id", name="pk_ordered_infants"),
        sa.ForeignKeyConstraint(["infant_id"], ["infants.id"], name="fk_ordered_infants_infant_id", ondelete="CASCADE"),
    )
    settings = op.get_context().config.attributes["settings"]  # type: ignore[union-attr]
    if settings is None:
        return
    connection = op.get_bind()
    pressing = sa.select(_infants.c.id, _infants.c.unit).where(_infants.c.turn <= list(What).index(What.BEDSIDE))
    for record_id, unit in connection.execute(pressing).all():
        _carry_over(connection, settings, _record(connection, record_id), unit)
        orders = open_orders(_record(connection, record_id), unit)
        if orders:
            columns = order_columns(orders, settings, unit)
            for name in ("entered_at", "near_at", "late_at"):
                columns[name] = columns[name] and columns[name].astimezone(UTC).replace(tzinfo=None)
            row = {name: columns[name] for name in columns if name in ordered.c}
            connection.execute(ordered.insert().values(infant_id=record_id, **row))


def _carry_over(connection: sa.Connection, settings: Settings, record: Record, unit: str) -> None:
    """An order past its last day was most likely carried out and not recorded. It stays owed, and pages nobody."""
    today = settings.today(unit)
    past = [each for each in open_orders(record, unit) if each.order.last_day < today]
    for infant_id, event in acknowledgements_of(past, unit, is_carried_over=True):
        fact = Fact(
            number=0,
            infant_id=infant_id,
            event=event,
            day=today,
            at=now(),
            entered_at=now(),
            source=Source.CAMERA,
            author="the upgrade",
        )
        connection.execute(sa.insert(StoredFact).values(columns_of(fact)))


def _record(connection: sa.Connection, record_id: str) -> Record:
    """The columns are named, so that this still runs when the table has gained others."""
    names = ("id", "infant_id", "kind", "event", "day", "at", "entered_at", "source", "author", "reason")
    infant_ids = sa.select(_infants.c.id).where(_infants.c.record_id == record_id)
    facts = sa.select(*(getattr(StoredFact, name) for name in names)).where(StoredFact.infant_id.in_(infant_ids))
    return derive(record_id, [fact_in(StoredFact(**row._asdict())) for row in connection.execute(facts)])
