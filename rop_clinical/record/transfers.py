"""Which of a transferred record's rows belong to which unit. A merge for a transfer leads from one unit to the next."""

from rop_clinical.record.facts import Facts, Merged


def unit_row(infant_id: str, facts: Facts) -> str:
    """The row that would name the record if it had not been transferred out of this row's unit."""
    merged_into = {fact.infant_id: fact.event.into for fact in facts.of(Merged) if not fact.event.is_for_transfer}
    while infant_id in merged_into:
        infant_id = merged_into[infant_id]
    return infant_id


def rows_left_behind(facts: Facts) -> set[str]:
    """The rows of the units that have passed the infant on."""
    senders = {fact.infant_id for fact in facts.of(Merged) if fact.event.is_for_transfer}
    if not senders:
        return set()
    infant_ids = {fact.infant_id for fact in facts.all}
    return {infant_id for infant_id in infant_ids if unit_row(infant_id, facts) in senders}
