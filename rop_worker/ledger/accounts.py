"""The reading room's tables: who may sign in, and what they have typed."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from rop_worker.config.web import Role
from rop_worker.ledger.tables import Table, now


class Account(Table):
    """A person or a program that may use the reading room."""

    __tablename__ = "accounts"

    name: Mapped[str] = mapped_column(primary_key=True)
    full_name: Mapped[str]  # Empty if the hospital's provider gave none. Such an account is never a reader.
    roles: Mapped[dict[str, list[str]]] = mapped_column(JSON)  # Each role's units. No units means every unit.
    password_hash: Mapped[str | None]  # None if the hospital's provider signs it in.

    def has(self, *roles: Role, unit: str | None = None) -> bool:
        """Whether it has any of these roles in this unit or, if no unit is given, in some unit."""
        held = [self.roles[role] for role in roles if role in self.roles]
        if unit is None:
            return bool(held)
        return any(not units or unit in units for units in held)

    def units_as(self, *roles: Role) -> list[str]:
        """The units to which those of these roles that it has are limited. The list is empty if there is no limit."""
        held = [self.roles[role] for role in roles if role in self.roles]
        if [] in held:
            return []
        return sorted(set().union(*held))

    @property
    def units(self) -> list[str]:
        """The units that it may see. The list is empty if it may see them all."""
        return self.units_as(*Role)


class Token(Table):
    """A browser's session, or a bearer token. The secret itself is never stored."""

    __tablename__ = "tokens"

    digest: Mapped[str] = mapped_column(primary_key=True)
    account_name: Mapped[str] = mapped_column(ForeignKey("accounts.name", ondelete="CASCADE"))
    is_session: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)
    used_at: Mapped[datetime] = mapped_column(default=now)

    account: Mapped[Account] = relationship(lazy="joined")


class SignInTries(Table):
    """The tries under one name since its last success, whether or not an account has that name."""

    __tablename__ = "sign_in_tries"

    digest: Mapped[str] = mapped_column(primary_key=True)  # People type passwords where the name should go.
    count: Mapped[int]
    next_at: Mapped[datetime]


class Draft(Table):
    """An exam that a reader has opened and not signed."""

    __tablename__ = "drafts"

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)
    account_name: Mapped[str] = mapped_column(ForeignKey("accounts.name", ondelete="CASCADE"), primary_key=True)
    typed: Mapped[list[Any]] = mapped_column(JSON, default=list)  # The form's names and values, in pairs.
    open_at: Mapped[datetime] = mapped_column(default=now)  # Renewed while the page is open.


class OpinionRequest(Table):
    """A reader's request for a colleague's opinion on an exam. It ends when the colleague signs."""

    __tablename__ = "opinion_requests"

    exam_id: Mapped[str] = mapped_column(ForeignKey("exams.id", ondelete="CASCADE"), primary_key=True)
    account_name: Mapped[str] = mapped_column(ForeignKey("accounts.name", ondelete="CASCADE"), primary_key=True)
    asked_by: Mapped[str]  # The full name.
    asked_at: Mapped[datetime] = mapped_column(default=now)
    question: Mapped[str]

    account: Mapped[Account] = relationship(lazy="joined")
