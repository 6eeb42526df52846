"""The report as a FHIR R4 transaction. Each resource is put by its identifier, so a retry or revision replaces it."""

import uuid
from base64 import b64encode
from typing import Any

from pydicom.sr.coding import Code

from reports import observations, wording
from reports.dicom import codes
from reports.document import ReportDocument, Status, Study
from reports.identity import PRODUCT
from reports.observations import Observation
from rop_clinical import Laterality, eye_name

RESULT_SYSTEM = f"urn:{PRODUCT}:result"
DICOM_UID = "urn:dicom:uid"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {
    "SCT": "http://snomed.info/sct",
    "LN": "http://loinc.org",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    codes.SCHEME: f"urn:{PRODUCT}:codes",
}
_STATUSES = {
    Status.PRELIMINARY: "preliminary",
    Status.FINAL: "final",
    Status.CORRECTED: "corrected",
    Status.WITHDRAWN: "entered-in-error",
}
_PHOTOGRAPHY = Code("OP", "DCM", "Ophthalmic Photography")
_EYES = {Laterality.RIGHT: Code("18944008", "SCT", "Right eye"), Laterality.LEFT: Code("8966001", "SCT", "Left eye")}

Json = dict[str, Any]


def transaction(document: ReportDocument, result_id: str, patient: str, pdf: bytes, study: str | None = None) -> Json:
    """Return a Bundle of a DiagnosticReport, an Observation for the infant and for each eye, and any ImagingStudy.

    `patient` refers to the server's Patient, and `study` to its ImagingStudy if it has one that is not ours.
    `result_id` is the same for all the revisions that replace one another.
    """
    when = observations.examined(document)
    subject = {"reference": patient}
    common = {
        "status": _STATUSES[document.status],
        "subject": subject,
        "effectiveDateTime": when and when.isoformat(),
        "issued": document.created.isoformat(timespec="seconds"),
        "performer": _readers(document),
    }
    entries = [_entry(f"{result_id}-patient", common | _observation(document, None))]
    for side in Laterality:
        entries.append(_entry(f"{result_id}-{side}", common | _observation(document, side)))
    report = common | _report(document, pdf)
    report["result"] = [{"reference": entry["fullUrl"]} for entry in entries]

    if document.at_bedside:
        study = None
    elif study is None and document.study and document.study.uid:
        own_study = _entry(f"{result_id}-study", _study(document, document.study) | {"subject": subject})
        entries.append(own_study)
        study = own_study["fullUrl"]
    report["imagingStudy"] = [{"reference": study}]
    entries.append(_entry(result_id, report))
    return _without_blanks({"resourceType": "Bundle", "type": "transaction", "entry": entries})


def _entry(identifier: str, resource: Json) -> Json:
    identifiers = [{"system": RESULT_SYSTEM, "value": identifier}, *resource.get("identifier", ())]
    return {
        "fullUrl": uuid.uuid5(uuid.NAMESPACE_URL, f"{RESULT_SYSTEM}:{identifier}").urn,
        "resource": {"resourceType": resource["resourceType"]} | resource | {"identifier": identifiers},
        "request": {"method": "PUT", "url": f"{resource['resourceType']}?identifier={RESULT_SYSTEM}|{identifier}"},
    }


def _report(document: ReportDocument, pdf: bytes) -> Json:
    study = document.study or Study()
    numbers = {"PLAC": study.placer_order, "FILL": study.filler_order, "ACSN": study.accession}
    priority, *_ = observations.of_patient(document)
    conclusion_codes = []
    if isinstance(priority.value, Code):
        conclusion_codes.append(_concept(wording.status(document), priority.value))
    return {
        "resourceType": "DiagnosticReport",
        "identifier": [_numbered(kind, number) for kind, number in numbers.items() if wording.one_line(number)],
        "category": [_term("v2-0074", "OTH")],
        "code": _concept(wording.report_name(document), observations.SCREENING, observations.REPORT),
        "resultsInterpreter": _readers(document),
        "conclusion": "\n".join(observations.narrative(document)),
        "conclusionCode": conclusion_codes,
        "presentedForm": [
            {"contentType": "application/pdf", "title": wording.title(document), "data": b64encode(pdf).decode()}
        ],
    }


def _readers(document: ReportDocument) -> list[Json]:
    if document.signed is None:
        return []
    return [{"display": wording.one_line(reading.reader)} for reading in document.readings]


def _observation(document: ReportDocument, side: Laterality | None) -> Json:
    """Return the Observation of an eye, or of the infant. The first finding is its value, and the rest components."""
    if side:
        first, *others = observations.of_eye(document, side)
    else:
        first, *others = observations.of_patient(document)
    category = "exam" if document.at_bedside else "imaging"
    resource = {
        "resourceType": "Observation",
        "category": [_term("observation-category", category)],
        **_finding(first),
        "component": [_finding(each) for each in others if each.value],
    }
    if side:
        resource["code"] = _concept(f"{eye_name(side)}: ROP severity", codes.EYE_RESULT)
        resource["bodySite"] = _concept(eye_name(side), _EYES[side])
    return resource


def _finding(observation: Observation) -> Json:
    finding: Json = {"code": _concept(observation.name.meaning, observation.name)}
    if isinstance(observation.value, Code):
        finding["valueCodeableConcept"] = _concept(observation.words, observation.value)
    elif observation.value:
        finding["valueDateTime"] = observation.value.isoformat()
    if observation.flag:
        finding["interpretation"] = [_term("v3-ObservationInterpretation", observation.flag.value)]
    return finding


def _study(document: ReportDocument, study: Study) -> Json:
    """Return an ImagingStudy without series, since the document does not know all that the study holds."""
    identifiers = [{"system": DICOM_UID, "value": f"urn:oid:{wording.one_line(study.uid)}"}]
    if wording.one_line(study.accession):
        identifiers.append(_numbered("ACSN", study.accession))
    when = observations.examined(document)
    status = "entered-in-error" if document.withdrawn else "available"
    return {
        "resourceType": "ImagingStudy",
        "identifier": identifiers,
        "status": status,
        "modality": [_coding(_PHOTOGRAPHY)],
        "started": when and when.isoformat(),
        "description": wording.one_line(study.description),
    }


def _numbered(kind: str, number: str) -> Json:
    return {"type": _term("v2-0203", kind), "value": wording.one_line(number)}


def _concept(text: str, *named: Code) -> Json:
    return {"coding": [_coding(code) for code in named], "text": text}


def _coding(code: Code) -> Json:
    return {"system": _SYSTEMS[code.scheme_designator], "code": code.value, "display": code.meaning}


def _term(system: str, code: str) -> Json:
    return {"coding": [{"system": f"{_TERMINOLOGY}/{system}", "code": code}]}


def _without_blanks(value: Any) -> Any:
    """Remove every null, and every empty string, list and object, which FHIR's JSON does not allow."""
    if isinstance(value, dict):
        kept = {name: _without_blanks(each) for name, each in value.items()}
        return {name: each for name, each in kept.items() if each}
    if isinstance(value, list):
        return [each for each in map(_without_blanks, value) if each]
    return value
