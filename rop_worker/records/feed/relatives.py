"""Telling whether a message is about the infant whom one of its numbers names, or about the mother or a twin.

A newborn is often registered, or photographed, under the mother's number at first. So twins may share that number,
while each also has one of its own.
"""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from rop_clinical.record import DetailsGiven, Record, Source, conflicts_between, is_same_name
from rop_worker.ledger import Infant
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.infants import is_same_authority, may_be_same_authority, members
from rop_worker.records.patients.details import OLDEST_INFANT
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Comparison:
    """A message, and a record that one of its numbers names."""

    session: Session
    event: PatientEvent
    record: Record

    def has_rival_number(self) -> bool:
        """Whether the record and the message each have a number from one authority that the other lacks.

        An authority gives a patient one number, so this suggests two patients. An example is a record with the numbers
        100 and 101, and a message with 100 and 102.
        """
        rows = members(self.session, self.record.id)
        given = {number.patient_id for number in (*self.event.numbers, *self.event.former)}
        held = {row.patient_id for row in rows}
        only_held = [row for row in rows if row.patient_id not in given and not row.is_retired]
        only_given = [number for number in self.event.numbers if number.patient_id not in held]
        for row in only_held:
            if any(may_be_same_authority(self.session, row.issuer, number.issuer) for number in only_given):
                return True
        return False

    def may_be_another_patient(self) -> bool:
        """Whether the details leave room for a second patient. Twins may have one name until they are given theirs."""
        said = self.event.details
        known = self.record.details
        weights = {said.weight_grams, known.weight_grams} - {None}
        return self.event.is_twin or len(weights) > 1 or bool(conflicts_between(said, known))

    def is_about_an_older_patient(self) -> bool:
        """Whether the message's patient was born too long before the record began to be its infant."""
        if self.event.born_by is None:
            return False
        days = [self.event.at.date()]
        days += [fact.day for fact in self.record.facts.all]
        days += [exam.day for exam in self.record.exams]
        return min(days) - self.event.born_by > OLDEST_INFANT

    def is_relatives_number(self, row: Infant) -> bool:
        """Whether a row's number, which is not the message's first, is a relative's and not the patient's own."""
        if self.has_rival_number():
            return True
        own = self.event.identifiers[0]
        has_own_number = any(each.patient_id == own.patient_id for each in members(self.session, self.record.id))
        is_named_by_feed = self.record.sources.get("name") is Source.FEED
        if has_own_number or self.event.former or not is_named_by_feed:
            return False
        return self.may_be_another_patient() and (has_issuer_of(self.session, own, row) or self.event.born_by is None)

    def is_someone_elses(self, second: Infant, *, is_first_in_message: bool) -> bool:
        """Whether the message shows that the record's second number is the mother's, a twin's, or shared."""
        event = self.event
        if self.has_rival_number():
            return not is_first_in_message or self.may_be_another_patient()
        if not is_first_in_message:
            return False
        born = self.record.details.born
        if born and event.born_by and born - event.born_by > OLDEST_INFANT:
            return True
        if event.former:
            return False
        if event.born_by is None and conflicts_between(event.details, self.record.details):
            return True
        main = self.session.get_one(Infant, second.merged_into)
        is_from_one_authority = bool(main.issuer) and is_same_authority(self.session, main.issuer, second.issuer)
        return is_from_one_authority and self.may_be_another_patient()

    def refuse_if_unclear(self) -> None:
        """Raise UserError if the message may be about the infant, and may as well be about a twin or the mother."""
        event = self.event
        if len(event.numbers) > 1 and self.may_be_another_patient() and self.has_rival_number():
            raise UserError(
                "the first record number is another infant's, perhaps a twin's; give the infant's own first"
            )
        if event.has_died and event.details.born and self.record.details.born not in (None, event.details.born):
            raise UserError("the death is not recorded: the infant with this patient ID has another birth date")
        if not event.former and not is_of_the_infant(event, self.record):
            raise UserError("nothing shows that this is the infant and not its mother; give the birth date (PID-7)")


def is_of_the_infant(event: PatientEvent, record: Record) -> bool:
    """Whether a message's name and death can be taken for the infant's, and not for its mother's.

    Without a birth date, the feed must have given the infant's before. The same name will do for all but a death,
    since a camera may have been given the mother's name too.
    """
    if event.born_by is not None:
        return True
    if any(fact.source is Source.FEED and fact.event.details.born for fact in record.facts.of(DetailsGiven)):
        return True
    if event.has_died:
        return False
    return not event.details.name or is_same_name(event.details.name, record.details.name or "")


def has_issuer_of(session: Session, identifier: Identifier, infant: Infant) -> bool:
    """Whether an identifier names its issuer, and that is the issuer of the row's ID."""
    return bool(identifier.issuer) and is_same_authority(session, identifier.issuer, infant.issuer)
