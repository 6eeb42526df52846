"""The tables of the patient feed."""

from datetime import date, datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from rop_worker.ledger.tables import Table


class AuthorityName(Table):
    """A namespace and an OID that a message gave for one assigning authority. Both are without letter case."""

    __tablename__ = "authority_names"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    universal_id: Mapped[str] = mapped_column(primary_key=True)


class ListedNewborn(Table):
    """A newborn who has no record and may need screening. Once it is settled, its numbers and details are removed."""

    __tablename__ = "listed_newborns"

    id: Mapped[str] = mapped_column(primary_key=True)
    unit: Mapped[str]
    digests: Mapped[list[str]]  # One for each of its record numbers.
    born: Mapped[date | None]
    since: Mapped[datetime]
    said_at: Mapped[datetime]  # The time of its latest message.
    is_settled: Mapped[bool]

    numbers: Mapped[list[dict[str, Any]]]  # Each a `records.feed.event.Identifier`.
    name: Mapped[str | None]
    sex: Mapped[str | None]
    gestation_days: Mapped[int | None]
    weight_grams: Mapped[int | None]
    guardian: Mapped[dict[str, Any]]
    location: Mapped[str]
    has_left: Mapped[bool] = mapped_column(default=False)
    has_died: Mapped[bool | None]  # It is kept, off the list, in case the death is taken back.

    @property
    def patient_id(self) -> str:
        """The number that its record would go by."""
        return str(self.numbers[0]["patient_id"])

    @property
    def issuer(self) -> str:
        """The issuer of that number, which may be empty."""
        return str(self.numbers[0]["issuer"])
