"""What to ask a PACS for, so that a study comes whole even if its lists are cut short or its counts are wrong."""

from collections.abc import Collection
from dataclasses import dataclass, field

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
    listed: set[str]
    count: int  # The larger of the PACS's count and the length of its list.
    is_sure: bool  # Its list is known to name every object.


@dataclass
class PullPlan:
    """What is to be fetched of one study."""

    study: ListedStudy
    modalities: Collection[str]
    lacking: dict[Series, dict[str, str]] = field(default_factory=dict)  # Each object's UID and SOP class.
    whole: list[WholeRetrieval] = field(default_factory=list)  # To be asked for without naming their objects.
    stored: int = 0
    other_modalities: set[str] = field(default_factory=set)
    hides_series: bool = False  # Some series are not listed, and cannot be fetched without other modalities' data.

    @property
    def uids(self) -> list[str]:
        """Those of the listed objects that the ledger lacks."""
        return [each for instances in self.lacking.values() for each in instances]

    @property
    def unlisted(self) -> int:
        """How many objects the PACS counts and does not list."""
        return sum(batch.count - len(batch.listed) for batch in self.whole)

    @property
    def has_work(self) -> bool:
        """False if the ledger is known to have every photograph."""
        return bool(self.lacking or self.whole or self.hides_series)


def plan_study(
    archive: Archive, study: ListedStudy, modalities: Collection[str], stored: Collection[str], *, fell_short: bool
) -> PullPlan:
    """Compare a study's photographs with those stored. After a pull that `fell_short`, no list is believed."""
    listing = archive.series(study)
    all_series = listing.matches
    is_cut = _lacks_series(study, listing)
    has_photographs = not _modalities_in(study, all_series).isdisjoint(modalities)
    is_new = has_photographs and not stored  # Asking for all of it then costs little, and shows a wrong count.
    believes_count = _is_counted(study, all_series) and not (is_new or fell_short)
    is_sure = not is_cut and (believes_count or archive.is_whole(listing))
    if study.modalities and not has_photographs:
        is_sure = True  # Whatever is not listed is not wanted.

    if not (is_sure or _holds_only_photographs(study, all_series, modalities)):
        by_modality = _list_by_modality(archive, study, all_series, modalities)
        found = [series for each in by_modality for series in each.matches if series not in listing.matches]
        all_series = list(dict.fromkeys([*all_series, *found]))
        is_cut = (is_cut or bool(found)) and not all(map(archive.is_whole, by_modality))

    plan = PullPlan(study, _wanted(study, all_series, modalities))
    for series in all_series:
        if series.modality in plan.modalities:
            _plan_series(plan, archive, series, stored, fell_short=fell_short)
        else:
            plan.other_modalities.add(series.modality)
    if is_sure:
        return plan
    if _holds_only_photographs(study, all_series, modalities):
        _plan_whole_study(plan, archive, all_series)
    else:
        plan.hides_series = is_cut
    return plan


def _list_by_modality(
    archive: Archive, study: ListedStudy, all_series: list[Series], modalities: Collection[str]
) -> list[QueryAnswer[Series]]:
    """A list of series for each wanted modality. More are wanted if the first lists show a camera's."""
    listings = [archive.series(study, each) for each in modalities if each]
    known = [*all_series, *(series for listing in listings for series in listing.matches)]
    for modality in _wanted(study, known, modalities):
        if modality and modality not in modalities:
            listings.append(archive.series(study, modality))
    return listings


def _plan_series(
    plan: PullPlan, archive: Archive, series: Series, stored: Collection[str], *, fell_short: bool
) -> None:
    listing = archive.instances(series)
    classes = dict(listing.matches)
    photographs = {key: sop_class for key, sop_class in classes.items() if _may_show_an_eye(series, key, sop_class)}
    lacking = {key: sop_class for key, sop_class in photographs.items() if key not in stored}
    plan.stored += len(photographs) - len(lacking)
    if lacking:
        plan.lacking[series] = lacking

    count = max(series.count or 0, len(classes))
    is_cut = listing.is_truncated or count > len(classes)
    is_empty = not classes and series.count == 0
    if not is_cut and (is_empty or (classes and not photographs)):
        return
    is_sure = bool(classes) and not is_cut and (series.count == count or archive.is_whole(listing))
    is_new = len(lacking) == len(photographs)  # Asking for all of it then costs nothing, and shows a wrong count.
    if is_new or fell_short or not is_sure:
        retrieval = Retrieval(series.study_uid, series.uid, sop_classes=frozenset(classes.values()))
        plan.whole.append(WholeRetrieval(retrieval, set(classes), count, is_sure))


def _plan_whole_study(plan: PullPlan, archive: Archive, all_series: list[Series]) -> None:
    """One request for the study replaces those for its series."""
    classes: dict[str, str] = {}
    counted = 0
    for series in all_series:
        instances = dict(archive.instances(series).matches)
        classes |= instances
        counted += max(series.count or 0, len(instances))
    # The study's own count may still include a deleted report, so complete counts of all its series outrank it.
    if plan.study.series_count != len(all_series) or _sum_of_counts(all_series) is None:
        counted = max(counted, plan.study.count or 0)
    retrieval = Retrieval(plan.study.uid, sop_classes=frozenset(classes.values()))
    plan.whole = [WholeRetrieval(retrieval, set(classes), counted, is_sure=False)]


def _lacks_series(study: ListedStudy, listing: QueryAnswer[Series]) -> bool:
    """Whether the PACS says, or its description of a study shows, that there are more than the listed series."""
    all_series = listing.matches
    if listing.is_truncated or (study.series_count or 0) > len(all_series):
        return True
    if not all_series:
        return study.count != 0
    in_series = _sum_of_counts(all_series)
    if in_series is not None and (study.count or 0) > in_series:
        return True
    unlisted_modalities = study.modalities - {series.modality for series in all_series}
    return bool(unlisted_modalities) and not _is_counted(study, all_series)


def _is_counted(study: ListedStudy, all_series: list[Series]) -> bool:
    """Whether one of the study's counts agrees with these series."""
    if study.series_count == len(all_series):
        return True
    return study.count is not None and study.count == _sum_of_counts(all_series)


def _sum_of_counts(all_series: list[Series]) -> int | None:
    if any(series.count is None for series in all_series):
        return None
    return sum(series.count or 0 for series in all_series)


def _modalities_in(study: ListedStudy, all_series: list[Series]) -> frozenset[str]:
    return study.modalities | {series.modality for series in all_series}


def _wanted(study: ListedStudy, all_series: list[Series], modalities: Collection[str]) -> list[str]:
    """The modalities to fetch of this study."""
    if _modalities_in(study, all_series).isdisjoint(CAMERA_MODALITIES):
        return list(modalities)
    return list(dict.fromkeys([*modalities, *_BESIDE_A_CAMERA]))


def _holds_only_photographs(study: ListedStudy, all_series: list[Series], modalities: Collection[str]) -> bool:
    """Whether a study may be fetched whole: it has what is wanted and documents, or the PACS tells nothing of it."""
    held = _modalities_in(study, all_series)
    if not held:
        return True
    wanted = _wanted(study, all_series, modalities)
    return not held.isdisjoint(wanted) and held <= {*wanted, *_DOCUMENTS}


def _may_show_an_eye(series: Series, instance: str, sop_class: str) -> bool:
    """A list does not say whether an image is in colour."""
    return may_hold_a_photograph(sop_class, series.modality, is_colour=True) and not _is_own(series, instance)


def _is_own(series: Series, instance: str) -> bool:
    listed = Dataset()
    listed.SeriesInstanceUID, listed.SOPInstanceUID = series.uid, instance
    return is_own_object(listed)
