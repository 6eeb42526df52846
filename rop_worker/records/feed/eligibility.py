"""Whether a patient of the feed is to be screened, is not, or needs a person to say."""

import re
from dataclasses import replace
from datetime import timedelta

from rop_clinical import Age, Guideline
from rop_clinical.record import Details, fold
from rop_worker.config.settings import Settings
from rop_worker.records.birth.values import is_plausible_gestation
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
    return is_early_or_small(settings, unit, event.details)


def needs_a_decision(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether something suggests that a patient who is not enrolled may need screening."""
    if not may_be_newborn(settings, unit, event):
        return False
    if is_early_or_small(settings, unit, event.details):  # It lacks a birth date, or its death may be taken back.
        return True
    return (_is_in_neonatal_care(settings, event) or event.has_unread_birth_data) and not event.has_died


def is_ruled_out(settings: Settings, unit: str, event: PatientEvent) -> bool:
    """Whether the birth data show that the guideline does not screen this infant."""
    days = usable_gestation(settings, unit, event)
    grams = event.details.weight_grams
    if is_early_or_small(settings, unit, event.details):
        return False
    if days is not None:
        return grams is not None or days >= _TERM.days
    return grams is not None and grams >= _TERM_GRAMS and not event.is_weight_unit_guessed


def usable_gestation(settings: Settings, unit: str, event: PatientEvent) -> int | None:
    """Return a message's gestation in days, unless it may be today's and so hide that the infant was born early."""
    days = event.details.gestation_days
    if days is None or not event.may_be_todays_gestation:
        return days
    is_early = is_early_or_small(settings, unit, Details(gestation_days=days))
    may_be_early = is_early_or_small(settings, unit, Details(gestation_days=days - event.age_days))
    if may_be_early and not is_early:
        return None
    return days


def details_at_birth(event: PatientEvent, known: Details) -> Details:
    """Return a message's details, without a gestation that cannot be trusted to be the one at birth."""
    if _gives_gestation_at_birth(event, known.gestation_days):
        return event.details
    return replace(event.details, gestation_days=None)


def _gives_gestation_at_birth(event: PatientEvent, known_days: int | None) -> bool:
    days = event.details.gestation_days
    if days is None:
        return False
    if event.is_gestation_worked_out:
        # It only fills a gap. Some systems repeat the gestation at birth in each message, under that message's time.
        return known_days is None
    if not event.may_be_todays_gestation:
        return True
    if known_days is None:
        is_just_born = event.age_days <= 1
        can_be_todays = is_plausible_gestation(days - event.age_days)
        return is_just_born or not can_be_todays
    expected_today = known_days + event.age_days
    is_todays = days > known_days and expected_today - 7 <= days <= expected_today + 1  # Weeks may be rounded down.
    return not is_todays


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


def is_early_or_small(settings: Settings, unit: str, details: Details) -> bool:
    """Whether the gestation or the birth weight is one that the unit's guideline screens."""
    guideline = settings.guideline_of(unit)
    weeks, grams = _SCREENED_UNDER.get(guideline, _WIDEST) if guideline else _WIDEST
    is_early = details.gestation_days is not None and details.gestation_days < Age.of(weeks).days
    is_small = details.weight_grams is not None and details.weight_grams < grams
    return is_early or is_small
