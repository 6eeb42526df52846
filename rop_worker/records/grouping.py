"""Which images form one exam: the one rule for the service, `rop grade` and the importers."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Protocol, Self, TypeVar

from dicom_node import Header
from rop_worker.ledger.tables import Precedence
from rop_worker.records.infants import is_same_id

_ACROSS_MIDNIGHT = timedelta(hours=2)  # Images this close together are one visit, whatever their dates.
_CURRENT = timedelta(days=2)
_YEAR, _MONTH = timedelta(days=365), timedelta(days=30)
_YOUNGEST_SCREENED, _OLDEST_SCREENED = timedelta(weeks=2), 2 * _YEAR


class ExamLike(Protocol):
    """An `ExamKey`, or an exam in the ledger."""

    study_uid: str
    patient_id: str
    issuer: str
    visit: date
    taken_at: datetime
    last_taken_at: datetime


E = TypeVar("E", bound=ExamLike)
Name = TypeVar("Name", bound=Hashable)


@dataclass(eq=False, repr=False)
class ExamKey:
    """What tells one exam from another: a study, a patient and a visit."""

    study_uid: str
    patient_id: str
    issuer: str
    visit: date
    taken_at: datetime
    last_taken_at: datetime

    @classmethod
    def of(cls, header: Header, unique: str) -> Self:
        """Read an image's key. An undated image counts as taken now, and `unique` names one with no identifier."""
        # With neither a study nor a patient, nothing but the series says that two images show one infant.
        study_uid = header.study_uid or ("" if header.patient_id else header.series_uid or unique)
        taken = taken_at(header) or datetime.now().replace(tzinfo=UTC)
        return cls(study_uid, header.patient_id, header.issuer, taken.date(), taken, taken)


def taken_at(header: Header) -> datetime | None:
    """When an image was taken, by the camera's clock. The zone is a formality: these times are only compared."""
    day = header.acquisition_date or header.study_date
    if day is None:
        return None
    if header.acquisition_date and header.acquisition_time is not None:
        return datetime.combine(day, header.acquisition_time, UTC)
    if header.study_date and header.study_time is not None:
        began = datetime.combine(header.study_date, header.study_time, UTC)
        if day in (began.date(), (began + _ACROSS_MIDNIGHT).date()):
            return began
    return datetime.combine(day, time(12), UTC)


def precedence_of(header: Header, today: date) -> Precedence:
    """How pressing an image is by its dates. A wrong clock or a mistyped birth date alone never makes it historical."""
    taken = taken_at(header)
    if taken is None or today - taken.date() <= _CURRENT:
        return Precedence.CURRENT
    born = header.birth_date
    is_consistent = born is not None and _YOUNGEST_SCREENED <= taken.date() - born <= _OLDEST_SCREENED
    if born and is_consistent and today - born > _YEAR and today - taken.date() > _MONTH:
        return Precedence.HISTORICAL
    return Precedence.DATED_EARLIER


def is_same_patient(one: ExamLike, other: ExamLike) -> bool:
    """Whether two exams name one patient."""
    return is_same_id((one.patient_id, one.issuer), (other.patient_id, other.issuer))


def join_exam(exams: Iterable[E], key: ExamKey) -> E | None:
    """Find the exam that an image belongs to, and extend it to the image's time and issuer."""
    fitting = [
        exam
        for exam in exams
        if exam.study_uid == key.study_uid and is_same_patient(exam, key) and _is_same_visit(exam, key)
    ]
    if not fitting:
        return None
    exam = min(fitting, key=lambda each: (each.issuer != key.issuer, abs(each.taken_at - key.taken_at)))
    exam.taken_at = min(exam.taken_at, key.taken_at)
    exam.last_taken_at = max(exam.last_taken_at, key.taken_at)
    exam.issuer = exam.issuer or key.issuer
    return exam


def group_into_exams(headers: Mapping[Name, Header]) -> dict[Name, ExamKey]:
    """Give each named image its exam, as the service would if they arrived in the order taken."""
    keys = {name: ExamKey.of(header, str(name)) for name, header in headers.items()}
    known: dict[tuple[str, str], list[ExamKey]] = {}
    for name, key in sorted(keys.items(), key=lambda item: item[1].taken_at):
        exams = known.setdefault((key.study_uid, key.patient_id), [])
        if exam := join_exam(exams, key):
            keys[name] = exam
        else:
            exams.append(key)
    return keys


def sharing_a_study(exams: Iterable[E]) -> set[E]:
    """Those exams whose study also holds another patient's images, as happens with twins."""
    studies: dict[str, list[E]] = {}
    for exam in exams:
        studies.setdefault(exam.study_uid, []).append(exam)
    studies.pop("", None)
    return {
        exam for study in studies.values() for exam in study if not all(is_same_patient(exam, other) for other in study)
    }


def _is_same_visit(exam: ExamLike, key: ExamKey) -> bool:
    is_near = exam.taken_at - _ACROSS_MIDNIGHT < key.taken_at < exam.last_taken_at + _ACROSS_MIDNIGHT
    return is_near or exam.visit == key.visit
