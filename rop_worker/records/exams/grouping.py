"""Which images form one exam: the one rule for the service, `rop grade` and the importers."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Protocol, Self, TypeVar

from dicom_node import Header
from rop_worker.ledger.tables import Precedence
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER, details_of, is_same_id

ONE_SITTING = timedelta(hours=2)  # Images this close together are one visit, whatever their dates.
_CURRENT = timedelta(days=2)
_MONTH = timedelta(days=30)
_YEAR = timedelta(days=365)
_YOUNGEST_SCREENED = timedelta(weeks=2)
_OLDEST_SCREENED = 2 * _YEAR


class ExamLike(Protocol):
    """An `ExamKey`, or an exam in the ledger."""

    unit: str
    study_uid: str
    other_study_uid: str | None
    patient_id: str
    issuer: str
    names: str
    sides: str
    visit: date
    taken_at: datetime
    last_taken_at: datetime


E = TypeVar("E", bound=ExamLike)
Name = TypeVar("Name", bound=Hashable)


@dataclass(eq=False, repr=False)
class ExamKey:
    """What tells one exam from another: a unit, a study, a patient and a visit."""

    unit: str
    study_uid: str
    patient_id: str
    issuer: str
    names: str  # A token for each patient name that its images have given, with spaces between.
    sides: str  # "R", "L", "RL" or empty.
    visit: date  # The day of its first image, by the camera's clock.
    taken_at: datetime
    last_taken_at: datetime
    other_study_uid: str | None = None  # Where a camera makes a study of each eye.

    @classmethod
    def of(cls, header: Header, unique: str, unit: str = "", default_issuer: str = "") -> Self:
        """Read an image's key. An undated image counts as taken now, and `unique` names one with no identifier."""
        study_uid = header.study_uid
        if not study_uid and not header.patient_id:  # Then only the series says that two images show one infant.
            study_uid = header.series_uid or unique
        taken = taken_at(header) or datetime.now().replace(tzinfo=UTC)
        return cls(
            unit=unit,
            study_uid=study_uid,
            patient_id=header.patient_id,
            issuer=header.issuer or default_issuer,
            names=details_of(header)["name"],
            sides="".join(side for side in "RL" if side in header.lateralities),
            visit=taken.date(),
            taken_at=taken,
            last_taken_at=taken,
        )


def taken_at(header: Header) -> datetime | None:
    """Return when an image was taken, by the camera's clock.

    The time is labelled UTC whatever the camera's zone, since such times are only compared with each other.
    """
    day = header.acquisition_date or header.study_date
    if day is None:
        return None
    if header.acquisition_date and header.acquisition_time is not None:
        return datetime.combine(day, header.acquisition_time, UTC)
    if header.study_date and header.study_time is not None:
        began = datetime.combine(header.study_date, header.study_time, UTC)
        if day in (began.date(), (began + ONE_SITTING).date()):
            return began
    return datetime.combine(day, time(12), UTC)


def has_overlong_identifier(header: Header) -> bool:
    """Whether an ID or UID is many times longer than DICOM allows, and so too long for the ledger's indexes."""
    identifiers = (header.patient_id, header.issuer, header.study_uid, header.series_uid, header.sop_instance_uid)
    return max(map(len, identifiers)) > LONGEST_IDENTIFIER


def precedence_of(header: Header, today: date) -> Precedence:
    """Return how soon an image is to be graded, by its dates.

    It is historical only if its dates show an old screening of a child who is now past screening. So a wrong clock or
    a mistyped birth date alone never makes it historical.
    """
    taken = taken_at(header)
    if taken is None or today - taken.date() <= _CURRENT:
        return Precedence.CURRENT
    born = header.birth_date
    if born is None:
        return Precedence.DATED_EARLIER
    was_of_screening_age = _YOUNGEST_SCREENED <= taken.date() - born <= _OLDEST_SCREENED
    is_past_screening = today - born > _YEAR
    is_old_image = today - taken.date() > _MONTH
    if was_of_screening_age and is_past_screening and is_old_image:
        return Precedence.HISTORICAL
    return Precedence.DATED_EARLIER


def is_same_patient(one: ExamLike, other: ExamLike) -> bool:
    """Whether two exams name one patient."""
    return one.unit == other.unit and is_same_id((one.patient_id, one.issuer), (other.patient_id, other.issuer))


def is_in_study(exam: ExamLike, key: ExamKey) -> bool:
    """Whether an image names this exam's patient and one of its studies."""
    return is_same_patient(exam, key) and key.study_uid in (exam.study_uid, exam.other_study_uid)


def join_exam(exams: Iterable[E], key: ExamKey) -> E | None:
    """Find the exam that an image belongs to, and extend it to the image. Two names never share one."""
    named = [exam for exam in exams if not exam.names or key.names in exam.names]
    fitting = [exam for exam in named if is_in_study(exam, key) and (exam.visit == key.visit or _is_near(exam, key))]
    fitting = fitting or [exam for exam in named if _is_other_eye(exam, key)]
    if not fitting:
        return None
    exam = min(fitting, key=lambda each: (each.issuer != key.issuer, abs(each.taken_at - key.taken_at)))
    if key.study_uid != exam.study_uid:
        exam.other_study_uid = key.study_uid
    exam.taken_at = min(exam.taken_at, key.taken_at)
    exam.last_taken_at = max(exam.last_taken_at, key.taken_at)
    exam.issuer = exam.issuer or key.issuer
    exam.names = exam.names or key.names
    exam.sides = "".join(side for side in "RL" if side in exam.sides + key.sides)
    return exam


def group_into_exams(headers: Mapping[Name, Header]) -> dict[Name, ExamKey]:
    """Give each named image its exam, as the service would if they arrived in the order taken."""
    keys = {name: ExamKey.of(header, str(name)) for name, header in headers.items()}
    known: dict[str, list[ExamKey]] = {}
    for name, key in sorted(keys.items(), key=lambda item: item[1].taken_at):
        exams = known.setdefault(key.patient_id or key.study_uid, [])
        exam = join_exam(exams, key)
        if exam:
            keys[name] = exam
        else:
            exams.append(key)
    return keys


def sharing_a_study(exams: Iterable[E]) -> set[E]:
    """Return those exams whose study also holds another patient's images, as happens with twins."""
    studies: dict[tuple[str, str], list[E]] = {}
    for exam in exams:
        for study_uid in filter(None, (exam.study_uid, exam.other_study_uid)):
            studies.setdefault((exam.unit, study_uid), []).append(exam)
    sharing = set()
    for study in studies.values():
        for exam in study:
            if any(_is_another(exam, other) for other in study):
                sharing.add(exam)
    return sharing


def _is_another(exam: ExamLike, other: ExamLike) -> bool:
    """Whether two exams of a study are of two patients. With one patient ID and day, they differ in their names."""
    return other is not exam and (not is_same_patient(exam, other) or exam.visit == other.visit)


def _is_near(exam: ExamLike, key: ExamKey) -> bool:
    return exam.taken_at - ONE_SITTING < key.taken_at < exam.last_taken_at + ONE_SITTING


def _is_other_eye(exam: ExamLike, key: ExamKey) -> bool:
    """Whether an image is of the eye that an exam lacks, from a camera that makes a study of each eye."""
    lacks_it = len(exam.sides) == 1 and exam.sides not in key.sides and exam.other_study_uid is None
    return bool(key.patient_id) and lacks_it and is_same_patient(exam, key) and _is_near(exam, key)
