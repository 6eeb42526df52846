"""Finding the rows that a message's identifiers name.

PID-3 lists a patient's identifiers, and the first is the patient's own. A further one may be a second number of the
infant, the mother's, or another authority's number that equals one of ours by chance. The MRG segment lists those that
the patient no longer has.
"""

import re
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from rop_clinical.record import Record
from rop_worker.config.settings import Settings
from rop_worker.ledger import AuthorityName, Infant
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.feed.relatives import Comparison, has_issuer_of
from rop_worker.records.feed.second_numbers import is_second_number, is_shared_number
from rop_worker.records.infants import infants_near_id, infants_with_id, may_be_same_authority
from rop_worker.records.patients.merges import unmerge
from rop_worker.records.writer import Actor, read_record
from rop_worker.text.errors import UserError

_OID = re.compile(r"\d+(\.\d+)+")


@dataclass(frozen=True)
class RecordNumbers:
    """One message's identifiers, in a session that holds the lock RECORDS."""

    session: Session
    settings: Settings
    actor: Actor
    unit: str  # The sender's.
    event: PatientEvent

    def learn_authorities(self) -> None:
        """Note which namespace goes with which OID, for the messages and images that give only one of them."""
        for number in self.event.numbers:
            if number.universal_id and number.universal_id != number.issuer:
                names = AuthorityName(namespace=number.issuer.casefold(), universal_id=number.universal_id.casefold())
                self.session.merge(names)
                self.session.flush()

    def current_rows(self) -> dict[Infant, Identifier]:
        """Return the rows that PID-3 names, each with the identifier that does. Raises UserError."""
        found = self._rows(self.event.identifiers)
        if self.event.former or len({infant.record_id for infant in found}) < 2:
            return found
        # Another authority's number may be another infant's ID here.
        confirmed = {}
        for infant, identifier in found.items():
            if infant.born in (self.event.details.born, None) or has_issuer_of(self.session, identifier, infant):
                confirmed[infant] = identifier
        if not confirmed:
            raise UserError("PID-3 names several infants, and none has this birth date")
        return confirmed

    def former_rows(self) -> dict[Infant, Identifier]:
        """Return the rows that the MRG segment names, each with the identifier that does. Raises UserError."""
        return self._rows(self.event.former)

    def _rows(self, identifiers: tuple[Identifier, ...]) -> dict[Infant, Identifier]:
        found: dict[Infant, Identifier] = {}
        for identifier in identifiers:
            is_first = identifier == identifiers[0]
            candidates = self._candidates(identifier)
            named = [infant for infant in candidates if self._is_about(infant, identifier, is_first=is_first)]
            if len({infant.record_id for infant in named}) > 1:
                if is_first:
                    raise UserError("several infants have this patient ID; name its assigning authority")
                continue
            if any(infant.transferred_at for infant in named):  # One feed may serve both units of a transfer.
                named = [infant for infant in named if infant.transferred_at]
            for infant in named:
                found.setdefault(infant, identifier)
        return found

    def _candidates(self, identifier: Identifier) -> list[Infant]:
        """Return the rows with this ID or, failing those, any with the same birth date whose ID is written otherwise.

        A spreadsheet drops an ID's zeros, and an OID cannot be compared with a namespace until a message gives both.
        """
        found = infants_with_id(self.session, identifier.patient_id, identifier.issuer, self.unit or None)
        if found or self.event.details.born is None:
            return found
        for infant in infants_near_id(self.session, identifier.patient_id):
            is_comparable = bool(_OID.fullmatch(infant.issuer)) == bool(_OID.fullmatch(identifier.issuer))
            may_have_issuer = not is_comparable or may_be_same_authority(self.session, infant.issuer, identifier.issuer)
            if may_have_issuer and infant.born == self.event.details.born and self.unit in ("", infant.unit):
                found.append(infant)
        return found

    def _is_about(self, infant: Infant, identifier: Identifier, *, is_first: bool) -> bool:
        """Whether the message is about the row that one of its identifiers names. Raises UserError if that is unclear.

        On the way, a second number that proves to be someone else's is parted from its record.
        """
        has_issuer = has_issuer_of(self.session, identifier, infant)
        if self._may_be_equal_by_chance(infant, identifier, is_first=is_first, has_issuer=has_issuer):
            return False
        record = read_record(self.session, infant.id)
        if has_issuer or not infant.issuer:
            record = self._part_if_someone_elses(record, infant, is_first=is_first)
        comparison = Comparison(self.session, self.event, record)
        if not is_first and (is_shared_number(record, infant) or comparison.is_relatives_number(infant)):
            return False
        if comparison.is_about_an_older_patient():
            return False
        comparison.refuse_if_unclear()
        return True

    def _may_be_equal_by_chance(
        self, infant: Infant, identifier: Identifier, *, is_first: bool, has_issuer: bool
    ) -> bool:
        """Whether an identifier may be an unrelated patient's, though it equals the row's ID.

        Without the row's issuer, only a record number from the row's own unit counts. An identifier that is not the
        message's first, nor a record number with that issuer, must also not contradict the birth date.
        """
        if not has_issuer and (self.unit != infant.unit or not identifier.is_record_number):
            return True
        if is_first or (has_issuer and identifier.is_record_number):
            return False
        born = self.event.details.born
        return born is not None and infant.born not in (None, born)

    def _part_if_someone_elses(self, record: Record, infant: Infant, *, is_first: bool) -> Record:
        """Return the row's record, which is a new one if the row was parted."""
        if not is_second_number(record, infant):
            return record
        if not Comparison(self.session, self.event, record).is_someone_elses(infant, is_first_in_message=is_first):
            return record
        actor = replace(self.actor, reason="another patient has this number too", origin=None)
        unmerge(self.session, self.settings, actor, infant)
        return read_record(self.session, infant.id)
