"""A simulated screening programme. It writes a ledger's facts, and keeps its own count of what it made happen.

The script decides that a visit is late and then makes it so. Its answers never come from the product's rules.
"""

import itertools
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import insert

from rop_clinical import (
    DEFAULT_ADVICE,
    Decision,
    EyeReading,
    Guideline,
    Laterality,
    Plus,
    Priority,
    Reading,
    Stage,
    TreatmentKind,
    Zone,
    plan_of,
)
from rop_clinical.record import (
    Closed,
    Closure,
    Deferred,
    DeferredDuty,
    Details,
    DetailsGiven,
    Enrolled,
    Examined,
    Fact,
    Interval,
    Owed,
    Read,
    Reported,
    Source,
    Treated,
    What,
)
from rop_worker.config.settings import Unit
from rop_worker.ledger import Exam, ExamState, Image, Infant, Revision, SignedReading, StoredFact
from rop_worker.ledger.facts import columns_of, to_json

CLEAR = EyeReading(stage=Stage.NONE, plus=Plus.NORMAL)
TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS)
UNITS = {
    "east": Unit(callers=["EAST"], time_zone=ZoneInfo("Pacific/Auckland")),
    "west": Unit(callers=["WEST"], time_zone=ZoneInfo("America/Los_Angeles")),
}
_FATES = {"on time": 30, "late": 5, "never": 2, "died": 1, "closed late": 1, "deferred": 2, "deferred late": 1}
_BANDS = {"0 to 1 h": (0, 60), "1 to 4 h": (61, 240), "4 to 12 h": (241, 720), "12 to 24 h": (721, 1440)}
_BANDS["Over 24 h"] = 1441, 2800
_PHOTOGRAPHERS = "Anh Le", "Jo Roy", "Sam Ito", ""
_TABLES = Infant, Exam, Image, Revision, SignedReading, StoredFact


class Simulation:
    """Infants whose first exams fall due over some days. The last of them are not due yet."""

    def __init__(self, days, seed=1):
        self.days = days
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.rows = defaultdict(list)  # By table, until they are written.
        self.exams = 0
        self.happened = []  # Each as (unit, day, patient ID, (measure, group, kind), count).

    def add_infant(self):
        _Infant(self).live()

    def write(self, *ledgers):
        """Store what has been simulated since the last time, with nothing cached."""
        for ledger in ledgers:
            with ledger.alter() as connection:
                for table in _TABLES:
                    connection.execute(insert(table), self.rows[table])
        self.rows.clear()

    def answers(self, first, last, units):
        """The counts that the CSV must hold, with the days of its `exams` lines added up."""
        counts = Counter()
        states = defaultdict(set)
        for unit, day, patient_id, line, count in self.happened:
            is_in_period = day < first if line[0] == "backlog" else first <= day <= last
            if unit not in units or not is_in_period:
                continue
            if line[0] == "lost to follow-up":
                states[patient_id].add(line[1])
            else:
                counts[line] += count
        for each in states.values():
            worst = next(state for state in ("Lost", "Overdue, not lost", "Seen") if state in each)
            counts["lost to follow-up", worst, ""] += 1
        return +counts


class _Infant:
    def __init__(self, simulation):
        self.simulation = simulation
        self.random = simulation.random
        self.id = f"{self.random.getrandbits(128):032x}"
        self.patient_id = f"P{next(simulation.numbers)}"
        self.unit = self.random.choice(list(UNITS))
        self.zone = UNITS[self.unit].time_zone
        self.today = datetime.now(self.zone).date()
        self.latest = self.today - timedelta(3)  # Nothing happens after this, so every signature is in the past.
        self.exam_id = None

    def live(self):
        due = self.today - timedelta(self.random.randrange(-3, self.simulation.days))
        born = due - timedelta(28)  # The AAP's rule for an infant of 29 weeks.
        name = f"Family{self.patient_id}^Baby"
        row = {"id": self.id, "record_id": self.id, "unit": self.unit, "name": name, "issuer": ""}
        self.simulation.rows[Infant].append(row | {"patient_id": self.patient_id, "match_id": self.patient_id})
        self.enter(DetailsGiven(Details(name, "F", born, 29 * 7, 1100)), self.at(born))
        self.enter(Enrolled(Guideline.AAP_2018), self.at(born))
        owed = Owed(What.FIRST_EXAM, None, due)
        while owed:
            day = self.attend(owed)
            if not day:
                break
            owed = self.examine(day)

    def attend(self, owed):
        """Decide what comes of a visit. Returns the day on which the infant is seen, if it is."""
        due = owed.by
        (fate,) = self.random.choices(list(_FATES), list(_FATES.values()))
        if fate.startswith("deferred") and owed.what is What.CHECK:
            fate = "late"
        delays = {"on time": (-2, 0), "late": (1, 20), "died": (-2, 0), "closed late": (1, 25)}
        day = due + timedelta(self.random.randint(*delays.get(fate, (3, 5))))
        if fate == "never" or day > self.latest:
            self.count_visit(owed, "Not yet seen" if due < self.today else "Not yet due", self.today)
            of_first_exams = ["first exam on time", "eligible infants screened"] if owed.what is What.FIRST_EXAM else []
            self.count_backlog(due, (self.today - due).days, "follow-up", *of_first_exams)
            return None
        if fate == "died":
            self.enter(Closed(Closure.DIED), self.at(day))
            self.count_visit(owed, "Ended before its date", day)
            return None
        if fate == "closed late":
            self.enter(Closed(Closure.HANDED_OVER, "a clinic"), self.at(day))
            self.count_visit(owed, "Not yet seen", day)
            return None
        if fate.startswith("deferred"):
            deferred_on = due if fate == "deferred" else due + timedelta(1)
            self.enter(Deferred(due + timedelta(5), (DeferredDuty(owed, self.exam_id),)), self.at(deferred_on))
        self.count_visit(owed, {"on time": "Kept", "deferred": "Deferred"}.get(fate, "Late"), day)
        return day

    def count_visit(self, owed, outcome, until):
        is_seen = outcome in ("Kept", "Late", "Deferred")
        self.count(owed.by, "follow-up", outcome)
        if owed.what is What.FIRST_EXAM:
            self.count(owed.by, "first exam on time", "On time" if outcome == "Kept" else outcome)
            self.count(owed.by, "eligible infants screened", "Screened" if is_seen else outcome)
        if is_seen:
            self.count(owed.by, "lost to follow-up", "Seen")
        elif outcome == "Not yet seen":
            self.count(owed.by, "lost to follow-up", "Lost" if (until - owed.by).days >= 14 else "Overdue, not lost")

    def count_backlog(self, day, days_overdue, *measures):
        if days_overdue > 0:
            for measure in measures:
                self.count(day, "backlog", measure)
        if days_overdue >= 14:
            self.count(day, "backlog", "lost to follow-up")

    def examine(self, day):
        """Photograph and read the infant. Returns what it is owed next, if anything."""
        taken = datetime.combine(day, time(self.random.choice((0, 9, 23)), 20), self.zone)
        (plan,) = self.random.choices(("again", "retake", "unsigned", "stop", "treat"), (12, 2, 1, 3, 1))
        if plan == "unsigned" and self.exam_id:
            self.photograph(taken, Priority.REVIEW)
            self.count(day, "exams", "", "review")
            self.count(day, "exams as signed", "", "unsigned")
            self.count(day, "read within 24 hours", "Unsigned after 24 h")
            self.count(day, "time to reading", "Unsigned after 24 h")
            self.count(day, "backlog", "read within 24 hours")
            return Owed(What.EXAM, None, day + timedelta(7))
        if plan == "treat":
            self.sign(taken, Decision.TREAT)
            return self.treat(day)
        if plan == "stop":
            self.sign(taken, Decision.STOP)
            return None
        due = day + timedelta(self.random.choice((7, 14)))
        self.sign(taken, Decision.RE_IMAGE, due)
        if plan == "retake":
            first_id = self.exam_id
            self.sign(taken + timedelta(minutes=20), Decision.RE_IMAGE, due + timedelta(7))
            self.exam_id = first_id
        return Owed(What.EXAM, None, due)

    def treat(self, day):
        treated_on = day + timedelta(self.random.randint(0, 5))
        if treated_on > self.latest or self.random.random() < 0.15:
            overdue = (self.today - day).days - 3
            self.count(day, "treated within 72 hours", "Not treated" if overdue > 0 else "Not yet due")
            if overdue > 0:
                self.count(day, "lost to follow-up", "Lost" if overdue >= 14 else "Overdue, not lost")
            self.count_backlog(day, overdue, "treated within 72 hours")
            return None
        for side in Laterality:
            self.enter(Treated(TreatmentKind.LASER, side), datetime.combine(treated_on, time(23, 59), self.zone))
        self.count(day, "treated within 72 hours", "On time" if (treated_on - day).days <= 3 else "Late")
        self.count(day, "lost to follow-up", "Seen")
        return Owed(What.CHECK, None, treated_on + timedelta(7))

    def photograph(self, taken, priority):
        """Two images and their report. Returns the event, and the stage that the model gives."""
        rows = self.simulation.rows
        day = taken.date()
        arrived = taken + timedelta(minutes=5)
        self.simulation.exams += 1
        self.exam_id = f"{self.random.getrandbits(128):032x}"
        exam = {"id": self.exam_id, "unit": self.unit, "infant_id": self.id, "sent_infant_id": self.id, "revision": 1}
        exam |= {"patient_id": self.patient_id, "issuer": "", "study_uid": self.exam_id, "visit": day, "day": day}
        exam |= {"taken_at": taken, "last_received_at": arrived, "state": ExamState.REPORTED, "priority": priority}
        rows[Exam].append(exam | {"image_count": 2})
        camera = f"{self.unit.upper()}@127.0.0.1"
        photographer = self.random.choice(_PHOTOGRAPHERS)
        photographs = set()
        for side in "RL":
            number = next(self.simulation.numbers)
            is_gradable = self.random.random() < 0.9
            photographs.add(f"{number}:{side}")
            image = {"id": number, "exam_id": self.exam_id, "sop_instance_uid": f"2.25.{number}", "digest": str(number)}
            image |= {"size": 1, "sender": camera, "photographer": photographer, "received_at": arrived}
            rows[Image].append(image | {"grader": "simulated", "gradable": is_gradable})
            for measure, name in (("images", camera), ("images by photographer", photographer or "not stated")):
                self.count(day, measure, name, "all")
                self.count(day, measure, name, "not gradable", 0 if is_gradable else 1)
        stage = {Priority.URGENT: 3, Priority.REVIEW: 1}.get(priority, 0)
        eyes = [{"laterality": side, "stage": {"estimate": stage}, "plus": {"estimate": "normal"}} for side in "RL"]
        revision = {"exam_id": self.exam_id, "number": 1, "created_at": arrived, "last_image_id": number}
        revision |= {"model_version": "simulated", "priority": priority}
        rows[Revision].append(revision | {"result": {"eyes": eyes, "by_model": {"priority": priority}}})
        is_urgent = priority is Priority.URGENT
        examined = Examined(
            exam_id=self.exam_id,
            taken=taken.replace(tzinfo=None),
            arrived=arrived,
            photographs=frozenset(photographs),
            report=Reported(priority, Interval(0 if is_urgent else 7, is_urgent)),
        )
        self.enter(examined, arrived)
        self.count(day, "exams by model", "", priority.value)
        return examined, stage

    def sign(self, taken, decision, next_exam=None):
        (by_model,) = self.random.choices((Priority.ROUTINE, Priority.REVIEW, Priority.URGENT), (6, 3, 1))
        examined, model_stage = self.photograph(taken, by_model)
        (band,) = self.random.choices(list(_BANDS), (3, 4, 4, 3, 2))
        least, most = _BANDS[band]
        minutes = self.random.choice((least, most, self.random.randint(least, most)))
        signed_at = examined.arrived.astimezone(UTC) + timedelta(minutes=minutes)
        eye = CLEAR
        signed = "routine"
        stage = 0
        plus = "normal"
        if decision is Decision.TREAT:
            eye = TYPE_1
            signed = "urgent"
            stage = 3
            plus = "plus"
        is_accepted = stage == model_stage == 0
        reading = Reading(
            eyes=dict.fromkeys(Laterality, eye),
            decision=decision,
            next_exam=next_exam,
            reader="A. Reader",
            signed_at=signed_at,
            accepted_suggestion=is_accepted,
        )
        plan = plan_of(reading, DEFAULT_ADVICE)
        number = next(self.simulation.numbers)
        row = {"id": number, "exam_id": self.exam_id, "revision": 1, "signed_for": self.id, "signed_by": "reader"}
        row |= {"photographs": sorted(examined.photographs), "signed_at": signed_at}
        self.simulation.rows[SignedReading].append(row | {"reading": to_json(reading), "plan": to_json(plan)})
        read = {"reading_id": number, "signed_for": self.id, "photographs": examined.photographs, "plan": plan}
        self.enter(Read(exam_id=self.exam_id, **read), signed_at)

        day = taken.date()
        self.count(day, "exams", "", signed)
        self.count(day, "exams as signed", "", signed)
        self.count(day, "time to reading", band)
        self.count(day, "read within 24 hours", band if band == "Over 24 h" else "Within 24 h")
        self.count(day, "priority", f"model: {by_model.value}", f"reader: {signed}")
        self.count(day, "stage", f"model: {model_stage}", f"reader: {stage}", 2)
        self.count(day, "plus", "model: normal", f"reader: {plus}", 2)
        self.count(day, "readings", "")
        self.count(day, "suggestions accepted", "", count=1 if is_accepted else 0)

    def at(self, day):
        return datetime.combine(day, time(12), self.zone)

    def enter(self, event, at):
        day = at.astimezone(self.zone).date()
        fact = Fact(number=0, infant_id=self.id, event=event, day=day, at=at, entered_at=at, source=Source.PERSON)
        self.simulation.rows[StoredFact].append(columns_of(fact))

    def count(self, day, measure, group, kind="", count=1):
        self.simulation.happened.append((self.unit, day, self.patient_id, (measure, group, kind), count))
