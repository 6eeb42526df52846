"""Whether a patient of the feed is to be screened, is not, or needs a person to say."""

import re
from dataclasses import replace
from datetime import date, timedelta

from rop_clinical import Age, Guideline
from rop_clinical.follow_up.guidelines import first_exam_due
from rop_clinical.record import Details, fold
from rop_worker.config.settings import Settings
from rop_worker.records.feed.event import PatientEvent

OLDEST_ENROLLED = timedelta(weeks=26)  # Not a child who is readmitted long after screening would have ended.
# An infant born before this week, or under this weight in grams, is screened. The widest serves any other guideline.
_SCREENED_UNDER = {Guideline.AAP_2018: (31, 1501), Guideline.UK_2022: (31, 1501)}
_WIDEST = (35, 2001)
# From this gestation or this weight on, the other value is not asked for.
_TERM = Age.of(37)
_TERM_GRAMS = 3000
# Intensive and special care. "Nursery" and "newborn" alone are not here, since they hold the healthy newborns.
_NEONATAL_WARD = re.compile(
    r"nicu|nbicu|scbu|sncu|neonat|special care|intensive care nursery|newborn (icu|intensive)|premature|preterm"
    r"|\b(neo|nnu|lnu|nhdu|nbsu|nimc|scn|icn|kmc|prem|ucin|utin)\b"
)
_WELL_BABY_WARD = re.compile(r"\b(well|normal)\b")
# Neonatologists attend the healthy newborns on these too, so the hospital service says nothing there.
_MATERNITY_WARD = re.compile(r"\b(well|normal)\b|nursery|newborn|postnatal|postpartum|maternity")


def is_eligible(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether the message shows a living infant whom the unit's guideline screens."""
    if event.has_died or event.details.born is None or not may_be_newborn(settings, unit, event):
        return False
    if _is_in_neonatal_care(settings, event):
        return is_early_or_small(settings, unit, event)
    # Elsewhere, most infants whom only the second reading of a gestation would enrol were born at term.
    return is_early_or_small(settings, unit, replace(event, gestation_day=None))


def needs_a_decision(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether something suggests that a patient who is not enrolled may need screening."""
    if not may_be_newborn(settings, unit, event):
        return False
    if is_early_or_small(settings, unit, event):  # Its birth date, its gestation or its death is not sure.
        return True
    return (_is_in_neonatal_care(settings, event) or event.has_unread_birth_data) and not event.has_died


def is_ruled_out(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether the birth data show that the guideline does not screen this infant."""
    days = min(_likely_gestations(event), default=None)
    if event.gestation_day and event.details.born is None:  # It may be the age that the infant has reached by now.
        days = None
    grams = event.details.weight_grams
    if is_early_or_small(settings, unit, event):
        return False
    if days is not None:
        return grams is not None or days >= _TERM.days
    return _has_term_weight(event)


def _has_term_weight(event: PatientEvent) -> bool:
    grams = event.details.weight_grams
    return grams is not None and grams >= _TERM_GRAMS and not event.is_weight_unit_guessed


def _likely_gestations(event: PatientEvent) -> list[int]:
    """Return the readings of the gestation. A term birth weight shows that the value was sent as the one at birth."""
    if _has_term_weight(event):
        return event.gestation_readings[:1]
    return event.gestation_readings


def details_at_birth(settings: Settings, unit: str, event: PatientEvent, known: Details) -> Details:
    """Return a message's details, as they are to be recorded for an infant of whom `known` is known already.

    A gestation that has two readings is left out, unless one of them brings the first exam forward. So the infant is
    never due later than under either reading.
    """
    details = event.details
    born = details.born or known.born
    with_birth_date = replace(event, details=replace(details, born=born))
    readings = with_birth_date.gestation_readings
    if len(readings) < 2:
        return details
    if with_birth_date.only_repeats(known.gestation_days):
        return replace(details, gestation_days=None)
    guideline = settings.guideline_of(unit)

    def first_exam(days: int | None) -> date:
        assert born is not None
        gestation = None if days is None else Age(days)
        due = first_exam_due(guideline, born, gestation, details.weight_grams)
        return max(due, event.at.date())  # An exam that is due already cannot be brought forward.

    soonest = min(readings, key=first_exam)
    are_a_day_apart = max(readings) - min(readings) == 1  # Either is then as good as the true value.
    if are_a_day_apart or first_exam(soonest) < first_exam(known.gestation_days):
        return replace(details, gestation_days=soonest)
    return replace(details, gestation_days=None)


def may_be_newborn(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether the patient is young enough to be enrolled, or has no birth date."""
    return event.born_by is None or settings.today(unit) - event.born_by <= OLDEST_ENROLLED


def _is_in_neonatal_care(settings: Settings, event: PatientEvent) -> bool:
    if any(is_neonatal_ward(settings, name) for name in event.ward_names):
        return True
    is_with_the_healthy = any(_MATERNITY_WARD.search(fold(name)) for name in event.ward_names)
    return is_neonatal_ward(settings, event.service) and not is_with_the_healthy


def is_neonatal_ward(settings: Settings, name: str) -> bool:
    """Whether the site has named this ward, or its name is a usual one for neonatal care."""
    if fold(name) in map(fold, settings.neonatal_wards):
        return True
    words = " ".join(re.findall(r"[a-z]+", fold(name)))
    return bool(_NEONATAL_WARD.search(words)) and not _WELL_BABY_WARD.search(words)


def is_early_or_small(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether the birth weight, or either reading of the gestation, is one that the unit's guideline screens."""
    guideline = settings.guideline_of(unit)
    weeks, grams = _SCREENED_UNDER.get(guideline, _WIDEST) if guideline else _WIDEST
    is_early = any(days < Age.of(weeks).days for days in _likely_gestations(event))
    is_small = event.details.weight_grams is not None and event.details.weight_grams < grams
    return is_early or is_small
