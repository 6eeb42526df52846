"""What to ask a PACS for, so that a study comes whole even if its lists are truncated or its counts are wrong.

Many a PACS stops a list at some limit and still answers Success. So a list is believed only if a count agrees with
it, or if the PACS has given a longer one. Otherwise the plan asks for the whole of what the list describes:

| The doubtful list is of | The plan |
|---|---|
| A series' objects | Retrieves the whole series. |
| The series of a study of photographs and documents | Retrieves the whole study. |
| The series of a study that has other images too | Lists them again by modality, and notes if some are still hidden. |
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from pydicom import Dataset

from dicom_node.objects.subject import CAMERA_MODALITIES, may_hold_a_photograph
from dicom_node.scu.query import Archive, ListedStudy, QueryAnswer, Retrieval, Series
from reports import is_own_object

_DOCUMENTS = {"DOC", "SR", "KO", "PR"}  # These may come along with a whole study. They are not kept.
_BESIDE_A_CAMERA = ("OT", "SC", "", "ES", "GM", "OPT", "US")  # In a camera's study, these may be photographs too.


@dataclass
class WholeRetrieval:
    """A series, or a whole study, and what the PACS says that it holds."""

    retrieval: Retrieval
    listed_uids: set[str]
    count: int  # The larger of the PACS's count and the length of its list.
    is_listed_whole: bool  # Its list is known to name every object.


@dataclass
class PullPlan:
    """What is to be fetched of one study."""

    study: ListedStudy
    modalities: Collection[str]
    lacking: dict[Series, dict[str, str]] = field(default_factory=dict)  # Each object's UID and SOP class.
    whole: list[WholeRetrieval] = field(default_factory=list)  # To be asked for without naming their objects.
    stored: int = 0  # How many of the listed photographs the ledger has.
    other_modalities: set[str] = field(default_factory=set)
    hides_series: bool = False  # Some series are not listed, and cannot be fetched without other modalities' data.

    @property
    def uids(self) -> list[str]:
        """The UIDs of the listed objects that the ledger lacks."""
        return list(chain.from_iterable(self.lacking.values()))

    @property
    def unlisted(self) -> int:
        """How many objects the PACS counts and does not list."""
        return sum(batch.count - len(batch.listed_uids) for batch in self.whole)

    @property
    def has_work(self) -> bool:
        """Whether the ledger lacks any photograph, or may."""
        return bool(self.lacking or self.whole or self.hides_series)


def plan_study(
    archive: Archive, study: ListedStudy, modalities: Collection[str], stored: Collection[str], *, fell_short: bool
) -> PullPlan:
    """Compare a study's photographs with those stored. After a pull that `fell_short`, no count is believed."""
    return _Planner(archive, study, modalities, stored, fell_short).plan()


class _Planner:
    """Makes one study's plan. It lists the study's series when it is made, and may find more later."""

    def __init__(
        self,
        archive: Archive,
        study: ListedStudy,
        modalities: Collection[str],
        stored: Collection[str],
        fell_short: bool,
    ) -> None:
        self._archive = archive
        self._study = study
        self._modalities = modalities
        self._stored = stored
        self._fell_short = fell_short
        self._first_list = archive.series(study)
        self._series = self._first_list.matches

    def plan(self) -> PullPlan:
        """Return the plan, after any further queries that it needs."""
        lacks_series = self._first_list_lacks_series()
        knows_all_series = self._has_nothing_wanted() or (not lacks_series and self._is_first_list_believed())
        if not knows_all_series and not self._may_be_fetched_whole():
            lacks_series = self._list_by_modality(lacks_series)

        plan = PullPlan(self._study, self._wanted_modalities())
        for series in self._series:
            if series.modality in plan.modalities:
                self._plan_series(plan, series)
            else:
                plan.other_modalities.add(series.modality)

        if knows_all_series:
            return plan
        if self._may_be_fetched_whole():
            plan.whole = [self._whole_study()]  # One request for the study replaces those for its series.
        else:
            plan.hides_series = lacks_series
        return plan

    def _first_list_lacks_series(self) -> bool:
        """Whether the PACS says, or its description of the study shows, that it has more than the listed series."""
        study = self._study
        if self._first_list.is_truncated or (study.series_count or 0) > len(self._series):
            return True
        if not self._series:
            return study.count != 0
        objects_in_series = self._sum_of_series_counts()
        if objects_in_series is not None and (study.count or 0) > objects_in_series:
            return True
        unlisted_modalities = study.modalities - {series.modality for series in self._series}
        return bool(unlisted_modalities) and not self._does_a_count_agree()

    def _is_first_list_believed(self) -> bool:
        """Whether a count, or a longer list from the same PACS, vouches for the list of series."""
        # Asking for all of a study that is new to us costs little, and shows a wrong count.
        is_new = self._has_wanted_modality() and not self._stored
        believes_count = self._does_a_count_agree() and not is_new and not self._fell_short
        return believes_count or self._archive.is_whole(self._first_list)

    def _list_by_modality(self, lacks_series: bool) -> bool:
        """List the series of each wanted modality, and return whether some may still be hidden."""
        lists = [self._list_series(modality) for modality in self._modalities if modality]
        # More modalities are wanted if those lists have shown a camera's.
        for modality in self._wanted_modalities():
            if modality and modality not in self._modalities:
                lists.append(self._list_series(modality))
        has_found_more = not set(self._series) <= set(self._first_list.matches)
        if not lacks_series and not has_found_more:
            return False
        return not all(self._archive.is_whole(each) for each in lists)

    def _list_series(self, modality: str) -> QueryAnswer[Series]:
        """List one modality's series, and add them to those that are known."""
        answer = self._archive.series(self._study, modality)
        self._series = list(dict.fromkeys([*self._series, *answer.matches]))
        return answer

    def _plan_series(self, plan: PullPlan, series: Series) -> None:
        """Add a series' missing photographs to the plan, and the whole series if its list is in doubt."""
        answer = self._archive.instances(series)
        classes = dict(answer.matches)  # The SOP class of each listed object, by its UID.
        photographs = [uid for uid, sop_class in classes.items() if _may_show_an_eye(series, uid, sop_class)]
        lacking = {uid: classes[uid] for uid in photographs if uid not in self._stored}
        plan.stored += len(photographs) - len(lacking)
        if lacking:
            plan.lacking[series] = lacking

        count = max(series.count or 0, len(classes))
        is_truncated = answer.is_truncated or count > len(classes)
        is_empty = not classes and series.count == 0
        has_only_other_objects = bool(classes) and not photographs
        if not is_truncated and (is_empty or has_only_other_objects):
            return
        is_vouched_for = series.count == count or self._archive.is_whole(answer)
        is_listed_whole = bool(classes) and not is_truncated and is_vouched_for
        is_new = len(lacking) == len(photographs)  # Asking for all of it then costs nothing, and shows a wrong count.
        if is_new or self._fell_short or not is_listed_whole:
            retrieval = Retrieval(series.study_uid, series.uid, sop_classes=frozenset(classes.values()))
            plan.whole.append(WholeRetrieval(retrieval, set(classes), count, is_listed_whole))

    def _whole_study(self) -> WholeRetrieval:
        classes: dict[str, str] = {}
        count = 0
        for series in self._series:
            in_series = dict(self._archive.instances(series).matches)
            classes |= in_series
            count += max(series.count or 0, len(in_series))
        # The study's own count may still include a deleted report, so complete counts of all its series outrank it.
        if self._study.series_count != len(self._series) or self._sum_of_series_counts() is None:
            count = max(count, self._study.count or 0)
        retrieval = Retrieval(self._study.uid, sop_classes=frozenset(classes.values()))
        return WholeRetrieval(retrieval, set(classes), count, is_listed_whole=False)

    def _does_a_count_agree(self) -> bool:
        """Whether the study's count of series, or of objects, agrees with the known series."""
        if self._study.series_count == len(self._series):
            return True
        return self._study.count is not None and self._study.count == self._sum_of_series_counts()

    def _sum_of_series_counts(self) -> int | None:
        """Return how many objects the known series have, or None if the PACS does not count them all."""
        if any(series.count is None for series in self._series):
            return None
        return sum(series.count or 0 for series in self._series)

    def _held_modalities(self) -> frozenset[str]:
        return self._study.modalities | {series.modality for series in self._series}

    def _has_wanted_modality(self) -> bool:
        return not self._held_modalities().isdisjoint(self._modalities)

    def _has_nothing_wanted(self) -> bool:
        """Whether the PACS names the study's modalities, and none is wanted. Unlisted series then do not matter."""
        return bool(self._study.modalities) and not self._has_wanted_modality()

    def _wanted_modalities(self) -> list[str]:
        """Return the modalities to fetch of this study."""
        if self._held_modalities().isdisjoint(CAMERA_MODALITIES):
            return list(self._modalities)
        return list(dict.fromkeys([*self._modalities, *_BESIDE_A_CAMERA]))

    def _may_be_fetched_whole(self) -> bool:
        """Whether the study holds only what is wanted and documents, or the PACS tells nothing of it."""
        held = self._held_modalities()
        if not held:
            return True
        wanted = self._wanted_modalities()
        return not held.isdisjoint(wanted) and held <= {*wanted, *_DOCUMENTS}


def _may_show_an_eye(series: Series, instance_uid: str, sop_class: str) -> bool:
    """Whether a listed object may be a photograph. A list does not say if it is in colour, so it is taken to be."""
    if not may_hold_a_photograph(sop_class, series.modality, is_colour=True):
        return False
    listed = Dataset()
    listed.SeriesInstanceUID = series.uid
    listed.SOPInstanceUID = instance_uid
    return not is_own_object(listed)
