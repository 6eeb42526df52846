"""Find studies in an archive and fetch their objects: C-FIND with C-GET or C-MOVE, or QIDO-RS with WADO-RS."""

import json
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from email.message import Message
from typing import Any
from urllib.parse import quote

import httpx
from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from dicom_node.addresses import Destination
from dicom_node.conformance import DECODERS, FIND, GET, MOVE, STILL_CLASSES, VIDEO_CLASSES, VIDEO_SYNTAXES
from dicom_node.errors import ArchiveError
from dicom_node.limits import MAX_OBJECT_BYTES
from dicom_node.objects.dataset import text
from dicom_node.scu.calling import LOST, NoAssociationError, associate
from dicom_node.scu.outcomes import Timeouts
from dicom_node.scu.stow import WebService, describe_status, unreached

_UID_OF = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_PLAIN: list[str | uid.UID] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_PENDING, _SOME_FAILED, _UNKNOWN_DESTINATION = (0xFF00, 0xFF01), 0xB000, 0xA801
_MOST_CONTEXTS = 128
_PAGE = 100
_NEEDS_ENCODING = re.compile(r"[^A-Za-z0-9_.~/:@,-]+")
_MOST_MATCHES = 100_000
_TOO_MANY = "it has more matches than it will list, or than can be taken: ask for fewer days at a time"

OnObject = Callable[[bytes], bool]
"""Takes a DICOM file, and says whether it was kept."""


@dataclass(frozen=True)
class Study:
    """A study as an archive lists it."""

    uid: str
    day: date | None
    patient_id: str = field(repr=False)
    issuer: str
    born: date | None = field(repr=False)


@dataclass(frozen=True)
class Series:
    """A series as an archive lists it."""

    study_uid: str
    uid: str
    modality: str


class Archive(ABC):
    """A PACS that can be queried. Every method raises ArchiveError."""

    def studies(self, patient_id: str = "", since: date | None = None, until: date | None = None) -> list[Study]:
        """Those of exactly this ID and within these days, oldest first. An archive's own matching is looser."""
        days = "-".join(f"{day:%Y%m%d}" if day else "" for day in (since, until)) if since or until else ""
        keys = {"PatientID": patient_id, "StudyDate": days, "IssuerOfPatientID": "", "PatientBirthDate": ""}
        listed = [
            Study(
                key,
                _day(text(match, "StudyDate")),
                text(match, "PatientID"),
                text(match, "IssuerOfPatientID"),
                _day(text(match, "PatientBirthDate")),
            )
            for key, match in self._matches("STUDY", keys).items()
        ]
        named = [study for study in listed if patient_id in ("", study.patient_id)]
        if days:
            named = [study for study in named if study.day and (since or date.min) <= study.day <= (until or date.max)]
        return sorted(named, key=lambda study: study.day or date.max)

    def series(self, study: Study) -> list[Series]:
        """A study's series."""
        matches = self._matches("SERIES", {"StudyInstanceUID": study.uid, "Modality": ""})
        return [Series(study.uid, key, text(match, "Modality").upper()) for key, match in matches.items()]

    def instances(self, series: Series) -> dict[str, str]:
        """A series' objects by UID, each with its SOP class if the archive gives it."""
        keys = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid, "SOPClassUID": ""}
        return {key: text(match, "SOPClassUID") for key, match in self._matches("IMAGE", keys).items()}

    @abstractmethod
    def retrieve(self, series: Series, instances: Mapping[str, str], on_object: OnObject) -> None:
        """Ask for some of a series' objects. Only what has arrived shows which of them the archive sent."""

    @abstractmethod
    def _find(self, level: str, keys: Mapping[str, str]) -> Iterator[Dataset]:
        """Each match of the keys that have values, with the attributes of those that have none."""

    def _matches(self, level: str, keys: Mapping[str, str]) -> dict[str, Dataset]:
        matches = {}
        for count, match in enumerate(self._find(level, {**keys, _UID_OF[level]: ""})):
            if count == _MOST_MATCHES:
                raise ArchiveError(_TOO_MANY)
            key = text(match, _UID_OF[level])
            if not (0 < len(key) <= 64 and key.isascii() and key.isprintable()):
                raise ArchiveError(f"it listed a match without a usable {_UID_OF[level]}")
            matches[key] = match
        return matches


@dataclass(frozen=True)
class DimseArchive(Archive):
    """If `moves`, or if it does not offer C-GET, objects go by C-MOVE to the listener that it knows as `ae_title`."""

    node: Destination
    ae_title: str
    tls: ssl.SSLContext | None
    timeouts: Timeouts
    moves: bool = False

    def retrieve(self, series: Series, instances: Mapping[str, str], on_object: OnObject) -> None:
        def on_store(event: Event) -> int:
            return 0x0000 if on_object(event.encoded_dataset()) else 0xA700

        contexts = [build_context(MOVE, _PLAIN)]
        if not self.moves:
            contexts += [build_context(GET, _PLAIN), *_storage_contexts(set(instances.values()))]
        parents = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid}
        with self._associate(contexts[:_MOST_CONTEXTS], [(evt.EVT_C_STORE, on_store)]) as association:
            offered = {context.abstract_syntax for context in association.accepted_contexts}
            if offered.isdisjoint((GET, MOVE)):
                raise ArchiveError(f"it does not offer C-MOVE{' or C-GET' * (not self.moves)} in the Study Root model")
            identifier = _identifier("IMAGE", parents | {"SOPInstanceUID": "\\".join(instances)})
            if GET in offered:
                *_, (response, _) = association.send_c_get(identifier, GET)
            else:
                *_, (response, _) = association.send_c_move(identifier, self.ae_title, MOVE)
            status = _status(response)
        if status == _UNKNOWN_DESTINATION:
            raise ArchiveError(f"it cannot reach {self.ae_title}: start the service, and register it with the PACS")
        if status not in (0x0000, _SOME_FAILED):
            hint = "" if GET in offered else f"; it must be able to call the running service as {self.ae_title}"
            raise ArchiveError(f"it answered {_describe(status, QR_MOVE_SERVICE_CLASS_STATUS)}{hint}")

    def _find(self, level: str, keys: Mapping[str, str]) -> Iterator[Dataset]:
        with self._associate([build_context(FIND, _PLAIN)]) as association:
            if not association.accepted_contexts:
                raise ArchiveError("it does not offer C-FIND in the Study Root model")
            for response, match in association.send_c_find(_identifier(level, keys), FIND):
                status = _status(response)
                if status in _PENDING:
                    yield match or Dataset()
                elif status == 0xFE00:  # Cancelled, and not by us.
                    raise ArchiveError(_TOO_MANY)
                elif status:
                    raise ArchiveError(f"it answered a query with {_describe(status, QR_FIND_SERVICE_CLASS_STATUS)}")

    @contextmanager
    def _associate(
        self, contexts: list[PresentationContext], handlers: Sequence[tuple[Any, Callable[[Event], Any]]] = ()
    ) -> Iterator[Association]:
        try:
            with associate(self.node, contexts, self.ae_title, self.timeouts, self.tls, handlers) as association:
                yield association
        except NoAssociationError as error:
            raise ArchiveError(str(error)) from None
        except RuntimeError:  # The association ended before the request.
            raise ArchiveError(LOST.detail) from None
        except ValueError:
            raise ArchiveError("an ID or UID cannot be put in a request") from None


@dataclass(frozen=True)
class WebArchive(Archive):
    """Each object is one request, in the syntax in which it is stored."""

    service: WebService

    def retrieve(self, series: Series, instances: Mapping[str, str], on_object: OnObject) -> None:
        accept = 'multipart/related; type="application/dicom"; transfer-syntax=*'
        faults = []
        with self._client() as client:
            for instance in instances:
                path = _path(studies=series.study_uid, series=series.uid, instances=instance)
                try:
                    on_object(_only_part(*self._get(client, path, accept, {})))
                except ArchiveError as error:  # The others may yet come.
                    faults.append(error)
        if faults:
            raise faults[0]

    def _find(self, level: str, keys: Mapping[str, str]) -> Iterator[Dataset]:
        """A server may shorten a page without saying so, so pages are read until one brings nothing new."""
        given = {name: value for name, value in keys.items() if value}
        parents = {"studies": given.pop("StudyInstanceUID", ""), "series": given.pop("SeriesInstanceUID", "")}
        path = _path(**parents) + {"STUDY": "/studies", "SERIES": "/series", "IMAGE": "/instances"}[level]
        query = given | {"includefield": ",".join(name for name in keys if not keys[name]), "limit": str(_PAGE)}
        seen: set[str] = set()
        offset = 0
        with self._client() as client:
            while True:
                headers, body = self._get(client, path, "application/dicom+json", query | {"offset": str(offset)})
                page = _datasets(body)
                new = {text(match, _UID_OF[level]) for match in page} - seen
                if not new:
                    if page and (len(page) == _PAGE or headers.get("Warning", "").startswith("299")):
                        raise ArchiveError(_TOO_MANY)  # It ignores the offset.
                    return
                yield from page
                seen |= new
                offset += len(page)

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        try:
            with self.service.client() as client:
                yield client
        except httpx.HTTPError as error:
            raise ArchiveError(unreached(error).detail) from None

    def _get(
        self, client: httpx.Client, path: str, accept: str, query: Mapping[str, str]
    ) -> tuple[httpx.Headers, bytes]:
        # Orthanc does not decode a query, so a wildcard stands for whatever would need it. Matches are checked anyway.
        plain = "&".join(f"{name}={_NEEDS_ENCODING.sub('*', value)}" for name, value in query.items())
        url = f"{self.service.url}{path}?{plain}".removesuffix("?")
        with client.stream("GET", url, headers={"Accept": accept}) as response:
            if response.status_code not in (200, 204):
                raise ArchiveError(f"it answered {describe_status(response.status_code)}")
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_OBJECT_BYTES:
                    raise ArchiveError(f"an answer is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")
            return response.headers, bytes(body)


def _day(written: str) -> date | None:
    try:
        return datetime.strptime(written.replace(".", "").replace("-", ""), "%Y%m%d").date()
    except ValueError:
        return None


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _storage_contexts(sop_classes: set[str]) -> list[PresentationContext]:
    """One for each class and syntax, so that the archive need not transcode. The rarest syntaxes come last."""
    classes = STILL_CLASSES if "" in sop_classes else sorted(sop_classes)
    videos = [(each, syntax) for each in VIDEO_CLASSES if each in classes for syntax in VIDEO_SYNTAXES]
    syntaxes = dict.fromkeys([*_PLAIN, uid.RLELossless, *DECODERS])
    pairs = [*videos, *((each, syntax) for syntax in syntaxes for each in classes)]
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in pairs]
    for context in contexts:
        context.scu_role, context.scp_role = False, True
    return contexts


def _status(response: Dataset) -> int:
    if "Status" not in response:
        raise NoAssociationError(LOST.detail)
    return int(response.Status)


def _describe(status: int, meanings: Mapping[int, tuple[str, str]]) -> str:
    category, meaning = meanings.get(status, ("Unknown status", ""))
    return f"0x{status:04X} {meaning or category}"


def _path(**uids: str) -> str:
    return "".join(f"/{kind}/{quote(value, safe='')}" for kind, value in uids.items() if value)


def _datasets(body: bytes) -> list[Dataset]:
    """Only plain text is taken, so an attribute that is malformed, and not needed, does no harm."""
    try:
        listed = json.loads(body or b"[]")
        if not isinstance(listed, list):
            raise TypeError
        return [
            Dataset.from_json({tag: each for tag, each in match.items() if each.get("vr") in ("UI", "LO", "DA", "CS")})
            for match in listed
        ]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise ArchiveError("its answer to a query is not DICOM JSON; check the address of its DICOMweb root") from None


def _only_part(headers: httpx.Headers, body: bytes) -> bytes:
    """The content of a multipart answer about one object."""
    described = Message()
    described["Content-Type"] = headers.get("Content-Type", "")
    if described.get_content_type() == "application/dicom":
        return body
    delimiter = f"--{described.get_boundary()}".encode()
    start = body.find(b"\r\n\r\n", body.find(delimiter))
    end = body.find(b"\r\n" + delimiter, start + 4)
    if start < 0 or end < 0:
        raise ArchiveError("its answer is cut short, or holds no object")
    return body[start + 4 : end]
