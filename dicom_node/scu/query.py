"""Find studies in an archive and fetch their objects: C-FIND with C-GET or C-MOVE, or QIDO-RS with WADO-RS."""

import json
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
from pydicom import Dataset, uid
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from dicom_node.addresses import DicomNode
from dicom_node.conformance import (
    DECODERS,
    DOCUMENT_CLASSES,
    FIND,
    GET,
    MOVE,
    STILL_CLASSES,
    VIDEO_CLASSES,
    VIDEO_SYNTAXES,
)
from dicom_node.errors import ArchiveError
from dicom_node.objects.dataset import number, text
from dicom_node.objects.header import parse_date, parse_time
from dicom_node.scu.calling import LOST, NoAssociationError, associate
from dicom_node.scu.multipart import objects_in, whole_body
from dicom_node.scu.outcomes import Timeouts
from dicom_node.scu.stow import WebService, describe_status, unreached

LAST_SECOND = 24 * 60 * 60 - 1

_UID_OF = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_STUDY_KEYS = ("IssuerOfPatientID", "PatientBirthDate", "NumberOfStudyRelatedSeries", "NumberOfStudyRelatedInstances")
_SUB_OPERATIONS = [f"NumberOf{each}Suboperations" for each in ("Remaining", "Completed", "Failed", "Warning")]
_PLAIN: list[str | uid.UID] = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_PENDING, _SOME_FAILED, _UNKNOWN_DESTINATION = (0xFF00, 0xFF01), 0xB000, 0xA801
_CANCELLED, _OUT_OF_RESOURCES = 0xFE00, 0xA700
_MOST_CONTEXTS = 128
_PAGE = 100
_NEEDS_ENCODING = re.compile(r"[^A-Za-z0-9_.~/:@,-]+")
_MOST_MATCHES = 100_000
_TOO_MANY = "it has more matches than it will list, or than can be taken: ask for fewer days at a time"

Match = TypeVar("Match")
OnObject = Callable[[bytes], bool]
"""Takes a DICOM file, and says whether it was kept."""


@dataclass(frozen=True)
class ListedStudy:
    """A study as an archive lists it. A count is None, and `modalities` empty, if the archive does not give it."""

    uid: str
    day: date | None
    patient_id: str = field(repr=False)
    issuer: str
    born: date | None = field(repr=False)
    second: int | None = None  # Of its day.
    modalities: frozenset[str] = frozenset()
    series_count: int | None = None
    count: int | None = None  # Of its objects.


@dataclass(frozen=True)
class Series:
    """A series as an archive lists it."""

    study_uid: str
    uid: str
    modality: str
    count: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class StudyQuery:
    """Which studies to list. The seconds are those of a single day."""

    patient_id: str = field(default="", repr=False)
    since: date | None = None
    until: date | None = None
    first_second: int = 0
    last_second: int = LAST_SECOND
    modality: str = ""

    def matching(self, studies: Iterable[ListedStudy]) -> list[ListedStudy]:
        """Those of exactly this ID and within these days, oldest first. An archive's own matching is looser."""
        named = [study for study in studies if self.patient_id in ("", study.patient_id)]
        if self.since or self.until:
            first, last = self.since or date.min, self.until or date.max
            named = [study for study in named if study.day and first <= study.day <= last]
        return sorted(named, key=lambda study: study.day or date.max)


@dataclass(frozen=True)
class QueryAnswer(Generic[Match]):
    """The answer to one query. `is_cut` if the archive showed that it has more; it may also have more in silence."""

    level: str
    matches: list[Match]
    is_cut: bool


@dataclass(frozen=True)
class Retrieval:
    """A whole study, a whole series, or some objects of a series. An empty SOP class is one that was not given."""

    study_uid: str
    series_uid: str = ""
    instances: tuple[str, ...] = ()
    sop_classes: frozenset[str] = frozenset()


class _CutShortError(ArchiveError):
    """The archive has shown that it has more matches than it listed."""


@dataclass(frozen=True)
class Archive(ABC):
    """A PACS that can be queried. Every method raises ArchiveError."""

    # What its answers have shown, by level: the longest list, and whether it says when it cuts one.
    _longest: dict[str, int] = field(default_factory=dict, init=False, compare=False)
    _announces_cuts: set[str] = field(default_factory=set, init=False, compare=False)

    def studies(self, patient_id: str = "", since: date | None = None, until: date | None = None) -> list[ListedStudy]:
        """The matches of a single query. `find_studies` also finds those that an archive leaves out in silence."""
        query = StudyQuery(patient_id, since, until)
        listing = self.list_studies(query)
        if listing.is_cut:
            raise ArchiveError(_TOO_MANY)
        return query.matching(listing.matches)

    def list_studies(self, query: StudyQuery) -> QueryAnswer[ListedStudy]:
        """All that the archive lists, however loosely it matches."""
        keys = {
            "PatientID": query.patient_id,
            "StudyDate": _date_range(query.since, query.until),
            "StudyTime": _time_range(query.first_second, query.last_second),
            "ModalitiesInStudy": query.modality,
        }
        return self._list("STUDY", keys | dict.fromkeys(_STUDY_KEYS, ""), _study)

    def study_uids(self, since: date | None, until: date | None, most: int) -> set[str]:
        """Up to `most` of anybody's studies of these days. No patient's details are asked for."""
        keys = {"StudyDate": _date_range(since, until)}
        return set(self._list("STUDY", keys, lambda key, _: key, most).matches)

    def series(self, study: ListedStudy, modality: str = "") -> QueryAnswer[Series]:
        """A study's series, or those of one modality."""

        def read(key: str, match: Dataset) -> Series:
            count = number(match, "NumberOfSeriesRelatedInstances")
            return Series(study.uid, key, text(match, "Modality").upper(), count)

        keys = {"StudyInstanceUID": study.uid, "Modality": modality, "NumberOfSeriesRelatedInstances": ""}
        return self._list("SERIES", keys, read)

    def instances(self, series: Series) -> QueryAnswer[tuple[str, str]]:
        """The UIDs of a series' objects, each with its SOP class if the archive gives it."""
        keys = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid, "SOPClassUID": ""}
        return self._list("IMAGE", keys, lambda key, match: (key, text(match, "SOPClassUID")))

    def is_whole(self, listing: QueryAnswer[Any]) -> bool:
        """Whether a list cannot have been cut. One that is shorter than another of its level has met no limit."""
        if listing.is_cut:
            return False
        if not listing.matches or listing.level in self._announces_cuts:
            return True
        return len(listing.matches) < self._longest[listing.level]

    @abstractmethod
    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        """Ask for objects. Returns how many the archive says that it had, or 0 if it does not say."""

    @abstractmethod
    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        """Each match of the keys that have values, with the attributes of those that have none.

        If `most` is given, the caller closes the generator once it has that many.
        """

    def _list(
        self, level: str, keys: Mapping[str, str], read: Callable[[str, Dataset], Match], most: int | None = None
    ) -> QueryAnswer[Match]:
        matches = {}
        is_cut = False
        try:
            with closing(self._find(level, {**keys, _UID_OF[level]: ""}, most)) as found:
                for count, match in enumerate(islice(found, most)):
                    if count == _MOST_MATCHES:
                        raise ArchiveError(_TOO_MANY)
                    key = text(match, _UID_OF[level])
                    if not (0 < len(key) <= 64 and key.isascii() and key.isprintable()):
                        raise ArchiveError(f"it listed a match without a usable {_UID_OF[level]}")
                    matches[key] = read(key, match)
        except _CutShortError:
            is_cut = True
        self._longest[level] = max(self._longest.get(level, 0), len(matches))
        return QueryAnswer(level, list(matches.values()), is_cut)


@dataclass(frozen=True)
class DimseArchive(Archive):
    """If `moves`, or if it does not offer C-GET, objects go by C-MOVE to the listener that it knows as `ae_title`."""

    node: DicomNode
    ae_title: str
    tls: ssl.SSLContext | None
    timeouts: Timeouts
    moves: bool = False

    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        def on_store(event: Event) -> int:
            return 0x0000 if on_object(event.encoded_dataset()) else 0xA700

        contexts = [build_context(MOVE, _PLAIN)]
        if not self.moves:
            contexts += [build_context(GET, _PLAIN), *_storage_contexts(retrieval.sop_classes)]
        level, keys = "STUDY", {"StudyInstanceUID": retrieval.study_uid}
        if retrieval.series_uid:
            level, keys["SeriesInstanceUID"] = "SERIES", retrieval.series_uid
        if retrieval.instances:
            level, keys["SOPInstanceUID"] = "IMAGE", "\\".join(retrieval.instances)
        with self._associate(contexts[:_MOST_CONTEXTS], [(evt.EVT_C_STORE, on_store)]) as association:
            offered = {context.abstract_syntax for context in association.accepted_contexts}
            if offered.isdisjoint((GET, MOVE)):
                raise ArchiveError(f"it does not offer C-MOVE{' or C-GET' * (not self.moves)} in the Study Root model")
            if GET in offered:
                answers = association.send_c_get(_identifier(level, keys), GET)
            else:
                answers = association.send_c_move(_identifier(level, keys), self.ae_title, MOVE)
            responses = [response for response, _ in answers]
            status = _status(responses[-1])
        if status == _UNKNOWN_DESTINATION:
            raise ArchiveError(f"it cannot reach {self.ae_title}: start the service, and register it with the PACS")
        if status not in (0x0000, _SOME_FAILED):
            hint = "" if GET in offered else f"; it must be able to call the running service as {self.ae_title}"
            raise ArchiveError(f"it answered {_describe(status, QR_MOVE_SERVICE_CLASS_STATUS)}{hint}")
        return max(map(_sub_operations, responses))

    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        with self._associate([build_context(FIND, _PLAIN)]) as association:
            if not association.accepted_contexts:
                raise ArchiveError("it does not offer C-FIND in the Study Root model")
            has_listed = False
            try:
                for response, match in association.send_c_find(_identifier(level, keys), FIND):
                    status = _status(response)
                    if status in _PENDING:
                        has_listed = True
                        yield match or Dataset()
            except GeneratorExit:  # Unlike a C-CANCEL, this cannot be ignored.
                association.abort()
                raise
        if status == _CANCELLED or (status == _OUT_OF_RESOURCES and has_listed):  # We never cancel.
            self._announces_cuts.add(level)
            raise _CutShortError
        if status:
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
    """Objects come in the syntax in which they are stored."""

    service: WebService

    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        accept = 'multipart/related; type="application/dicom"; transfer-syntax=*'
        faults = []
        with self._client() as client:
            for instance in retrieval.instances or ("",):
                path = _path(studies=retrieval.study_uid, series=retrieval.series_uid, instances=instance)
                try:
                    with self._get(client, path, accept, {}) as response:
                        for content in objects_in(response.headers.get("Content-Type", ""), response.iter_bytes()):
                            on_object(content)
                        if response.status_code == httpx.codes.PARTIAL_CONTENT:
                            raise ArchiveError("it answered that it sent only a part")
                except ArchiveError as error:  # The others may yet come.
                    faults.append(error)
        if faults:
            raise faults[0]
        return 0

    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        """A server may shorten a page without saying so, so pages are read until one brings nothing new."""
        given = {name: value for name, value in keys.items() if value}
        parents = {"studies": given.pop("StudyInstanceUID", ""), "series": given.pop("SeriesInstanceUID", "")}
        path = _path(**parents) + {"STUDY": "/studies", "SERIES": "/series", "IMAGE": "/instances"}[level]
        query = given | {"includefield": ",".join(name for name in keys if not keys[name])}
        query["limit"] = str(min(most or _PAGE, _PAGE))
        seen: set[str] = set()
        offset = 0
        promises_more = False
        with self._client() as client:
            while True:
                with self._get(client, path, "application/dicom+json", query | {"offset": str(offset)}) as response:
                    page = _datasets(whole_body(response.iter_bytes()))
                new = {text(match, _UID_OF[level]) for match in page} - seen
                if not new:
                    break
                yield from page
                seen |= new
                offset += len(page)
                promises_more = _warns_of_more(response)
        ignores_offset = len(page) == _PAGE
        has_shifted = offset > len(seen)  # Pages that overlap have probably passed over something, too.
        if promises_more or ignores_offset or has_shifted:
            raise _CutShortError

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        try:
            with self.service.client() as client:
                yield client
        except httpx.HTTPError as error:
            raise ArchiveError(unreached(error).detail) from None

    @contextmanager
    def _get(self, client: httpx.Client, path: str, accept: str, query: Mapping[str, str]) -> Iterator[httpx.Response]:
        # Orthanc does not decode a query, so a wildcard stands for whatever would need it. Matches are checked anyway.
        plain = "&".join(f"{name}={_NEEDS_ENCODING.sub('*', value)}" for name, value in query.items())
        url = f"{self.service.url}{path}?{plain}".removesuffix("?")
        with client.stream("GET", url, headers={"Accept": accept}) as response:
            if response.status_code not in (200, 204, 206):
                raise ArchiveError(f"it answered {describe_status(response.status_code)}")
            yield response


def _warns_of_more(response: httpx.Response) -> bool:
    """Warning 299 is also given for a parameter that is not supported."""
    warnings = response.headers.get_list("Warning")
    return any(warning.startswith("299") and "not supported" not in warning for warning in warnings)


def _study(key: str, match: Dataset) -> ListedStudy:
    began = parse_time(text(match, "StudyTime"))
    return ListedStudy(
        uid=key,
        day=parse_date(text(match, "StudyDate")),
        patient_id=text(match, "PatientID"),
        issuer=text(match, "IssuerOfPatientID"),
        born=parse_date(text(match, "PatientBirthDate")),
        second=None if began is None else began.hour * 3600 + began.minute * 60 + began.second,
        modalities=frozenset(re.findall(r"\w+", text(match, "ModalitiesInStudy").upper())),
        series_count=number(match, "NumberOfStudyRelatedSeries"),
        count=number(match, "NumberOfStudyRelatedInstances"),
    )


def _date_range(since: date | None, until: date | None) -> str:
    if not (since or until):
        return ""
    return "-".join(f"{day:%Y%m%d}" if day else "" for day in (since, until))


def _time_range(first: int, last: int) -> str:
    if (first, last) == (0, LAST_SECOND):
        return ""
    start, end = (f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}" for second in (first, last))
    return f"{start}-{end}.999999"


def _sub_operations(response: Dataset) -> int:
    return sum(response.get(keyword) or 0 for keyword in _SUB_OPERATIONS)


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _storage_contexts(listed: Collection[str]) -> list[PresentationContext]:
    """One for each listed class and syntax, so that the archive need not transcode. The rarest syntaxes come last.

    An object that was not listed may be of any usual class, so each of the others gets one context too.
    """
    classes = STILL_CLASSES if "" in listed or not listed else sorted(listed)
    readable = list(dict.fromkeys([*_PLAIN, uid.RLELossless, *DECODERS]))
    usual = (*STILL_CLASSES, *VIDEO_CLASSES, *DOCUMENT_CLASSES, uid.RawDataStorage)
    contexts = [build_context(each, [*readable, *VIDEO_SYNTAXES]) for each in usual if each not in classes]
    videos = [(each, syntax) for each in VIDEO_CLASSES if each in classes for syntax in VIDEO_SYNTAXES]
    pairs = [*videos, *((each, syntax) for syntax in readable for each in classes)]
    contexts += [build_context(sop_class, syntax) for sop_class, syntax in pairs]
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
        return [Dataset.from_json(_as_text(match)) for match in listed]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise ArchiveError("its answer to a query is not DICOM JSON; check the address of its DICOMweb root") from None


def _as_text(match: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for tag, attribute in match.items():
        if attribute.get("vr") in ("UI", "LO", "DA", "TM", "CS"):
            plain[tag] = attribute
        elif attribute.get("vr") == "IS":
            plain[tag] = {"vr": "LO", "Value": [str(value) for value in attribute.get("Value") or ()]}
    return plain
