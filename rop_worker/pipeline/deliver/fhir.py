"""Send a report to a FHIR R4 server, under the Patient that the server has already."""

import json
import re
import ssl
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from dicom_node import Disposition, SendResult, Timeouts
from dicom_node.scu.outcomes import PROCESSING_FAILURE
from dicom_node.scu.stow import describe_status, turned_away, unreached
from reports import ReportDocument, Subject
from reports.fhir import DICOM_UID, RESULT_SYSTEM, Json, transaction
from rop_worker.config.destinations import Destination
from rop_worker.text.errors import UserError

_FHIR_JSON = "application/fhir+json"
_WRITTEN = ("DiagnosticReport", "Observation", "ImagingStudy")
_SCOPE = " ".join(["system/Patient.read", *(f"system/{kind}.{use}" for kind in _WRITTEN for use in ("read", "write"))])
_ASSERTION_SECONDS = 240  # SMART allows five minutes, by the server's clock.
_LONGEST_ANSWER = 32 * 2**20
_NOT_LET_IN = (401, 403)
_ABOUT_THE_REPORT = (400, 412, 413, 422)
_NAME_THE_SYSTEM = "; name the identifier's system with ?system="


class _Failure(Exception):
    def __init__(self, result: Disposition, detail: str, status: int | None = None, *, not_taken: bool = False) -> None:
        self.outcome = SendResult(result, detail, status, not_taken)


class FhirServer:
    """Neither proxies from the environment nor redirects are followed. No URL holds a patient's details."""

    def __init__(self, destination: Destination, tls: ssl.SSLContext, timeouts: Timeouts) -> None:
        """Raises UserError if the key for SMART authorisation cannot be read."""
        self._destination = destination
        self._base = destination.address.removeprefix("fhir+")
        self._tls = tls
        self._timeout = httpx.Timeout(timeouts.network, connect=timeouts.connect, read=timeouts.response)
        self._key_file = destination.file("client_key")
        self._token, self._token_until = "", 0.0
        if self._key_file:
            _signing_key(self._key_file)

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
        """What the server says that it can do. Raises UserError if that is not enough."""
        outcome = self._attempt(self._capabilities)
        if outcome.disposition is not Disposition.DELIVERED:
            raise UserError(outcome.detail)
        return outcome.detail

    def _attempt(self, work: Callable[[httpx.Client], str]) -> SendResult:
        try:
            with httpx.Client(verify=self._tls, timeout=self._timeout, trust_env=False) as client:
                return SendResult(Disposition.DELIVERED, work(client))
        except _Failure as failure:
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
            ours = [report for report in standing if _has(report, RESULT_SYSTEM, result_id)]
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
            raise _Failure(Disposition.RETRY, "the server did not write every resource", PROCESSING_FAILURE)
        return f"stored as result {result_id}"

    def _patient(self, client: httpx.Client, subject: Subject, born: date | None) -> str:
        """The one Patient with exactly this identifier. A server may match loosely, or ignore the question.

        A bare number may be anyone's. Either its system confirms it, or its being a record number and the birth date
        do together. The birth date alone would not tell twins apart, who may share an insurance number.
        """
        system = self._destination.options.get("system")
        value = re.sub(r"[\\|,$]", r"\\\g<0>", subject.id)
        found = self._search(client, "Patient", identifier=f"{system}|{value}" if system else value)
        with_number = [patient for patient in found if _has(patient, system, subject.id)]
        if not with_number:
            raise _Failure(Disposition.REFUSED, "the server has no patients with this ID")
        if not system:
            with_number = [patient for patient in with_number if _has_record_number(patient, subject.id)]
        if not with_number:
            raise _Failure(
                Disposition.REFUSED, f"the server has this ID, but not as a record number (MR){_NAME_THE_SYSTEM}"
            )
        matches = {_survivor(patient): patient for patient in with_number}
        if len(matches) > 1:
            remedy = "" if system else _NAME_THE_SYSTEM
            raise _Failure(Disposition.REFUSED, f"the server has {len(matches)} patients with this ID{remedy}")
        ((reference, patient),) = matches.items()
        their_birth_date = patient.get("birthDate", "")  # It may be only a year or a month.
        if born and not born.isoformat().startswith(their_birth_date):
            raise _Failure(Disposition.REFUSED, "the server's patient with this ID has another birth date")
        if not system and not (born and born.isoformat() == their_birth_date):
            raise _Failure(Disposition.REFUSED, f"no birth date confirms the patient with this ID{_NAME_THE_SYSTEM}")
        return reference

    def _their_study(self, client: httpx.Client, document: ReportDocument, patient: str) -> str | None:
        """The ImagingStudy that someone else has written, such as the PACS. It is neither doubled nor overwritten."""
        if not (document.study and document.study.uid):
            return None
        uid = f"urn:oid:{document.study.uid}"
        for study in self._search(client, "ImagingStudy", identifier=f"{DICOM_UID}|{uid}"):
            is_ours = any(each.get("system") == RESULT_SYSTEM for each in study.get("identifier", ()))
            if _has(study, DICOM_UID, uid) and not is_ours and study["subject"].get("reference") == patient:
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
        if lacking := [kind for kind in _WRITTEN if kind not in updatable]:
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
        def ask() -> tuple[int, bytes]:
            authorization = self._smart_token(client) if self._key_file else self._destination.authorization()
            given = headers | {"Accept": _FHIR_JSON} | ({"Authorization": authorization} if authorization else {})
            return _exchange(client, method, self._base + path, headers=given, **body)

        status, content = ask()
        if status in _NOT_LET_IN and self._key_file:  # The token may have been revoked, or have expired early.
            self._token_until = 0
            status, content = ask()
        if httpx.codes.is_success(status):
            return json.loads(content)
        detail = f"{describe_status(status)} for {path[1:] or 'the transaction'}{_issues(content)}"
        if status in _ABOUT_THE_REPORT:
            raise _Failure(Disposition.REFUSED, detail)
        is_in_doubt = status == 500 or (status in (403, 404, 405) and not path)
        not_taken = bool(path) or turned_away(status)  # Only the transaction, which has no path, writes anything.
        raise _Failure(Disposition.RETRY, detail, PROCESSING_FAILURE if is_in_doubt else None, not_taken=not_taken)

    def _smart_token(self, client: httpx.Client) -> str:
        """SMART backend services: an assertion signed with our key buys a token that lasts some minutes."""
        if time.monotonic() < self._token_until:
            return self._token
        options, accept = self._destination.options, {"Accept": "application/json"}
        status, content = _exchange(client, "GET", f"{self._base}/.well-known/smart-configuration", headers=accept)
        if status != 200:
            raise UserError(f"HTTP {status} for .well-known/smart-configuration")
        endpoint = json.loads(content)["token_endpoint"]
        if self._destination.uses_tls and httpx.URL(endpoint).scheme != "https":
            raise UserError("the server names a token endpoint without TLS")
        form = {
            "grant_type": "client_credentials",
            "scope": options.get("scope", _SCOPE).replace("+", " "),
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": self._assertion(endpoint),
        }
        status, content = _exchange(client, "POST", endpoint, headers=accept, data=form)
        if status != 200:
            cause = re.search(rb'"error"\s*:\s*"([a-z_]{1,30})"', content)
            raise UserError(f"no token was granted: HTTP {status} {cause[1].decode() if cause else ''}".strip())
        granted = json.loads(content)
        self._token = f"Bearer {granted['access_token']}"
        self._token_until = time.monotonic() + 0.9 * float(granted.get("expires_in", _ASSERTION_SECONDS))
        return self._token

    def _assertion(self, endpoint: str) -> str:
        assert self._key_file
        key, options = _signing_key(self._key_file), self._destination.options
        algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
        header = {"alg": algorithm, "kid": options.get("key_id") or key.thumbprint()}
        claims = {
            "iss": options["client_id"],
            "sub": options["client_id"],
            "aud": endpoint,
            "exp": int(time.time()) + _ASSERTION_SECONDS,
            "jti": uuid.uuid4().hex,
        }
        return jwt.encode(header, claims, key, algorithms=[algorithm])


def _signing_key(path: Path) -> RSAKey | ECKey:
    """Read afresh, so that it can be changed while the service runs."""
    with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
        pem = path.read_bytes()
        key = load_pem_private_key(pem, password=None)
        if isinstance(key, rsa.RSAPrivateKey):
            return RSAKey.import_key(pem)
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
            return ECKey.import_key(pem)
    raise UserError("client_key must name a readable PEM file with an RSA or P-384 private key and no passphrase")


def _exchange(client: httpx.Client, method: str, url: str, **request: Any) -> tuple[int, bytes]:
    content = bytearray()
    with client.stream(method, url, **request) as response:
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _LONGEST_ANSWER:
                raise _Failure(Disposition.RETRY, "the answer is over 32 MB", PROCESSING_FAILURE)
    return response.status_code, bytes(content)


def _has(resource: Json, system: str | None, value: str) -> bool:
    """Whether it has this identifier, in this system if one is given."""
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
    """A reference to the patient, or to the one that it has been merged into."""
    successors = [link["other"]["reference"] for link in patient.get("link", ()) if link["type"] == "replaced-by"]
    return successors[0] if successors else f"Patient/{patient['id']}"


def _issues(content: bytes) -> str:
    """An OperationOutcome's codes. Its words are left out, since they may name the patient."""
    with suppress(LookupError, TypeError, ValueError):
        found = {
            issue["code"] for issue in json.loads(content)["issue"] if re.fullmatch(r"[a-z-]{1,20}", issue["code"])
        }
        return f" ({', '.join(sorted(found)[:3])})" if found else ""
    return ""
