"""Writes the rows that the programme's figures are counted from.

A migration runs this too, so it names the columns that it reads of every table but the facts.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, delete, func, insert, select
from sqlalchemy.orm import aliased

from rop_clinical import Laterality, Plus, Priority, Reading, Stage
from rop_clinical.record import ExamEntry, ExaminedAtBedside, Fact, Read, Record, cases_of, derive
from rop_worker.ledger.counted import CountedCase, CountedExam, CountedImages, DamagedRecord
from rop_worker.ledger.facts import StoredFact, fact_in, from_json
from rop_worker.ledger.tables import Correction, Exam, Image, Infant, Revision, SignedReading, Table
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 200


@dataclass(frozen=True)
class _Countable:
    """All that an exam's counts take from its record."""

    entry: ExamEntry
    signatures: tuple[Fact[Read], ...]  # Every one, since the first may have been corrected.
    is_read_elsewhere: bool

    @property
    def reading(self) -> Read | None:
        """The reading that stands. A reassigned exam keeps the one that it had, until it is signed afresh."""
        standing = [self.entry.reading] if self.entry.reading else self.entry.other_readings
        return max((fact.event for fact in standing), key=lambda read: read.plan.urgency, default=None)


@dataclass(frozen=True)
class _ModelResult:
    """What the model made of an exam, as it is stored."""

    priority: str
    eyes: Mapping[str, tuple[int | None, str | None]]  # By side, the stage and the plus.


def recount(
    connection: Connection,
    before: Iterable[Record],
    after: Iterable[Record],
    units: Mapping[str, str],
    just_reported: str | None = None,
) -> None:
    """Bring the rows of some records up to date. `units` has the unit of each of their infants."""
    records_before = {record.id: record for record in before}.values()
    records_after = {record.id: record for record in after}.values()
    damaged = _recount_cases(connection, records_after, units)
    exams_before = _countable_exams(records_before)
    damaged_exams = _recount_exams(connection, exams_before, _countable_exams(records_after), just_reported)
    for record in records_after:
        if any(exam.id in damaged_exams for exam in record.exams):
            damaged.add(record.id)
    connection.execute(delete(DamagedRecord).where(DamagedRecord.record_id.in_(units)))
    _note_damaged(connection, damaged)


def _note_damaged(connection: Connection, record_ids: Iterable[str]) -> None:
    _insert(connection, DamagedRecord, [{"record_id": record_id} for record_id in record_ids])


def _recount_cases(connection: Connection, records: Iterable[Record], units: Mapping[str, str]) -> set[str]:
    """Write the records' cases afresh, and return the ids of the records that are left out."""
    connection.execute(delete(CountedCase).where(CountedCase.record_id.in_(units)))
    cases = []
    damaged: set[str] = set()
    for record in records:
        with _left_out_if_damaged("record", record.id, damaged):
            cases += [vars(each) | {"record_id": record.id} for each in cases_of(record, units[record.id])]
    _insert(connection, CountedCase, cases)
    return damaged


def _recount_exams(
    connection: Connection,
    earlier: Mapping[str, _Countable],
    later: Mapping[str, _Countable],
    just_reported: str | None,
) -> set[str]:
    """Write the rows of the exams that have changed or have none, and return the ids of those that are left out."""
    stale = set(earlier) - set(later)
    exam_units = {}
    stored = select(Exam.id, Exam.unit, CountedExam.unit.label("counted_in")).outerjoin(CountedExam)
    for row in connection.execute(stored.where(Exam.id.in_(later))):
        if row.id == just_reported or row.counted_in != row.unit or earlier.get(row.id) != later[row.id]:
            exam_units[row.id] = row.unit
            stale.add(row.id)
    if stale:
        connection.execute(delete(CountedExam).where(CountedExam.exam_id.in_(stale)))
        connection.execute(delete(CountedImages).where(CountedImages.exam_id.in_(stale)))
    if not exam_units:
        return set()
    return _count_exams(connection, {exam_id: later[exam_id] for exam_id in exam_units}, exam_units)


def count_every_record(connection: Connection) -> None:
    """Write a whole ledger's rows afresh from its facts."""
    for table in (CountedCase, CountedExam, CountedImages, DamagedRecord):
        connection.execute(delete(table))
    record_ids = connection.scalars(select(Infant.id).where(Infant.id == Infant.record_id)).all()
    stored = select(StoredFact, Infant.record_id).join(Infant, Infant.id == StoredFact.infant_id)
    for start in range(0, len(record_ids), _RECORDS_AT_ONCE):
        some = record_ids[start : start + _RECORDS_AT_ONCE]
        rows: defaultdict[str, list[Any]] = defaultdict(list)
        for row in connection.execute(stored.where(Infant.record_id.in_(some))):
            rows[row.record_id].append(row)
        records = []
        damaged: set[str] = set()
        for record_id, facts in rows.items():
            with _left_out_if_damaged("record", record_id, damaged):
                records.append(derive(record_id, map(fact_in, facts)))
        infants = connection.execute(select(Infant.id, Infant.unit).where(Infant.id.in_(some)))
        units = {infant.id: infant.unit for infant in infants}
        recount(connection, [], records, units)
        _note_damaged(connection, damaged)


@contextmanager
def _left_out_if_damaged(what: str, key: str, damaged: set[str]) -> Iterator[None]:
    """Log an error in the block, and add the id of its record or exam to `damaged`.

    A figure must never stop an upgrade or a report. The block runs no SQL, so no fault of the ledger is hidden.
    """
    try:
        yield
    except Exception as error:  # noqa: BLE001
        log.error("%s %s is left out of the figures (%s)", what, key, describe(error))
        damaged.add(key)


def _countable_exams(records: Iterable[Record]) -> dict[str, _Countable]:
    countable = {}
    for record in records:
        days_read = {fact.day for fact in record.facts.of(ExaminedAtBedside) if fact.event.exam_id is None}
        signatures: defaultdict[str, list[Fact[Read]]] = defaultdict(list)
        for fact in record.facts.of(Read):
            signatures[fact.event.exam_id].append(fact)
        for entry in record.exams:
            if not entry.fact.event.is_historical and (entry.fact.event.report or signatures[entry.id]):
                countable[entry.id] = _Countable(entry, tuple(signatures[entry.id]), entry.day in days_read)
    return countable


def _count_exams(connection: Connection, exams: Mapping[str, _Countable], units: Mapping[str, str]) -> set[str]:
    """Write these exams' rows, and return the ids of those that are left out."""
    results = _model_results(connection, exams)
    readings = _readings(connection, exams)
    places = {key: {"exam_id": key, "day": exam.entry.day, "unit": units[key]} for key, exam in exams.items()}
    rows = {}
    damaged: set[str] = set()
    for key, exam in exams.items():
        with _left_out_if_damaged("exam", key, damaged):
            reading = from_json(Reading, readings[key]) if key in readings else None
            rows[key] = places[key] | _exam_columns(exam, results.get(key), reading)
    _insert(connection, CountedExam, list(rows.values()))
    _insert(connection, CountedImages, [places[row.exam_id] | row._asdict() for row in _images(connection, rows)])
    return damaged


def _exam_columns(exam: _Countable, model: _ModelResult | None, reading: Reading | None) -> dict[str, Any]:
    arrived_at = exam.entry.fact.event.arrived
    wait_minutes = None
    if exam.signatures:
        wait = min(fact.at for fact in exam.signatures) - arrived_at
        wait_minutes = max(math.ceil(wait / timedelta(minutes=1)), 0)
    stages = []
    pluses = []
    if model and reading:
        for side, (stage, plus) in model.eyes.items():
            eye = reading.eyes[Laterality(side)]
            if eye.stage is not None:
                model_stage = "" if stage is None else Stage(stage).value
                stages.append(f"{model_stage}/{eye.stage.value}")
            if eye.plus:
                model_plus = "" if plus is None else Plus(plus).value
                pluses.append(f"{model_plus}/{eye.plus.value}")
    return {
        "model_priority": Priority(model.priority) if model else None,
        "signed_priority": reading.priority if reading else None,
        "arrived_at": arrived_at,
        "wait_minutes": wait_minutes,
        "is_read_elsewhere": exam.is_read_elsewhere,
        "is_accepted": reading is not None and reading.accepted_suggestion,
        "stages": " ".join(sorted(stages)),
        "pluses": " ".join(sorted(pluses)),
    }


def _model_results(connection: Connection, exam_ids: Collection[str]) -> dict[str, _ModelResult]:
    """The model's priority, and its stage and plus for each eye, by exam."""
    revision_ids = _first_whole_revisions(connection, exam_ids)
    found = select(Revision.exam_id, Revision.priority, Revision.result["by_model", "priority"])
    found = found.add_columns(*_grades_of_eye(0), *_grades_of_eye(1)).where(Revision.id.in_(revision_ids))
    results = {}
    grades: list[Any]
    for exam_id, priority, by_model, *grades in connection.execute(found):
        by_side = {side: (stage, plus) for side, stage, plus in (grades[:3], grades[3:]) if side}
        results[exam_id] = _ModelResult(by_model or priority, by_side)  # Release 0.1.0 had no readings.
    return results


def _grades_of_eye(place: int) -> list[ColumnElement[Any]]:
    """The side, stage and plus of one eye in a revision's result. Reading the whole result would be slow."""
    return [
        Revision.result["eyes", place, "laterality"],
        Revision.result["eyes", place, "stage", "estimate"],
        Revision.result["eyes", place, "plus", "estimate"],
    ]


def _first_whole_revisions(connection: Connection, exam_ids: Collection[str]) -> list[int]:
    """For each exam, the first revision that had all its photographs with their sides, or else the latest.

    So a copy that only corrects a name changes no figure, and nor does grading the exam again with another model.
    """
    is_new = Image.correction.is_(None) | (Image.correction != Correction.DETAILS)
    is_repeat = Image.superseded.is_not_distinct_from(Correction.NONE)
    last_new = select(func.max(Image.id)).where(Image.exam_id == Revision.exam_id, is_new, ~is_repeat).scalar_subquery()
    reports = select(Revision.id, Revision.exam_id, (Revision.last_image_id >= last_new).label("is_whole"))
    reports = reports.where(Revision.exam_id.in_(exam_ids), ~Revision.withdrawn).order_by(Revision.number)
    chosen: dict[str, Any] = {}
    for report in connection.execute(reports):
        if report.exam_id not in chosen or not chosen[report.exam_id].is_whole:
            chosen[report.exam_id] = report
    return [report.id for report in chosen.values()]


def _readings(connection: Connection, exams: Mapping[str, _Countable]) -> dict[str, dict[str, Any]]:
    """The reading that stands for each signed exam, as it is stored."""
    exam_ids = {exam.reading.reading_id: exam_id for exam_id, exam in exams.items() if exam.reading}
    if not exam_ids:
        return {}
    rows = connection.execute(select(SignedReading.id, SignedReading.reading).where(SignedReading.id.in_(exam_ids)))
    return {exam_ids[row.id]: row.reading for row in rows}


def _images(connection: Connection, exam_ids: Collection[str]) -> Sequence[Any]:
    """Count each exam's images by camera and photographer. A corrected copy counts for those of its original."""
    original = aliased(Image)
    camera = func.coalesce(original.sender, Image.sender).label("camera")
    photographer = func.coalesce(original.photographer, Image.photographer).label("photographer")
    ungradable = func.sum(case((Image.gradable, 0), else_=1)).label("ungradable")
    counts = select(Image.exam_id, camera, photographer, func.count().label("images"), ungradable)
    counts = counts.outerjoin(original, original.id == Image.original_id)
    is_graded = Image.grader != ""  # Release 0.1.0 did not keep whether an image was gradable.
    counts = counts.where(Image.exam_id.in_(exam_ids), Image.superseded.is_(None), is_graded)
    return connection.execute(counts.group_by(Image.exam_id, camera, photographer)).all()


def _insert(connection: Connection, table: type[Table], rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(table), rows)
