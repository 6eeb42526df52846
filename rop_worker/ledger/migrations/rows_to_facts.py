"""Turns the records of ledger revision 0006, which were rows that changed, into facts. Only migration 0007 calls it.

The tables are found by reflection, as they are at that revision. Their times are in UTC, without a zone.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from rop_clinical import Laterality, Plan, Priority, Reading, TreatmentKind, plan_of, rank
from rop_clinical.record import (
    Admitted,
    Closed,
    Closure,
    Confirmed,
    Details,
    DetailsGiven,
    Discharged,
    Doubt,
    Enrolled,
    Event,
    Examined,
    ExamRemoved,
    Fact,
    Interval,
    KeptApart,
    Merged,
    Read,
    Record,
    Removal,
    Reopened,
    Reported,
    ReportedAlive,
    Source,
    TakenBack,
    Treated,
    believed_time,
    derive,
)
from rop_worker.config.settings import Settings
from rop_worker.config.site import advice_of
from rop_worker.ledger.facts import cached_columns, columns_of, doubt_columns, from_json, to_json

_UPGRADE = "the upgrade"
_HISTORICAL = 2
_RECORDS_AT_ONCE = 500
_DAYS_BY_PRIORITY = {"urgent": 0, "incomplete": 1}
_Row = sa.Row[Any]


def repair_orphans(connection: sa.Connection) -> None:
    """An erasure could race a merge, and leave rows that name an infant who is gone."""
    infants, exams = _tables(connection, "infants", "exams")
    merged_into = {
        row.id: row.merged_into for row in connection.execute(sa.select(infants.c.id, infants.c.merged_into))
    }
    for infant_id, record_id in connection.execute(sa.select(infants.c.id, infants.c.record_id)).all():
        survivor = infant_id
        while merged_into[survivor] in merged_into:
            survivor = merged_into[survivor]
        values: dict[str, Any] = {} if survivor == record_id else {"record_id": survivor}
        if survivor == infant_id and merged_into[infant_id]:
            values |= {"merged_into": None, "is_retired": False}
        if values:
            connection.execute(infants.update().where(infants.c.id == infant_id).values(values))
    for column in (exams.c.infant_id, exams.c.sent_infant_id):
        homeless = sa.select(column, exams.c.unit, exams.c.patient_id, exams.c.issuer)
        for infant_id, unit, patient_id, issuer in connection.execute(
            homeless.where(column.not_in(sa.select(infants.c.id)))
        ).all():
            if infant_id not in merged_into:
                merged_into[infant_id] = None
                named = {"unit": unit, "patient_id": patient_id, "issuer": issuer}
                named["match_id"] = patient_id.casefold().lstrip("0")
                connection.execute(infants.insert().values(id=infant_id, record_id=infant_id, apart=[], **named))


def name_charts(connection: sa.Connection) -> None:
    """Note which revisions went out under the ID that their infant was merged into.

    A report that was left on such a chart when the merge was undone is then withdrawn from it.
    """
    infants, exams, revisions = _tables(connection, "infants", "exams", "revisions")
    rows = {row.id: row for row in connection.execute(sa.select(infants))}
    charts = {(row.unit, row.patient_id, row.issuer): row for row in rows.values()}
    subject = revisions.c.document["subject"].label("subject")
    for infant in rows.values():
        if not (infant.merged_into or infant.apart):
            continue
        issued = sa.select(revisions.c.id, revisions.c.exam_id, revisions.c.number, exams.c.revision, subject).join(
            exams
        )
        for revision in connection.execute(issued.where(revisions.c.infant_id == infant.id)).all():
            named = revision.subject or {}
            chart = charts.get((infant.unit, named.get("id"), named.get("issuer")))
            if chart is None or chart.patient_id == infant.patient_id:
                continue
            connection.execute(revisions.update().where(revisions.c.id == revision.id).values(filed_under=chart.id))
            if chart.record_id != infant.record_id and revision.number == revision.revision:
                _reopen(connection, exams, revision.exam_id)


def name_photographs(connection: sa.Connection, settings: Settings) -> None:
    """Give each reading its plan and its photographs, and copy it to any exam that those have since moved to."""
    exams, images, losses, revisions, readings = _tables(
        connection, "exams", "images", "losses", "revisions", "readings"
    )
    _number_copies(connection, images)
    advice = {unit: advice_of(settings.of_unit(unit)) for unit in settings.unit_names}
    of_revision = (revisions.c.exam_id == readings.c.exam_id) & (revisions.c.number == readings.c.revision)
    shown = revisions.c.filed_under, revisions.c.created_at, revisions.c.document["images"].label("shown")
    signed = sa.select(readings, exams.c.unit, *shown).join(exams, exams.c.id == readings.c.exam_id)
    for reading_id in connection.scalars(sa.select(readings.c.id).order_by(readings.c.id)).all():
        row = connection.execute(signed.join(revisions, of_revision).where(readings.c.id == reading_id)).one()
        held = connection.execute(images.select().where(images.c.exam_id == row.exam_id)).all()
        read = [image for image in held if image.id <= row.last_image_id and _was_shown(image, row.shown)]
        lost = losses.select().where(losses.c.exam_id == row.exam_id, losses.c.at <= row.created_at)
        values = {
            "photographs": sorted(_photographs(read, connection.execute(lost))),
            "signed_for": row.filed_under,
            "plan": to_json(plan_of(from_json(Reading, row.reading), advice.get(row.unit, advice[""]))),
        }
        connection.execute(readings.update().where(readings.c.id == row.id).values(values))
        numbers = [image.original_id or image.id for image in read if image.superseded == "identity"]
        moved = sa.select(images.c.exam_id).where(
            images.c.sop_instance_uid.in_([image.sop_instance_uid for image in read if image.superseded == "identity"]),
            images.c.original_id.in_(numbers),
            images.c.superseded.is_(None),
            images.c.exam_id != row.exam_id,
        )
        for exam_id in connection.scalars(moved.distinct()).all() if numbers else ():
            is_signed_there = sa.exists().where(readings.c.exam_id == exam_id, readings.c.revision.is_not(None))
            if not connection.scalar(sa.select(is_signed_there)):
                same = {name: getattr(row, name) for name in ("last_image_id", "signed_by", "signed_at", "reading")}
                connection.execute(readings.insert().values(exam_id=exam_id, **same, **values))
                _reopen(connection, exams, exam_id)


def convert_records(connection: sa.Connection, settings: Settings) -> None:
    """Write each record's facts and its cache."""
    names = "infants", "exams", "images", "losses", "revisions", "readings", "treatments", "stays", "audit"
    tables = dict(zip(names, _tables(connection, *names), strict=True))
    facts, doubted = _tables(connection, "facts", "doubted_exams")
    infants = tables["infants"]
    exams = tables["exams"]
    record_ids = connection.scalars(sa.select(infants.c.id).where(infants.c.id == infants.c.record_id)).all()
    number = 0
    for start in range(0, len(record_ids), _RECORDS_AT_ONCE):
        new_facts: list[dict[str, Any]] = []
        new_doubts: list[dict[str, Any]] = []
        caches: list[dict[str, Any]] = []
        days: list[dict[str, Any]] = []
        for old in _read_records(connection, tables, record_ids[start : start + _RECORDS_AT_ONCE]):
            record = _Conversion(settings, old, number).record()
            number += len(record.facts.all)
            new_facts += [{"id": fact.number, **columns_of(fact)} for fact in record.facts.all]
            new_doubts += filter(None, map(doubt_columns, record.exams))
            for row in old.infants:
                cached = cached_columns(record, row.id, row.patient_id)
                # A later migration fills each column that it adds.
                caches.append({"key": row.id} | {name: cached[name] for name in cached if name in infants.c})
            days += [{"key": exam.id, "day": exam.day} for exam in record.exams]
        _write(connection, facts.insert(), new_facts)
        _write(connection, doubted.insert(), new_doubts)
        _write(connection, infants.update().where(infants.c.id == sa.bindparam("key")), caches)
        _write(connection, exams.update().where(exams.c.id == sa.bindparam("key")), days)
    if number and connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence("facts", "id"), number)))


@dataclass
class _OldRecord:
    """The rows of one record, by table."""

    rows: defaultdict[str, list[_Row]] = field(default_factory=lambda: defaultdict(list))

    @property
    def infants(self) -> list[_Row]:
        return self.rows["infants"]

    def of(self, table: str, column: str, key: str) -> list[_Row]:
        return [row for row in self.rows[table] if getattr(row, column) == key]


def _read_records(
    connection: sa.Connection, tables: dict[str, sa.Table], record_ids: Sequence[str]
) -> list[_OldRecord]:
    infants, exams, revisions, audit = (tables[name] for name in ("infants", "exams", "revisions", "audit"))
    record_id = infants.c.record_id.label("of_record")
    of_exam = sa.select(record_id).select_from(infants).join(exams, exams.c.infant_id == infants.c.id)
    queries = {
        "infants": sa.select(record_id, infants),
        "exams": of_exam.add_columns(exams).order_by(exams.c.last_received_at),
    }
    for name in ("images", "losses", "readings"):
        table = tables[name]
        queries[name] = of_exam.add_columns(table).join(table, table.c.exam_id == exams.c.id).order_by(table.c.id)
    for name in ("treatments", "stays", "audit"):
        table = tables[name]
        queries[name] = sa.select(record_id, table).select_from(infants).join(table, table.c.infant_id == infants.c.id)
    queries["audit"] = (
        queries["audit"].where(audit.c.action.in_(("enrolled", "merged", "treated", "closed"))).order_by(audit.c.id)
    )
    # Whose an exam is matters only while its record is open, and reading every document would take long.
    latest = (revisions.c.exam_id == exams.c.id) & (revisions.c.number == exams.c.revision)
    subjects = of_exam.add_columns(revisions.c.exam_id, revisions.c.document["subject"].label("subject"))
    survivor = infants.alias()
    is_open = sa.exists().where(survivor.c.id == infants.c.record_id, survivor.c.closure.is_(None))
    queries["subjects"] = subjects.join(revisions, latest).where(
        is_open, revisions.c.filed_under == exams.c.sent_infant_id
    )
    records = {key: _OldRecord() for key in record_ids}
    for name, query in queries.items():
        for row in connection.execute(query.where(infants.c.record_id.in_(record_ids))):
            records[row.of_record].rows[name].append(row)
    return list(records.values())


class _Conversion:
    """The facts of one record. Where the audit trail says who entered something and when, so does its fact."""

    def __init__(self, settings: Settings, old: _OldRecord, last_number: int) -> None:
        self._settings = settings
        self._old = old
        self._survivor = next(row for row in old.infants if row.id == row.record_id)
        self._last_number = last_number
        self._facts: list[Fact[Any]] = []
        self._now = datetime.now(UTC)

    def record(self) -> Record:
        """No infant becomes due later than before: if the facts alone would allow that, its old date is kept."""
        for exam in self._old.rows["exams"]:
            self._add_exam(exam)
        for infant in self._old.infants:
            self._add_infant(infant)
        self._add_closure()
        record = self._derive()
        was_due = self._survivor.due
        if was_due and was_due < (record.due or date.max):
            self._add(self._survivor.id, Reopened(was_due), reason="the date that it had before")
            record = self._derive()
        return record

    def _derive(self) -> Record:
        return derive(self._survivor.id, self._facts)

    def _add(self, infant_id: str, event: Event, **given: Any) -> Fact[Any]:
        usual = {"at": self._now, "entered_at": self._now, "source": Source.CAMERA, "author": _UPGRADE}
        values: dict[str, Any] = usual | given
        values.setdefault("day", self._local(values["at"]).date())
        number = self._last_number + len(self._facts) + 1
        self._facts.append(Fact(number=number, infant_id=infant_id, event=event, **values))
        return self._facts[-1]

    def _local(self, moment: datetime) -> datetime:
        return self._settings.local_time(moment, self._survivor.unit)

    def _audited(self, action: str, infant_ids: Iterable[str], words: str = "") -> dict[str, Any]:
        """Who last did this, why and when, as the values of a fact."""
        entries = [row for row in self._old.rows["audit"] if row.action == action and row.infant_id in infant_ids]
        entries = [row for row in entries if words in row.what]
        if not entries:
            return {}
        entry = entries[-1]
        source = {"the roster": Source.ROSTER, "the listener": Source.CAMERA}.get(entry.peer, Source.PERSON)
        if (entry.detail or "").startswith("ADT "):
            source = Source.FEED
        return {"source": source, "author": entry.peer, "reason": entry.detail or "", "at": _aware(entry.at)}

    def _add_exam(self, exam: _Row) -> None:
        images = self._old.of("images", "exam_id", exam.id)
        readings = self._old.of("readings", "exam_id", exam.id)
        counted = [image for image in images if not image.superseded]
        arrived = _aware(min((image.received_at for image in images), default=exam.last_received_at))
        subject = next((row.subject for row in self._old.of("subjects", "exam_id", exam.id)), None) or {}
        is_reassigned = exam.infant_id != exam.sent_infant_id
        doubts = {Doubt.SHARED_PHOTOGRAPHS: exam.disputed, Doubt.SAME_VESSELS: exam.vessel_matches}
        examined = Examined(
            exam_id=exam.id,
            taken=exam.taken_at,
            arrived=self._local(arrived),
            details=Details() if is_reassigned else _stated(subject),
            photographs=_photographs(counted, self._old.of("losses", "exam_id", exam.id)),
            is_historical=exam.precedence == _HISTORICAL,
            is_reassigned=is_reassigned,
            is_recent=exam.precedence != _HISTORICAL and not self._survivor.closure,
            doubts=frozenset(doubt for doubt, holds in doubts.items() if holds and not self._survivor.closure),
        )
        if exam.priority:
            examined = replace(examined, report=self._reported(exam, examined, readings))
        camera = {"author": images[0].sender if images else _UPGRADE, "at": arrived, "entered_at": arrived}
        self._add(exam.infant_id, examined, **camera)
        for row in readings:
            plan = from_json(Plan, row.plan)
            read = Read(
                exam_id=exam.id,
                reading_id=row.id,
                signed_for=row.signed_for,
                photographs=frozenset(row.photographs),
                plan=plan,
            )
            signed_at = _aware(row.signed_at)
            self._add(
                exam.infant_id,
                read,
                source=Source.PERSON,
                author=row.reading["reader"],
                at=signed_at,
                entered_at=signed_at,
            )
        if images and not counted:
            is_withdrawn = any(image.superseded == "withdrawn" for image in images)
            how = Removal.WITHDRAWN if is_withdrawn else Removal.SENT_AGAIN
            self._add(exam.infant_id, ExamRemoved(exam.id, how), reason=exam.withdrawal or "")

    def _reported(self, exam: _Row, examined: Examined, readings: Sequence[_Row]) -> Reported:
        days = _DAYS_BY_PRIORITY.get(exam.priority, 7)
        if exam.next_exam and not readings:  # The site's advice may have brought it forward.
            day = believed_time(examined, self._survivor.born).date()
            days = max(0, min(days, (exam.next_exam - day).days))
        priority = Priority(exam.priority)
        interval = Interval(days, priority is Priority.URGENT)
        outranks_reading = readings and rank(priority) > rank(Priority(readings[-1].plan["priority"]))
        return Reported(priority, interval, interval if outranks_reading else None)

    def _add_infant(self, infant: _Row) -> None:
        stay = next(iter(self._old.of("stays", "infant_id", infant.id)), None)
        enrolment = self._audited("enrolled", [infant.id])
        details = Details(
            infant.name or None, infant.sex or None, infant.born, infant.gestation_days, infant.weight_grams
        )
        if details != Details():
            self._add(infant.id, DetailsGiven(details), **self._origin_of_details(infant, stay, enrolment))
        self._accept_new_name(infant)
        enrolled = Enrolled(self._settings.guideline_of(infant.unit))
        if enrolment:
            self._add(infant.id, enrolled, **enrolment | {"entered_at": enrolment["at"]})
        elif self._survivor.closure != Closure.NOT_FOLLOWED:
            first = min((fact.at for fact in self._facts), default=self._now)
            self._add(infant.id, enrolled, at=first)
        for row in self._old.of("treatments", "infant_id", infant.id):
            by = self._audited("treated", [infant.id], f"on {row.day}")
            self._add(infant.id, Treated(TreatmentKind(row.kind), Laterality(row.side)), day=row.day, **by)
        if infant.merged_into:
            by = {"source": Source.PERSON} | self._audited("merged", [infant.id])
            if stay and stay.merged_at and by["source"] is Source.FEED:
                by["at"] = _aware(stay.merged_at)
            self._add(infant.id, Merged(infant.merged_into, infant.is_retired), **by)
        if infant.apart:
            self._add(infant.id, KeptApart(frozenset(infant.apart)))
        if stay:
            self._add_stay(infant, stay)

    def _origin_of_details(self, infant: _Row, stay: _Row | None, enrolment: dict[str, Any]) -> dict[str, Any]:
        """A row kept no source for its details, so take the most trusted that is known to have written there."""
        if infant.updated_at:
            return {"source": Source.FEED, "at": _aware((stay and stay.details_at) or infant.updated_at)}
        was_imaged = bool(self._old.of("exams", "infant_id", infant.id))
        if enrolment.get("source") is Source.ROSTER and was_imaged:
            return {}
        if enrolment.get("source") is Source.PERSON:
            return enrolment | {"source": Source.ENROLMENT}
        return enrolment

    def _accept_new_name(self, infant: _Row) -> None:
        """A row took a camera's latest name. That is the infant's, unless two exams on one day suggest twins."""
        exams = [exam for exam in self._old.of("exams", "infant_id", infant.id) if exam.image_count]
        images = []
        for exam in exams:
            images += self._old.of("images", "exam_id", exam.id)
        names = {image.labels.get("name") for image in images if not image.superseded} - {"", None}
        if infant.name and len(names) > 1 and len({exam.visit for exam in exams}) == len(exams):
            confirmed = Confirmed(exams[-1].id, Details(name=infant.name), frozenset({Doubt.NAME}))
            self._add(infant.id, confirmed, reason="the name that the record had before")

    def _add_stay(self, infant: _Row, stay: _Row) -> None:
        if stay.moved_at:
            moved = {"source": Source.FEED, "at": _aware(stay.moved_at)}
            self._add(infant.id, Admitted(stay.location), **moved)
            if stay.discharged_at:
                self._add(infant.id, Discharged(), **moved, entered_at=_aware(stay.discharged_at))
        if stay.life_at:
            event = Closed(Closure.DIED) if stay.has_died else ReportedAlive()
            fact = self._add(
                infant.id, event, source=Source.FEED, at=_aware(stay.life_at), day=self._last_day(_aware(stay.life_at))
            )
            if stay.has_died and self._survivor.closure != Closure.DIED:
                self._add(infant.id, TakenBack(fact.number), reason="the record had been opened again")

    def _add_closure(self) -> None:
        """Only the surviving row's closure counted. It is dated so that nothing already entered comes after it."""
        if not self._survivor.closure:
            return
        closure = Closure(self._survivor.closure)
        if closure is not Closure.HANDED_OVER and self._derive().closure is closure:
            return  # The facts say so already: the feed reported the death, a reader stopped, or it was never followed.
        by = self._audited("closed", [infant.id for infant in self._old.infants], closure)
        if by.get("source") is Source.FEED:
            by["source"] = Source.PERSON
        event = Closed(closure, self._survivor.closure_note, owed=None)
        self._add(self._survivor.id, event, day=self._last_day(by.get("at", self._now)), **by)

    def _last_day(self, closed_at: datetime) -> date:
        record = self._derive()
        days = [exam.day for exam in record.exams] + [treatment.on for treatment in record.treatments]
        days += [fact.day for fact in record.facts.of(Enrolled)]
        return max([self._local(closed_at).date(), *days])


def _number_copies(connection: sa.Connection, images: sa.Table) -> None:
    """Give each corrected copy of a photograph the id of the first."""
    first = images.alias()
    is_same = (first.c.pixels == images.c.pixels) | (first.c.picture == images.c.picture)
    earliest = sa.select(sa.func.min(first.c.id)).where(first.c.sop_instance_uid == images.c.sop_instance_uid, is_same)
    connection.execute(
        images.update().where(images.c.correction.is_not(None)).values(original_id=earliest.scalar_subquery())
    )


def _was_shown(image: _Row, shown: dict[str, Any] | None) -> bool:
    """Whether the revision that was read had this image. One that was withdrawn then may have been restored since."""
    uids = {source["reference"]["sop_instance_uid"] for source in (shown or {}).values() if source["reference"]}
    return not uids or image.sop_instance_uid in uids


def _photographs(images: Iterable[_Row], losses: Iterable[_Row]) -> frozenset[str]:
    names = [f"{image.original_id or image.id}:{image.labels['sides']}" for image in images]
    return frozenset([*names, *(f"lost {loss.sop_instance_uid}" for loss in losses)])


def _stated(subject: dict[str, Any]) -> Details:
    born = date.fromisoformat(subject["birth_date"]) if subject.get("birth_date") else None
    return Details(name=subject.get("name") or None, sex=subject.get("sex") or None, born=born)


def _reopen(connection: sa.Connection, exams: sa.Table, exam_id: str) -> None:
    """Have the service look at an exam's report when it starts."""
    is_at_rest = (exams.c.id == exam_id) & exams.c.due_at.is_(None) & (exams.c.image_count > 0)
    due_at = datetime.now(UTC).replace(tzinfo=None)
    connection.execute(exams.update().where(is_at_rest).values(state="waiting", due_at=due_at))


def _write(connection: sa.Connection, statement: sa.Executable, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(statement, [_stored(row) for row in rows])


def _stored(row: dict[str, Any]) -> dict[str, Any]:
    """The row with its times in UTC and without a zone."""
    stored = dict(row)
    for name, value in row.items():
        if isinstance(value, datetime):
            stored[name] = value.astimezone(UTC).replace(tzinfo=None)
    return stored


def _aware(stored: datetime) -> datetime:
    return stored.replace(tzinfo=UTC)


def _tables(connection: sa.Connection, *names: str) -> Iterator[sa.Table]:
    schema = sa.MetaData()
    return iter([sa.Table(name, schema, autoload_with=connection) for name in names])
