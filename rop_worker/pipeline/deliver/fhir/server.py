"""Send a report to a FHIR R4 server, under the Patient that the server has already."""

import json
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

import httpx

from dicom_node import Disposition, SendResult, Timeouts
from dicom_node.scu.outcomes import PROCESSING_FAILURE
from dicom_node.scu.stow import describe_status, turned_away, unreached
from reports import ReportDocument, Subject
from reports.fhir import DICOM_UID, RESULT_SYSTEM, Json, transaction
from rop_worker.config.destinations import Destination
from rop_worker.pipeline.deliver.fhir.exchange import RequestFailed, exchange
from rop_worker.pipeline.deliver.fhir.matching import has_identifier, the_one_patient
from rop_worker.pipeline.deliver.fhir.smart import SmartAuthorization
from rop_worker.text.errors import UserError

_FHIR_JSON = "application/fhir+json"
_WRITTEN = ("DiagnosticReport", "Observation", "ImagingStudy")
_SCOPES = (
    "system/Patient.read",
    "system/DiagnosticReport.read",
    "system/DiagnosticReport.write",
    "system/Observation.read",
    "system/Observation.write",
    "system/ImagingStudy.read",
    "system/ImagingStudy.write",
)
_NOT_LET_IN = (401, 403)
_ABOUT_THE_REPORT = (400, 412, 413, 422)


class FhirServer:
    """A health record that speaks FHIR R4.

    Neither proxies from the environment nor redirects are followed. No URL holds a patient's details.
    """

    def __init__(self, destination: Destination, tls: ssl.SSLContext, timeouts: Timeouts) -> None:
        """Raises UserError if the key for SMART authorisation cannot be read."""
        self._destination = destination
        self._base = destination.address.removeprefix("fhir+")
        self._tls = tls
        self._timeout = httpx.Timeout(timeouts.network, connect=timeouts.connect, read=timeouts.response)
        self._smart: SmartAuthorization | None = None
        key_file = destination.file("client_key")
        if key_file:
            self._smart = SmartAuthorization(destination, self._base, key_file, _SCOPES)

    def send(self, document: ReportDocument, result_id: str, pdf: bytes) -> SendResult:
        """Write the report's resources in one transaction."""
        return self._attempt(lambda client: self._write(client, document, result_id, pdf))

    def probe(self) -> SendResult:
        """Search for a patient that no server has."""

        def search(client: httpx.Client) -> str:
            self._search(client, "Patient", identifier=f"{RESULT_SYSTEM}|none")
            return "searched"

        return self._attempt(search)

    def check(self) -> str:
        """Return what the server says that it can do. Raises UserError if that is not enough."""
        outcome = self._attempt(self._capabilities)
        if outcome.disposition is not Disposition.DELIVERED:
            raise UserError(outcome.detail)
        return outcome.detail

    def _attempt(self, work: Callable[[httpx.Client], str]) -> SendResult:
        """Do some requests with one client, and turn their success or any failure into an outcome."""
        try:
            with httpx.Client(verify=self._tls, timeout=self._timeout, trust_env=False) as client:
                return SendResult(Disposition.DELIVERED, work(client))
        except RequestFailed as failure:
            return failure.outcome
        except UserError as error:
            return SendResult(Disposition.RETRY, str(error), not_taken=True)
        except httpx.RequestError as error:
            return unreached(error)
        except (LookupError, TypeError, AttributeError, ValueError, httpx.InvalidURL):  # As from a sign-in page.
            return SendResult(Disposition.RETRY, "the answer is not what a FHIR server gives", PROCESSING_FAILURE)

    def _write(self, client: httpx.Client, document: ReportDocument, result_id: str, pdf: bytes) -> str:
        if document.withdrawn:  # From the chart that has it, since the patient ID may be the very mistake.
            standing = self._search(client, "DiagnosticReport", identifier=f"{RESULT_SYSTEM}|{result_id}")
            ours = [report for report in standing if has_identifier(report, RESULT_SYSTEM, result_id)]
            if not ours:
                return "nothing to withdraw: the server has no such report"
            patient = ours[0]["subject"]["reference"]
        else:
            patient = self._patient(client, document.subject, document.born)
        study = self._their_study(client, document, patient)
        bundle = transaction(document, result_id, patient, pdf, study)
        headers = {"Content-Type": _FHIR_JSON, "Prefer": "return=minimal"}
        answer = self._request(client, "POST", "", headers, content=json.dumps(bundle).encode())
        statuses = [entry["response"]["status"] for entry in answer["entry"]]
        if len(statuses) != len(bundle["entry"]) or not all(status.startswith("2") for status in statuses):
            raise RequestFailed(Disposition.RETRY, "the server did not write every resource", PROCESSING_FAILURE)
        return f"stored as result {result_id}"

    def _patient(self, client: httpx.Client, subject: Subject, born: date | None) -> str:
        """Find the infant on the server, and return a reference to its Patient."""
        system = self._destination.options.get("system")
        token = re.sub(r"[\\|,$]", r"\\\g<0>", subject.id)  # These characters have a meaning in a search.
        if system:
            token = f"{system}|{token}"
        found = self._search(client, "Patient", identifier=token)
        return the_one_patient(found, system, subject.id, born)

    def _their_study(self, client: httpx.Client, document: ReportDocument, patient: str) -> str | None:
        """Return the ImagingStudy that another system has written, so that it is not doubled or overwritten."""
        if not (document.study and document.study.uid):
            return None
        uid = f"urn:oid:{document.study.uid}"
        for study in self._search(client, "ImagingStudy", identifier=f"{DICOM_UID}|{uid}"):
            is_ours = any(each.get("system") == RESULT_SYSTEM for each in study.get("identifier", ()))
            if has_identifier(study, DICOM_UID, uid) and not is_ours and study["subject"].get("reference") == patient:
                return f"ImagingStudy/{study['id']}"
        return None

    def _capabilities(self, client: httpx.Client) -> str:
        statement = self._request(client, "GET", "/metadata", {})
        if not statement["fhirVersion"].startswith(("4.0", "4.3")):
            raise UserError("it does not speak FHIR R4")
        rest: Json = next((each for each in statement["rest"] if each["mode"] == "server"), {})
        if not any(each["code"] == "transaction" for each in rest.get("interaction", ())):
            raise UserError("its CapabilityStatement offers no transactions")
        updatable = {each["type"] for each in rest.get("resource", ()) if each.get("conditionalUpdate") is not False}
        lacking = [kind for kind in _WRITTEN if kind not in updatable]
        if lacking:
            raise UserError(f"its CapabilityStatement offers no conditional update of {', '.join(lacking)}")
        found = "lets us search for patients, and offers R4 transactions"
        if not self._destination.options.get("system"):
            found += "; without ?system=, a report is parked unless a record number (MR) and the birth date match"
        return found

    def _search(self, client: httpx.Client, kind: str, **parameters: str) -> list[Json]:
        bundle = self._request(client, "POST", f"/{kind}/_search", {"Prefer": "handling=strict"}, data=parameters)
        if bundle["type"] != "searchset":
            raise ValueError
        resources = [entry["resource"] for entry in bundle.get("entry", ())]
        return [resource for resource in resources if resource["resourceType"] == kind]

    def _request(self, client: httpx.Client, method: str, path: str, headers: dict[str, str], **body: Any) -> Json:
        """Return the resource that the server answers with. Raises RequestFailed."""

        def ask() -> tuple[int, bytes]:
            return exchange(client, method, self._base + path, headers=headers | self._usual_headers(client), **body)

        status, content = ask()
        if status in _NOT_LET_IN and self._smart:  # The token may have been revoked, or have expired early.
            self._smart.forget_token()
            status, content = ask()
        if not httpx.codes.is_success(status):
            raise _failure(status, path, content)
        return json.loads(content)

    def _usual_headers(self, client: httpx.Client) -> dict[str, str]:
        headers = {"Accept": _FHIR_JSON}
        authorization = self._smart.header(client) if self._smart else self._destination.authorization()
        if authorization:
            headers["Authorization"] = authorization
        return headers


def _failure(status: int, path: str, content: bytes) -> RequestFailed:
    """Return what an HTTP failure means for the report."""
    is_transaction = not path  # Only this request writes anything.
    asked = "the transaction" if is_transaction else path.removeprefix("/")
    detail = f"{describe_status(status)} for {asked}{_issues(content)}"
    if status in _ABOUT_THE_REPORT:
        return RequestFailed(Disposition.REFUSED, detail)
    not_taken = not is_transaction or turned_away(status)
    may_be_permanent = status == 500 or (is_transaction and status in (403, 404, 405))
    if may_be_permanent:
        return RequestFailed(Disposition.RETRY, detail, PROCESSING_FAILURE, not_taken=not_taken)
    return RequestFailed(Disposition.RETRY, detail, not_taken=not_taken)


def _issues(content: bytes) -> str:
    """Return an OperationOutcome's codes, in brackets. Its words are left out, since they may name the patient."""
    with suppress(LookupError, TypeError, ValueError):
        codes = {issue["code"] for issue in json.loads(content)["issue"]}
        plain = sorted(code for code in codes if re.fullmatch(r"[a-z-]{1,20}", code))
        if plain:
            return f" ({', '.join(plain[:3])})"
    return ""
