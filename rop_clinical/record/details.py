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
_IDENTIFYING = {Doubt.NAME: "name", Doubt.SEX: "sex", Doubt.BORN: "born"}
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
        """Such as "The camera gives the birth weight as 840 g."."""
        return f"The {self.source} gives the {DETAIL_NAMES[self.detail]} as {detail_in_words(self.detail, self.value)}."


def detail_in_words(detail: str, value: Any) -> str:
    """The value of a field of `Details`, as a person reads it."""
    if detail == "name":
        return ", ".join(filter(None, value.partition("=")[0].split("^"))) or "no name"
    if detail == "gestation_days":
        return f"{Age(value)} weeks"
    return f"{value} g" if detail == "weight_grams" else str(value)


def fold(text: str) -> str:
    """The text without letter case and accents."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return _ACCENTS.sub("", letters).translate(_STROKED_LETTERS)


def is_same_name(one: str, other: str) -> bool:
    """Whether two names differ only in letter case, accents, punctuation, the order of words or the script."""
    return bool(_spellings(one) & _spellings(other))


def conflicts_between(one: Details, other: Details) -> set[Doubt]:
    """Which of name, sex and birth date both state, with different values."""
    conflicts = set()
    for doubt in _IDENTIFYING:
        ours = _stated(one, doubt)
        theirs = _stated(other, doubt)
        if ours and theirs and not ours & theirs:
            conflicts.add(doubt)
    return conflicts


def conflicts_with_record(facts: Facts, exams: Sequence[Fact[Examined]]) -> dict[str, set[Doubt]]:
    """For each exam, which of its name, sex and birth date the record has never had. The oldest exam comes first."""
    conflicts: dict[str, set[Doubt]] = {exam.event.exam_id: set() for exam in exams}
    confirmations = [fact.event for fact in facts.of(Confirmed) if fact.event.exam_id in conflicts]
    for doubt in _IDENTIFYING:
        stating = [exam for exam in exams if _stated(exam.event.details, doubt)]
        known = _known_values(facts, stating, confirmations, doubt)
        for exam in stating:
            if not known & _stated(exam.event.details, doubt):
                conflicts[exam.event.exam_id].add(doubt)
    return conflicts


def choose_details(
    record_id: str, facts: Facts, exams: Sequence[Fact[Examined]]
) -> tuple[Details, dict[str, Source], tuple[Disagreement, ...]]:
    """The record's details, the source of each, and what the sources say besides.

    `exams` are those that are not in doubt, oldest first. Of two values from one source, the later counts.
    """
    statements = _statements(record_id, facts, exams)
    chosen: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    disagreements = []
    for detail in (each.name for each in fields(Details)):
        by_source = {}
        for source, details in statements:
            if getattr(details, detail) is not None:
                by_source[source] = getattr(details, detail)
        if not by_source:
            continue
        sources[detail], chosen[detail] = by_source.popitem()
        for source, value in by_source.items():
            if value and not _is_same_value(detail, value, chosen[detail]):
                disagreements.append(Disagreement(detail, source, value))
    return Details(**chosen), sources, tuple(disagreements)


def _statements(record_id: str, facts: Facts, exams: Sequence[Fact[Examined]]) -> list[tuple[Source, Details]]:
    """All that has been said of the infant, with the most trusted last."""
    given: dict[Source, list[Fact[DetailsGiven]]] = {source: [] for source in Source}
    for fact in facts.of(DetailsGiven):
        given[fact.source].append(fact)
    given[Source.FEED].sort(key=lambda fact: fact.at)  # A message can arrive late.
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
    """Every value of one detail that the record has had. Newborns are renamed, so an earlier name still counts.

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
        if _began_the_record(own[0], under_this_id, doubt) and _was_merged_as_one(facts, own, confirmed, doubt):
            known |= _stated(own[0].event.details, doubt)
    if stating and not known:
        known = _stated((live or stating)[0].event.details, doubt)
    return known


def _accepted(details: Details, doubt: Doubt) -> set[Any]:
    """The forms in which a camera may state a detail. It often has only the family name, or that and the given name."""
    forms = _stated(details, doubt)
    if doubt is Doubt.NAME:
        for parts in (1, 2):
            scripts = (details.name or "").split("=")
            forms |= _spellings("=".join("^".join(script.split("^")[:parts]) for script in scripts))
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


def _was_merged_as_one(facts: Facts, own: Sequence[Fact[Examined]], confirmed: Collection[str], doubt: Doubt) -> bool:
    """Whether the merges of one patient ID vouch for its first exam, or it has none.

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
    """The forms of one detail by which it is compared. There are none if it is unsaid."""
    if doubt is Doubt.NAME:
        return set(_spellings(details.name or ""))
    if doubt is Doubt.SEX:
        return {details.sex} & {"M", "F"}
    return {details.born} - {None}


def _is_same_value(detail: str, one: Any, other: Any) -> bool:
    return is_same_name(one, other) if detail == "name" else bool(one == other)


def _spellings(name: str) -> set[str]:
    """Each of a name's scripts as bare letters, with its words as written and in alphabetical order."""
    spellings = set()
    for script in fold(name).split("="):
        letters = [char if unicodedata.category(char)[0] in "LMN" else " " for char in script]
        words = "".join(letters).split()
        spellings |= {"".join(words), "".join(sorted(words))}
    return spellings - {""}
