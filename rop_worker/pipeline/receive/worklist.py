"""The worklist on the camera: who may ask for it, and the entry for each infant on the unit's round.

An entry says who the infant is, and never why or how urgently it is to be imaged, since some exams are read blind.
"""

import re
from collections.abc import Collection, Iterable
from datetime import date
from itertools import product

from sqlalchemy.exc import SQLAlchemyError

from dicom_node import AllowedCaller, Association, OutOfResourcesError
from dicom_node.scp.matching import START_DATE, START_TIME, Entry, Query
from dicom_node.scp.worklist import Ending
from reports.identity import derive_uid
from rop_clinical import Age
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, Infant, Ledger
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.receive.access import allowed_callers, archive_titles
from rop_worker.records.care.round import infants_on_round, spent_studies
from rop_worker.records.units import Units

MODALITIES = ("OP", "XC", "OT")
_STEPS = "ScheduledProcedureStepSequence"
_DESCRIPTION = "Retinal photography"
_NO_NAME = "^"  # The name must have a value. A made-up one would come back in the images, and be taken for real.
_LEDGER_IS_AWAY = "the ledger does not answer; try again"

# These are empty, so that a search by one finds nobody. If it were ignored, it would find every infant.
_UNKNOWN: Entry = {
    "AdmissionID": "",
    "OtherPatientIDs": "",
    "OtherPatientIDsSequence": [],
    "PlacerOrderNumberImagingServiceRequest": "",
    "FillerOrderNumberImagingServiceRequest": "",
    "ReferencedStudySequence": [],
    "ReferencedPatientSequence": [],
}


class CameraWorklist:
    """The entries and the rules that the listener's Modality Worklist service uses."""

    def __init__(self, settings: Settings, ledger: Ledger, metrics: Metrics) -> None:
        self._settings = settings
        self._ledger = ledger
        self._metrics = metrics
        self._units = Units(settings)
        self._allowed = allowed_callers(settings)
        self._named = [AllowedCaller.parse(caller) for caller in settings.worklist_callers]
        self._backfill = [AllowedCaller.parse(caller) for caller in settings.backfill_callers]
        self._archive_titles = archive_titles(settings)

    def why_declined(self, association: Association) -> str | None:
        """Say why a caller may not read the list. Being allowed to send images is not always enough."""
        why = self._objection(association)
        if why:
            self._metrics.worklist_queries.labels("declined").inc()
        return why

    def entries(self, association: Association, query: Query) -> list[Entry]:
        """Return an entry for each infant on the round of the caller's unit."""
        unit = self._units.of_sender(_peer(association))
        today = self._settings.today(unit)
        step = _step_asked_for(query.within(_STEPS), today, [association.calling_ae_title, *self._titles_in(unit)])
        if step is None:
            return []
        issuer = self._settings.issuer_of(unit)
        try:
            with self._ledger.read() as session:
                infants = infants_on_round(session, self._settings, unit)
                spent = spent_studies(session, unit)
                # Images made from an entry with no ID could not join the infant's record.
                with_id = [infant for infant in infants if infant.patient_id]
                return [_entry(infant, issuer, _study_uid(infant, today, spent), step) for infant in with_id]
        except SQLAlchemyError:
            raise OutOfResourcesError(_LEDGER_IS_AWAY) from None

    def on_matches(self, association: Association, count: int) -> None:
        """Enter the query in the audit trail, without its keys, before any patient's details leave."""
        entry = AuditEntry(action=Action.VIEWED, peer=_peer(association), what="worklist", detail=f"entries: {count}")
        try:
            with self._ledger.write() as session:
                session.add(entry)
        except SQLAlchemyError:
            raise OutOfResourcesError(_LEDGER_IS_AWAY) from None

    def on_end(self, ending: Ending) -> None:
        """Count the query."""
        self._metrics.worklist_queries.labels(ending).inc()

    def _objection(self, association: Association) -> str | None:
        if self._named:
            if _is_among(self._named, association):
                return None
            return "it is not in worklist_callers"
        if not self._allowed:
            return "the list names patients, so the caller must be in allowed_callers"
        if _is_among(self._backfill, association):
            return "it is in backfill_callers, and not in worklist_callers"
        if association.calling_ae_title in self._archive_titles:
            return "it has the title of a PACS, and is not in worklist_callers"
        return None

    def _titles_in(self, unit: str) -> list[str]:
        """Return a unit's AE titles.

        A camera may ask under one title for the steps of another, which it stores with.
        """
        callers = self._settings.units[unit].callers if unit else self._settings.allowed_callers
        titles = [AllowedCaller.parse(caller).ae_title for caller in callers]
        return [title for title in titles if title]


def _is_among(callers: Iterable[AllowedCaller], association: Association) -> bool:
    return any(caller.admits(association.calling_ae_title, association.host) for caller in callers)


def _peer(association: Association) -> str:
    return f"{association.calling_ae_title}@{association.host}"


def _step_asked_for(asked: Query, today: date, stations: list[str]) -> Entry | None:
    """Choose the modality, station and time that the query wants, or None if it wants no step of ours.

    Any of the unit's cameras may image an infant, at any hour. An overdue infant is scheduled for today like the rest.
    """
    for modality, station, time in product(MODALITIES, stations, ("000000", asked.earliest_time())):
        step = {
            "Modality": modality,
            "ScheduledStationAETitle": station,
            START_DATE: f"{today:%Y%m%d}",
            START_TIME: time,
        }
        if asked.matches(step):
            return step
    return None


def _study_uid(infant: Infant, today: date, spent: Collection[str]) -> str:
    """Return a study UID that follows from the infant and the day, so that none needs to be stored.

    A study that has proved to hold a twin's photographs is not offered again, or a PACS would mix the two infants'.
    """
    study_uid = derive_uid("worklist", infant.id, today)
    while study_uid in spent:
        study_uid = derive_uid("worklist", study_uid)
    return study_uid


def _entry(infant: Infant, default_issuer: str, study_uid: str, step: Entry) -> Entry:
    last_component = int(study_uid.split(".")[-1])
    number = f"R{last_component % 10**15:015d}"  # An accession number has at most 16 characters.
    birth_data = _birth_data(infant)
    birth_date = f"{infant.born:%Y%m%d}" if infant.born else ""
    sex = infant.sex if infant.sex in ("M", "F", "O") else ""
    scheduled: Entry = {
        **step,
        "ScheduledProcedureStepID": number,
        "ScheduledProcedureStepDescription": _DESCRIPTION,
        "ScheduledProcedureStepStatus": "SCHEDULED",
        "ScheduledPerformingPhysicianName": "",
        "ScheduledStationName": None,
        "ScheduledProcedureStepLocation": None,
    }
    return {
        **_UNKNOWN,
        "PatientName": re.sub(r"[\\\x00-\x1f]", " ", infant.name) or _NO_NAME,
        "PatientID": infant.patient_id,
        "IssuerOfPatientID": infant.issuer or default_issuer,
        "PatientBirthDate": birth_date,
        "PatientSex": sex,
        "PatientComments": birth_data,
        "AdditionalPatientHistory": birth_data,
        "StudyInstanceUID": study_uid,
        "AccessionNumber": number,
        "RequestedProcedureID": number,
        "RequestedProcedureDescription": _DESCRIPTION,
        _STEPS: [scheduled],
    }


def _birth_data(infant: Infant) -> str:
    """Write the gestation and birth weight as `birth_in_header` reads them back from the images."""
    parts = []
    if infant.gestation_days:
        parts.append(f"Gestational age at birth {Age(infant.gestation_days)} weeks")
    if infant.weight_grams:
        parts.append(f"Birth weight {infant.weight_grams} g")
    return "; ".join(parts)
