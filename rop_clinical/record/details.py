"""Who an infant is, when several sources say so, and which exams say otherwise."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Any

from rop_clinical.ages import Age
from rop_clinical.record.facts import Confirmed, Details, DetailsGiven, Doubt, Examined, Fact, Facts, Merged, Source

DETAIL_NAMES = {
    "name": "name",
    "sex": "sex",
    "born": "birth date",
    "gestation_days": "gestation",
    "weight_grams": "birth weight",
}
# The details by which an exam's infant is recognised. Each is named by the doubt that a conflict in it raises.
_IDENTIFYING = (Doubt.NAME, Doubt.SEX, Doubt.BORN)
_ACCENTS = re.compile("[\u0300-\u036f]")  # The vowel signs of Indic scripts and Thai are not among them.
_STROKED_LETTERS = str.maketrans("øłđ\N{LATIN SMALL LETTER DOTLESS I}", "oldi")


@dataclass(frozen=True)
class Disagreement:
    """A value that a source gives, and that the record does not have."""

    detail: str  # A field of `Details`.
    source: Source
    value: Any

    @property
    def text(self) -> str:
        """A sentence such as "The camera gives the birth weight as 840 g."."""
        return f"The {self.source} gives the {DETAIL_NAMES[self.detail]} as {detail_in_words(self.detail, self.value)}."


@dataclass(frozen=True, repr=False)
class ChosenDetails:
    """The details that a record goes by."""

    details: Details
    sources: dict[str, Source]  # Where each known detail comes from.
    disagreements: tuple[Disagreement, ...]  # What less trusted sources say instead.


def gestation_of(details: Details) -> Age | None:
    """Return the gestational age at birth, if it is known."""
    if not details.gestation_days:
        return None
    return Age(details.gestation_days)


def detail_in_words(detail: str, value: Any) -> str:
    """Return the value of a field of `Details` as a person reads it."""
    if detail == "name":
        first_script, _, _ = value.partition("=")
        parts = [part for part in first_script.split("^") if part]
        return ", ".join(parts) or "no name"
    if detail == "gestation_days":
        return f"{Age(value)} weeks"
    if detail == "weight_grams":
        return f"{value} g"
    return str(value)


def fold(text: str) -> str:
    """Return the text in lower case and without accents, for comparing and searching."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return _ACCENTS.sub("", letters).translate(_STROKED_LETTERS)


def is_same_name(one: str, other: str) -> bool:
    """Whether two names differ only in letter case, accents, punctuation, the order of words or the script."""
    return bool(_spellings(one) & _spellings(other))


def conflicts_between(one: Details, other: Details) -> set[Doubt]:
    """Return which of name, sex and birth date both state, with different values."""
    conflicts = set()
    for doubt in _IDENTIFYING:
        ours = _stated(one, doubt)
        theirs = _stated(other, doubt)
        if ours and theirs and not ours & theirs:
            conflicts.add(doubt)
    return conflicts


def conflicts_with_record(facts: Facts, exams: Sequence[Fact[Examined]]) -> dict[str, set[Doubt]]:
    """Return which of each exam's name, sex and birth date the record has never had. `exams` are oldest first."""
    conflicts: dict[str, set[Doubt]] = {exam.event.exam_id: set() for exam in exams}
    confirmations = [fact.event for fact in facts.of(Confirmed) if fact.event.exam_id in conflicts]
    for doubt in _IDENTIFYING:
        stating = [exam for exam in exams if _stated(exam.event.details, doubt)]
        known = _known_values(facts, stating, confirmations, doubt)
        for exam in stating:
            if not known & _stated(exam.event.details, doubt):
                conflicts[exam.event.exam_id].add(doubt)
    return conflicts


def choose_details(record_id: str, facts: Facts, exams: Sequence[Fact[Examined]]) -> ChosenDetails:
    """Take each detail from the most trusted source that gives it. Of two values from one source, the later counts.

    `exams` are those whose name, sex and birth date do not conflict with the record, oldest first.
    """
    statements = _statements(record_id, facts, exams)
    chosen: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    disagreements = []
    for field in fields(Details):
        detail = field.name
        by_source = {}
        for source, details in statements:
            value = getattr(details, detail)
            if value is not None:
                by_source[source] = value
        if not by_source:
            continue
        most_trusted, trusted_value = by_source.popitem()
        sources[detail] = most_trusted
        chosen[detail] = trusted_value
        for source, value in by_source.items():
            if value and not _is_same_value(detail, value, trusted_value):
                disagreements.append(Disagreement(detail, source, value))
    return ChosenDetails(Details(**chosen), sources, tuple(disagreements))


def _statements(record_id: str, facts: Facts, exams: Sequence[Fact[Examined]]) -> list[tuple[Source, Details]]:
    """Return all that has been said of the infant, each with its source, and with the most trusted last."""
    given: dict[Source, list[Fact[DetailsGiven]]] = {source: [] for source in Source}
    for fact in facts.of(DetailsGiven):
        given[fact.source].append(fact)
    given[Source.FEED].sort(key=lambda fact: fact.at)  # A message can arrive late.
    # From these sources, what was said under the surviving ID outranks what was said under one that was merged into it.
    for source in (Source.CAMERA, Source.ROSTER, Source.ENROLMENT):
        given[source].sort(key=lambda fact: fact.infant_id == record_id)

    stated_births = {exam.event.details.born for exam in exams}
    statements = [(Source.CAMERA, fact.event.details) for fact in given[Source.CAMERA]]
    for exam in sorted(exams, key=lambda exam: exam.infant_id == record_id):
        statements.append((Source.CAMERA, exam.event.details))
    for source in (Source.ROSTER, Source.ENROLMENT, Source.FEED, Source.PERSON):
        statements += [(source, _with_settled_birth(fact.event, stated_births)) for fact in given[source]]
    return statements


def _with_settled_birth(given: DetailsGiven, stated: Collection[date | None]) -> Details:
    """Of the days that an ambiguous birth date may mean, take the one that the images state."""
    for born in given.other_births:
        if born in stated:
            return replace(given.details, born=born)
    return given.details


def _known_values(
    facts: Facts, stating: Sequence[Fact[Examined]], confirmations: Sequence[Confirmed], doubt: Doubt
) -> set[Any]:
    """Return every value that the record has had for a detail. Newborns are renamed, so an old name still counts.

    A value is known if a source other than a camera gave it, if a person confirmed an exam that stated it, or if it is
    that of the first exam under one of the record's IDs. With none of those, the oldest exam is believed.
    """
    given = [fact for fact in facts.of(DetailsGiven) if fact.source is not Source.CAMERA]
    given = [fact for fact in given if _stated(fact.event.details, doubt)]
    known: set[Any] = set()
    for fact in given:
        known |= _accepted(fact.event.details, doubt)
        if doubt is Doubt.BORN:
            known.update(fact.event.other_births)
    for confirmation in confirmations:
        known |= _stated(confirmation.details, doubt)

    confirmed = {confirmation.exam_id for confirmation in confirmations}
    live = [exam for exam in stating if not exam.event.is_historical]
    for infant_id in {exam.infant_id for exam in live}:
        own = [exam for exam in live if exam.infant_id == infant_id]
        under_this_id = [fact for fact in given if fact.infant_id == infant_id]
        first = own[0]
        if _began_the_record(first, under_this_id, doubt) and _merges_vouch_for_first(facts, own, confirmed, doubt):
            known |= _stated(first.event.details, doubt)
    if stating and not known:
        oldest = live[0] if live else stating[0]
        known = _stated(oldest.event.details, doubt)
    return known


def _accepted(details: Details, doubt: Doubt) -> set[Any]:
    """Return the forms in which a camera may state a detail, which include a name without its later parts."""
    forms = _stated(details, doubt)
    if doubt is Doubt.NAME and details.name:
        for script in details.name.split("="):
            parts = script.split("^")
            family_name = parts[0]
            family_and_given_name = "^".join(parts[:2])
            forms |= _spellings(family_name) | _spellings(family_and_given_name)
    return forms


def _began_the_record(first: Fact[Examined], given: Sequence[Fact[DetailsGiven]], doubt: Doubt) -> bool:
    """Whether the first exam under a patient ID gave the record this detail, before another source changed it.

    Anyone may rename an infant. Only a person, who can see the exam, may correct its sex or birth date.
    """
    for fact in given:
        if fact.entered_at < first.event.arrived:
            return False
        if doubt is not Doubt.NAME and fact.source not in (Source.ENROLMENT, Source.PERSON):
            return False
    return True


def _merges_vouch_for_first(
    facts: Facts, own: Sequence[Fact[Examined]], confirmed: Collection[str], doubt: Doubt
) -> bool:
    """Whether the first of the exams under one patient ID is still known to be this infant's, given that ID's merges.

    A merge speaks of the infant who had the ID then. If that was a mother's ID, which twins shared, or if the exam
    came afterwards, nobody has said whose it is.
    """
    first = own[0]
    for merge in facts.of(Merged):
        is_merged_away = merge.infant_id == first.infant_id
        if not is_merged_away and merge.event.into != first.infant_id:
            continue
        if merge.entered_at < first.event.arrived:
            return False
        if not is_merged_away:
            continue
        if doubt is not Doubt.NAME and merge.source is not Source.PERSON:
            return False
        for exam in own:
            came_before = exam.event.arrived < merge.entered_at and exam.event.exam_id not in confirmed
            if came_before and doubt in conflicts_between(first.event.details, exam.event.details):
                return False
    return True


def _stated(details: Details, doubt: Doubt) -> set[Any]:
    """Return the forms of one detail by which it is compared. There are none if it is not given."""
    if doubt is Doubt.NAME:
        return set(_spellings(details.name or ""))
    if doubt is Doubt.SEX:
        return {details.sex} & {"M", "F"}
    return {details.born} - {None}


def _is_same_value(detail: str, one: Any, other: Any) -> bool:
    if detail == "name":
        return is_same_name(one, other)
    return bool(one == other)


def _spellings(name: str) -> set[str]:
    """Return each of a name's scripts as bare letters, with its words as written and in alphabetical order."""
    spellings = set()
    for script in fold(name).split("="):
        words = "".join(map(_letter_or_space, script)).split()
        spellings.add("".join(words))
        spellings.add("".join(sorted(words)))
    return spellings - {""}


def _letter_or_space(char: str) -> str:
    """Return a letter, mark or digit as it is, and a space for any other character."""
    if unicodedata.category(char).startswith(("L", "M", "N")):
        return char
    return " "
