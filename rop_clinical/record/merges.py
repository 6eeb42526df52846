"""Which infants' facts are read together, and which unit each of them belongs to.

The ledger has an infant's row for each patient ID in each unit. A merge leads from one row to another, and a merge for
a transfer leads from one unit's row to the next unit's.
"""

from collections.abc import Iterable, Mapping

from rop_clinical.record.facts import Facts, Merged


def surviving_ids(infant_ids: Iterable[str], facts: Facts) -> dict[str, str]:
    """Return the id of the record that each infant is part of. That is the infant's own id, unless it is merged."""
    merged_into = {fact.infant_id: fact.event.into for fact in facts.of(Merged)}
    return {infant_id: _follow_merges(infant_id, merged_into) for infant_id in infant_ids}


def unit_row(infant_id: str, facts: Facts) -> str:
    """Return the row that would name the record if it had not been transferred out of this row's unit."""
    merged_into = {fact.infant_id: fact.event.into for fact in facts.of(Merged) if not fact.event.is_for_transfer}
    return _follow_merges(infant_id, merged_into)


def rows_left_behind(facts: Facts) -> set[str]:
    """Return the rows of the units that have transferred the infant to another."""
    senders = {fact.infant_id for fact in facts.of(Merged) if fact.event.is_for_transfer}
    if not senders:
        return set()
    infant_ids = {fact.infant_id for fact in facts.all}
    return {infant_id for infant_id in infant_ids if unit_row(infant_id, facts) in senders}


def _follow_merges(infant_id: str, merged_into: Mapping[str, str]) -> str:
    while infant_id in merged_into:
        infant_id = merged_into[infant_id]
    return infant_id
