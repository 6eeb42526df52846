"""What an archive can be asked, and what it answers. `dimse_archive` and `web_archive` have the two protocols."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import Any, Generic, TypeVar

from pydicom import Dataset

from dicom_node.errors import ArchiveError
from dicom_node.objects.dataset import number, text
from dicom_node.objects.header import parse_date, parse_time

LAST_SECOND = 24 * 60 * 60 - 1

# The attribute that identifies a match, at each query level.
UNIQUE_KEYS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_STUDY_KEYS = ("IssuerOfPatientID", "PatientBirthDate", "NumberOfStudyRelatedSeries", "NumberOfStudyRelatedInstances")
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
    second: int | None = None  # Its Study Time, in seconds since midnight.
    modalities: frozenset[str] = frozenset()
    series_count: int | None = None
    count: int | None = None  # How many objects it has.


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
        """Return the studies of exactly this ID and these days, oldest first. An archive matches more loosely."""
        named = [study for study in studies if self.patient_id in ("", study.patient_id)]
        if self.since or self.until:
            first = self.since or date.min
            last = self.until or date.max
            named = [study for study in named if study.day and first <= study.day <= last]
        return sorted(named, key=lambda study: study.day or date.max)


@dataclass(frozen=True)
class QueryAnswer(Generic[Match]):
    """The answer to one query.

    `is_truncated` says that the archive showed that it has more matches. It may also have more without showing it.
    """

    level: str
    matches: list[Match]
    is_truncated: bool


@dataclass(frozen=True)
class Retrieval:
    """A whole study, a whole series, or some objects of a series. An empty SOP class is one that was not given."""

    study_uid: str
    series_uid: str = ""
    instances: tuple[str, ...] = ()
    sop_classes: frozenset[str] = frozenset()


class TruncatedError(ArchiveError):
    """The archive has shown that it has more matches than it listed."""


@dataclass(frozen=True)
class Archive(ABC):
    """A PACS that can be queried. Every method raises ArchiveError."""

    # What its answers have shown, by level: the longest list, and whether it says when it truncates one.
    _longest: dict[str, int] = field(default_factory=dict, init=False, compare=False)
    _announces_truncation: set[str] = field(default_factory=set, init=False, compare=False)

    def studies(self, patient_id: str = "", since: date | None = None, until: date | None = None) -> list[ListedStudy]:
        """Return the matches of one query. `find_studies` also finds those that an archive leaves out in silence."""
        query = StudyQuery(patient_id, since, until)
        listing = self.list_studies(query)
        if listing.is_truncated:
            raise ArchiveError(_TOO_MANY)
        return query.matching(listing.matches)

    def list_studies(self, query: StudyQuery) -> QueryAnswer[ListedStudy]:
        """Return all the studies that the archive lists, however loosely it matches."""
        keys = {
            "PatientID": query.patient_id,
            "StudyDate": _date_range(query.since, query.until),
            "StudyTime": _time_range(query.first_second, query.last_second),
            "ModalitiesInStudy": query.modality,
        }
        return self._list("STUDY", keys | dict.fromkeys(_STUDY_KEYS, ""), _study)

    def study_uids(self, since: date | None, until: date | None, most: int) -> set[str]:
        """Return the UIDs of up to `most` studies of these days, of any patient. No details are asked for."""
        keys = {"StudyDate": _date_range(since, until)}
        return set(self._list("STUDY", keys, lambda key, _: key, most).matches)

    def series(self, study: ListedStudy, modality: str = "") -> QueryAnswer[Series]:
        """List a study's series, or those of one modality."""

        def read(key: str, match: Dataset) -> Series:
            count = number(match, "NumberOfSeriesRelatedInstances")
            return Series(study.uid, key, text(match, "Modality").upper(), count)

        keys = {"StudyInstanceUID": study.uid, "Modality": modality, "NumberOfSeriesRelatedInstances": ""}
        return self._list("SERIES", keys, read)

    def instances(self, series: Series) -> QueryAnswer[tuple[str, str]]:
        """List the UIDs of a series' objects, each with its SOP class if the archive gives it."""
        keys = {"StudyInstanceUID": series.study_uid, "SeriesInstanceUID": series.uid, "SOPClassUID": ""}
        return self._list("IMAGE", keys, lambda key, match: (key, text(match, "SOPClassUID")))

    def is_whole(self, listing: QueryAnswer[Any]) -> bool:
        """Whether a list cannot have been truncated. One shorter than another of its level has met no limit."""
        if listing.is_truncated:
            return False
        if not listing.matches or listing.level in self._announces_truncation:
            return True
        return len(listing.matches) < self._longest[listing.level]

    @abstractmethod
    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        """Ask for objects. Returns how many the archive says that it had, or 0 if it does not say."""

    @abstractmethod
    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        """Yield each match of the keys that have values, with the attributes of those that have none.

        If `most` is given, the caller closes the generator once it has that many.
        """

    def _list(
        self, level: str, keys: Mapping[str, str], read: Callable[[str, Dataset], Match], most: int | None = None
    ) -> QueryAnswer[Match]:
        """Make one query, and give each match to `read` with its UID."""
        matches = {}
        is_truncated = False
        try:
            with closing(self._find(level, {**keys, UNIQUE_KEYS[level]: ""}, most)) as found:
                for count, match in enumerate(islice(found, most)):
                    if count == _MOST_MATCHES:
                        raise ArchiveError(_TOO_MANY)
                    key = text(match, UNIQUE_KEYS[level])
                    if not (0 < len(key) <= 64 and key.isascii() and key.isprintable()):
                        raise ArchiveError(f"it listed a match without a usable {UNIQUE_KEYS[level]}")
                    matches[key] = read(key, match)
        except TruncatedError:
            is_truncated = True
        self._longest[level] = max(self._longest.get(level, 0), len(matches))
        return QueryAnswer(level, list(matches.values()), is_truncated)


def _study(key: str, match: Dataset) -> ListedStudy:
    return ListedStudy(
        uid=key,
        day=parse_date(text(match, "StudyDate")),
        patient_id=text(match, "PatientID"),
        issuer=text(match, "IssuerOfPatientID"),
        born=parse_date(text(match, "PatientBirthDate")),
        second=_second_of_day(text(match, "StudyTime")),
        modalities=frozenset(re.findall(r"\w+", text(match, "ModalitiesInStudy").upper())),
        series_count=number(match, "NumberOfStudyRelatedSeries"),
        count=number(match, "NumberOfStudyRelatedInstances"),
    )


def _second_of_day(written: str) -> int | None:
    began = parse_time(written)
    if began is None:
        return None
    return began.hour * 3600 + began.minute * 60 + began.second


def _date_range(since: date | None, until: date | None) -> str:
    if not (since or until):
        return ""
    first = f"{since:%Y%m%d}" if since else ""
    last = f"{until:%Y%m%d}" if until else ""
    return f"{first}-{last}"


def _time_range(first: int, last: int) -> str:
    if (first, last) == (0, LAST_SECOND):
        return ""
    return f"{_clock_time(first)}-{_clock_time(last)}.999999"


def _clock_time(second: int) -> str:
    return f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}"
