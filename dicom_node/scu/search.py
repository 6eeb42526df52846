"""Find every study that matches, though an archive may stop listing at a limit and still answer Success.

A list that may have been truncated is asked for again in parts: by dates, within a day by times, and then by modality.
Each part is split where its own studies lie, so the number of queries follows the number of studies, and not of days.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import product

from dicom_node.errors import ArchiveError
from dicom_node.scu.query import LAST_SECOND, Archive, ListedStudy, QueryAnswer, StudyQuery

MOST_QUERIES = 2_000
# A shorter list that cannot be split counts as truncated only if the archive has shown that limit.
LEAST_USUAL_LIMIT = 50
_DAY = timedelta(days=1)
_NEARBY = timedelta(days=30)


@dataclass(frozen=True)
class FoundStudies:
    """The studies, oldest first, and the days of which the archive may have more."""

    studies: list[ListedStudy]
    truncated_days: list[str]

    @property
    def fault(self) -> str | None:
        """Why the list is not known to be whole."""
        if not self.truncated_days:
            return None
        days = ", ".join(self.truncated_days)
        return f"its list of studies may be cut short for {days}: have its limit on matches raised"


def find_studies(archive: Archive, query: StudyQuery, modalities: Collection[str]) -> FoundStudies:
    """Find the studies that match. Those with none of these modalities may be left out. Raises ArchiveError."""
    search = _Search(archive)
    truncated = search.truncated_parts(query)
    if "" not in modalities:  # No query matches only the studies without a modality.
        still_truncated = []
        for part, modality in product(truncated, modalities):
            still_truncated += search.truncated_parts(replace(part, modality=modality))
        truncated = still_truncated
    return FoundStudies(query.matching(search.found.values()), sorted({_days(part) for part in truncated}))


@dataclass
class _Search:
    """One search's state: the studies found so far, and what the archive has shown of its limit."""

    archive: Archive
    found: dict[str, ListedStudy] = field(default_factory=dict)
    samples: dict[tuple[date | None, date | None, int], set[str]] = field(default_factory=dict)
    queries: int = 0
    has_shown_limit: bool = False

    def truncated_parts(self, query: StudyQuery) -> list[StudyQuery]:
        """Gather a query's studies, and return a query for each span of days whose list is still truncated."""
        unsplit: dict[StudyQuery, QueryAnswer[ListedStudy]] = {}
        self._gather(query, unsplit)
        truncated = [part for part, listing in unsplit.items() if self._is_truncated(listing)]
        return list(dict.fromkeys(replace(part, first_second=0, last_second=LAST_SECOND) for part in truncated))

    def _gather(self, query: StudyQuery, unsplit: dict[StudyQuery, QueryAnswer[ListedStudy]]) -> set[str]:
        """List a query's studies, in parts if need be, and return their UIDs.

        A list that may be truncated, and that its parts do not account for, is added to `unsplit`.
        """
        listing = self._list(query)
        self.found.update((study.uid, study) for study in listing.matches)
        listed = _uids(listing)
        days = {study.day for study in listing.matches}
        if query.patient_id and len(days) == 1 and not (self.has_shown_limit or self.archive.is_whole(listing)):
            day = days.pop()
            if day:
                self._sample_uids(listing, day, day)  # The other patients of that day usually make a longer list.
        if self.archive.is_whole(listing):
            return listed
        in_parts: set[str] = set()
        for part in _parts(query, listing.matches):
            in_parts |= self._gather(part, unsplit)
        if in_parts - listed:
            self.has_shown_limit = True
        if not (in_parts and listed <= in_parts):  # What has no date or no time is in none of the parts.
            unsplit[query] = listing
        return listed | in_parts

    def _is_truncated(self, listing: QueryAnswer[ListedStudy]) -> bool:
        """Whether a list that cannot be split is truncated, judged by the lists of other days."""
        if self.archive.is_whole(listing):
            return False
        if listing.is_truncated:
            return True
        day = listing.matches[0].day
        if day:
            self._look_for_limit(listing, day - _NEARBY, day, day + _NEARBY)
        self._look_for_limit(listing, None, day or date.today(), None)
        if self.archive.is_whole(listing):
            return False
        return self.has_shown_limit or len(listing.matches) >= LEAST_USUAL_LIMIT

    def _look_for_limit(
        self, listing: QueryAnswer[ListedStudy], since: date | None, day: date, until: date | None
    ) -> None:
        """Set `has_shown_limit` if a wider range's list is as long as this one, and omits some of its studies."""
        if self.has_shown_limit or self.archive.is_whole(listing):
            return
        in_range = self._sample_uids(listing, since, until)
        if len(in_range) != len(listing.matches):
            return
        before = self._sample_uids(listing, since, day - _DAY)
        after = self._sample_uids(listing, day + _DAY, until)
        listed = {study.uid for study in listing.matches if since is None or study.day == day}
        if not (listed | before | after) <= in_range:
            self.has_shown_limit = True

    def _list(self, query: StudyQuery) -> QueryAnswer[ListedStudy]:
        self.queries += 1
        if self.queries > MOST_QUERIES:
            raise ArchiveError("it lists too few studies at once for so many days: ask for fewer days at a time")
        return self.archive.list_studies(query)

    def _sample_uids(self, listing: QueryAnswer[ListedStudy], since: date | None, until: date | None) -> set[str]:
        """Return the UIDs of any patients' studies, up to one more than this list has, to learn if it can be longer."""
        asked = (since, until, len(listing.matches) + 1)
        if asked not in self.samples:
            try:
                self.samples[asked] = self.archive.study_uids(*asked)
            except ArchiveError:  # An archive may refuse so wide a query.
                self.samples[asked] = set()
        return self.samples[asked]


def _uids(listing: QueryAnswer[ListedStudy]) -> set[str]:
    return {study.uid for study in listing.matches}


def _parts(query: StudyQuery, studies: list[ListedStudy]) -> list[StudyQuery]:
    """Return narrower queries that together ask for the same."""
    if query.since and query.since == query.until:
        seconds = {study.second for study in studies if study.second is not None}
        ranges = _split(query.first_second, query.last_second, seconds)
        return [replace(query, first_second=first, last_second=last) for first, last in ranges]
    days = {study.day.toordinal() for study in studies if study.day}
    ranges = _split((query.since or date.min).toordinal(), (query.until or date.max).toordinal(), days)
    return [replace(query, since=_range_end(first), until=_range_end(last)) for first, last in ranges]


def _split(first: int, last: int, listed: set[int]) -> list[tuple[int, int]]:
    """Divide a range at the middle of its listed values. An archive that lists values outside it ignores ranges."""
    values = sorted(listed)
    if first == last or not values or values[0] < first or values[-1] > last:
        return []
    if len(values) > 1:
        middle = values[len(values) // 2]
        return [(first, middle - 1), (middle, last)]
    only = values[0]
    ranges = [(first, only - 1), (only, only), (only + 1, last)]
    return [(start, end) for start, end in ranges if start <= end]


def _range_end(ordinal: int) -> date | None:
    """Return the day of an ordinal, or None for the open end of a range."""
    day = date.fromordinal(ordinal)
    if day in (date.min, date.max):
        return None
    return day


def _days(query: StudyQuery) -> str:
    if query.since and query.since == query.until:
        return str(query.since)
    return f"{query.since or 'the first day'} to {query.until or 'the last day'}"
