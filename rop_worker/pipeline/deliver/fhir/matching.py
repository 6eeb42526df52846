"""Which of the Patients that a FHIR server has found is the infant. A server may match loosely, or not at all."""

from datetime import date

from dicom_node import Disposition
from reports.fhir import Json
from rop_worker.pipeline.deliver.fhir.exchange import RequestFailed

_NAME_THE_SYSTEM = "; name the identifier's system with ?system="


def the_one_patient(found: list[Json], system: str | None, patient_id: str, born: date | None) -> str:
    """Return a reference to the one Patient with exactly this identifier. Raises RequestFailed.

    A bare number may be anyone's. Either its system confirms it, or its being a record number and the birth date
    do together. The birth date alone would not tell twins apart, who may share an insurance number.
    """
    with_number = [patient for patient in found if has_identifier(patient, system, patient_id)]
    if not with_number:
        raise _refusal("the server has no patients with this ID")
    if not system:
        with_number = [patient for patient in with_number if _has_record_number(patient, patient_id)]
    if not with_number:
        raise _refusal(f"the server has this ID, but not as a record number (MR){_NAME_THE_SYSTEM}")
    matches = {_survivor(patient): patient for patient in with_number}
    if len(matches) > 1:
        remedy = "" if system else _NAME_THE_SYSTEM
        raise _refusal(f"the server has {len(matches)} patients with this ID{remedy}")
    reference, patient = matches.popitem()
    their_birth_date = patient.get("birthDate", "")  # It may be only a year or a month.
    if born and not born.isoformat().startswith(their_birth_date):
        raise _refusal("the server's patient with this ID has another birth date")
    if not system and not (born and born.isoformat() == their_birth_date):
        raise _refusal(f"no birth date confirms the patient with this ID{_NAME_THE_SYSTEM}")
    return reference


def has_identifier(resource: Json, system: str | None, value: str) -> bool:
    """Whether a resource has this identifier, in this system if one is given."""
    identifiers = resource.get("identifier", ())
    return any(each.get("value") == value and system in (None, each.get("system")) for each in identifiers)


def _has_record_number(patient: Json, value: str) -> bool:
    """Whether the patient has this identifier with the type MR, a medical record number."""
    for identifier in patient.get("identifier", ()):
        types = [coding.get("code") for coding in identifier.get("type", {}).get("coding", ())]
        if identifier.get("value") == value and "MR" in types:
            return True
    return False


def _survivor(patient: Json) -> str:
    """Return a reference to the patient, or to the one that it has been merged into."""
    for link in patient.get("link", ()):
        if link["type"] == "replaced-by":
            return link["other"]["reference"]
    return f"Patient/{patient['id']}"


def _refusal(why: str) -> RequestFailed:
    return RequestFailed(Disposition.REFUSED, why)
