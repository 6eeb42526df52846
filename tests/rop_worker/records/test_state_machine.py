"""Random histories of three infants, through the real intake, feed and commands, compared with the table of duties.

For a longer search than CI's, set ROP_TEST_HISTORIES to the number of histories.
"""

import itertools
import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

import pytest
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from harness.fake_grader import Shows
from reports import Rendered
from rop_clinical import DEFAULT_ADVICE, Decision, Laterality, Reading
from rop_clinical.record import What
from rop_worker.config.settings import Settings
from rop_worker.ledger import Correction, Exam, Image, Infant, locked_exam, now
from rop_worker.pipeline.receive.adt import Rejected
from rop_worker.records.care.summary import summary_of
from rop_worker.records.infants import infants_with_id
from rop_worker.records.reading.bedside_exams import new_bedside_exam
from rop_worker.records.reading.readings import Signature
from rop_worker.records.reading.signing import sign_once_confirmed
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError
from tests.support.duty_table import Order, Table, Treatment, Visit
from tests.support.infants import BORN, CLEAR, PRETERM, TYPE_1, adt, ago, assert_cache_is_true, feed, images_of
from tests.support.pipeline import changed, open_pipeline
from tests.support.pipeline_fixtures import invoke

HISTORIES = int(os.environ.get("ROP_TEST_HISTORIES", "12"))
STEPS = 35
EYE_OPTION = {"R": "right", "L": "left", "RL": "both"}
PRESSING = "treatment", "bedside"

patients = st.sampled_from("ABC")
days_ago = st.sampled_from([12, 8, 7, 3, 1, 0])
eyes = st.sampled_from(list(EYE_OPTION))
decisions = st.sampled_from(["treat", "re-image", "bedside", "stop"])
readers = st.sampled_from(["ada", "ada", "bob", "cyd"])
picks = st.integers(0, 59)
rarely = st.sampled_from([False, False, False, True])
clocks = st.sampled_from([None, None, None, None, date(2000, 1, 1), ago(-365)])
done = Counter()


def name_of(patient):
    return f"Family{patient}^Baby"


@dataclass(eq=False)
class Baby:
    """What the test has told the service of one patient ID."""

    id: str
    into: "Baby | None" = None
    merged_at_step: int = 0
    visits: list = field(default_factory=list)
    treatments: list = field(default_factory=list)
    closures: list = field(default_factory=list)  # Each as (step, reason).
    lives: list = field(default_factory=list)  # What the feed has said, as (minute, step, "Y" or "N").
    weights: list = field(default_factory=list)  # Each as (rank of its source, minute, step, grams).

    @property
    def survivor(self):
        return self.into.survivor if self.into else self


@dataclass(eq=False)
class Photographed(Visit):
    images: list = field(default_factory=list)
    sent_as: Baby | None = None


@dataclass(eq=False)
class SignedAtBedside(Visit):
    exam_id: str = ""


def reading_for(order):
    grades = [TYPE_1 if order.decision == "treat" and side in order.eyes else CLEAR for side in "RL"]
    return Reading(
        eyes=dict(zip(Laterality, grades, strict=True)),
        decision=Decision(order.decision),
        comment="It has regressed." if order.says_why_not else "",
        reader=f"Dr {order.reader}",
        signed_at=now(),
    )


class Nursery(RuleBasedStateMachine):
    def __init__(self, settings, pool):
        super().__init__()
        self.stack = ExitStack()
        self.pipeline = self.stack.enter_context(open_pipeline(settings, pool))
        self.babies = {}
        self.corrections = 0  # A few are enough. Without a limit, the search spends most of its steps on them.
        self.steps = itertools.count(1)
        self.used = set()  # Each patient ID and camera's date. Two studies with the same make one exam.

    def teardown(self):
        self.stack.close()

    # What the service and the test each know.

    def rop(self, *arguments):
        """Whether the command was accepted."""
        try:
            result = invoke(self.pipeline.settings, *arguments)
        except UserError:
            return False
        assert result.exit_code == 0, result.output
        self.settle()
        return True

    def settle(self):
        """Issue every report, including those that have given way to an earlier exam's."""
        self.pipeline.settle()
        while any(exam.due_at for exam in self.pipeline.rows(Exam)):
            self.pipeline.skip_waits()
            self.pipeline.settle()

    def shown(self, patient):
        with self.pipeline.ledger.read() as session:
            rows = infants_with_id(session, patient)
            return summary_of(session, read_record(session, rows[0].id)) if rows else None

    def exam_of(self, visit):
        same = select(Exam).join(Image).where(Image.sop_instance_uid == visit.images[0].SOPInstanceUID)
        counting = Image.superseded.is_(None) | (Image.superseded == Correction.WITHDRAWN)
        with self.pipeline.ledger.read() as session:
            exam = session.scalars(same.where(counting)).one()
            return {"id": exam.id, "revision": exam.revision, "filed_under": exam.revisions[-1].filed_under}

    def baby(self, patient):
        return self.babies.setdefault(patient, Baby(patient))

    def pick_baby(self, pick):
        return list(self.babies.values())[pick % len(self.babies)]

    def together(self, baby):
        return [other for other in self.babies.values() if other.survivor is baby.survivor]

    def all_of(self, baby, what):
        return [each for other in self.together(baby) for each in getattr(other, what)]

    def table(self, baby):
        return Table(self.together(baby), self.all_of(baby, "visits"), self.all_of(baby, "treatments"))

    def photographed(self):
        return [(baby, visit) for baby in self.babies.values() for visit in baby.visits if not visit.is_at_bedside]

    def signed_at_bedside(self):
        visits = [(baby, visit) for baby in self.babies.values() for visit in baby.visits]
        return [(baby, visit) for baby, visit in visits if isinstance(visit, SignedAtBedside)]

    def with_opinions(self):
        return [(baby, visit) for baby, visit in self.photographed() if len(self.table(baby).own_orders(visit)) > 1]

    def was_injected(self, baby):
        return "injection" in [treatment.kind for treatment in self.all_of(baby, "treatments")]

    def pick_exam(self, pick):
        exams = self.photographed()
        return exams[pick % len(exams)]

    def is_dead_by_feed(self, baby):
        return max(self.all_of(baby, "lives"), default=(0, 0, "N"))[2] == "Y"

    def is_free(self, patient, camera_date):
        is_free = (patient, camera_date) not in self.used
        self.used.add((patient, camera_date))
        return is_free

    def send(self, images):
        self.pipeline.receive(*images)
        self.settle()

    def sign_in(self, session, exam, order, *, resolves=False):
        """Sign as the form does, confirming every warning. Returns the id of the exam that holds the reading."""
        signature = Signature(
            account=order.reader,
            reading=reading_for(order),
            advice=DEFAULT_ADVICE,
            resolves=resolves,
            revision=exam.revision,
            readings_seen=len(exam.readings),
        )
        holder, _ = sign_once_confirmed(session, self.pipeline.settings, exam, signature, lambda _: True)
        return holder.id

    def sign_as(self, exam_id, order, *, resolves=False):
        with self.pipeline.ledger.write(lock="records") as session:
            self.sign_in(session, locked_exam(session, exam_id), order, resolves=resolves)
        self.settle()

    def read(self, baby, visit, reader, decision, eyes, says_why_not, *, resolves=False):
        """Sign an exam's photographs, and tell the table."""
        says_why_not &= decision in ("re-image", "stop")
        order = Order(decision, eyes if decision == "treat" else "RL", says_why_not, step=next(self.steps))
        others = [each for each in self.table(baby).own_orders(visit) if each.reader != reader]
        order.reader = reader
        order.is_opinion = bool(others) and not resolves
        exam = self.exam_of(visit)
        with self.pipeline.ledger.read() as session:
            order.signed_for = self.babies[session.get_one(Infant, exam["filed_under"]).patient_id]
        if says_why_not:
            order.not_to_treat = self.eyes_owed_at(baby, visit)
        try:
            self.sign_as(exam["id"], order, resolves=resolves)
        except UserError:
            assert decision == "stop"
            assert self.was_injected(baby)
            return
        visit.orders.append(order)
        if resolves:
            done["resolution"] += 1
        else:
            done["opinion" if order.is_opinion else "reading"] += 1

    def bedside_order(self, baby, decision, eyes, says_why_not, corrected=None):
        """A comment spares the eyes whose treatment is owed from other examinations. It is left out if that is open."""
        table = self.table(baby)
        table.visits = [visit for visit in table.visits if visit is not corrected]
        certain = {eye for what, eye, _ in table.certain() if what == "treatment"}
        possible = {eye for what, eye, _ in table.possible() if what == "treatment"}
        order = Order(decision, eyes, signed_for=baby, step=next(self.steps), is_at_bedside=True)
        if says_why_not and decision in ("re-image", "stop") and certain and certain == possible:
            order.says_why_not = True
            order.eyes = "".join(side for side in "RL" if side in certain)
            order.not_to_treat = order.eyes
        return order

    def check_bedside_refusal(self, baby, order):
        is_too_early = order.decision == "stop" and self.was_injected(baby)
        assert is_too_early or self.shown(baby.id)["closed"] == "died"

    def eyes_owed_at(self, baby, visit):
        """As the reader is told: those still to be treated, and those that the exam's standing readings spared."""
        with self.pipeline.ledger.read() as session:
            record = read_record(session, infants_with_id(session, baby.id)[0].id)
            duties = record.still_owed_at(record.exam(self.exam_of(visit)["id"]))
        spared = "".join(order.not_to_treat for order in self.table(baby).own_orders(visit))
        return "".join(duty.eye or "" for duty in duties) + spared

    def examine_as(self, patient, day, order):
        options = ["--decision", order.decision, "--eye", EYE_OPTION[order.eyes], "--on", day]
        if order.says_why_not:
            options += ["--why-not-treat", "It has regressed."]
        return self.rop("infant", "examined", patient, *options)

    # What can happen.

    @initialize(first=days_ago, second=days_ago, is_urgent=st.booleans(), is_to_treat=st.booleans())
    def admit(self, first, second, is_urgent, is_to_treat):
        self.photograph("A", first, is_urgent, None, False)
        self.photograph("B", second, False, None, False)
        if is_to_treat:
            self.sign_treat(0, "RL")

    @rule(patient=patients, days=days_ago, is_urgent=rarely, clock=clocks, is_twins=rarely)
    def photograph(self, patient, days, is_urgent, clock, is_twins):
        if not self.is_free(patient, clock or ago(days)):
            return
        shows = Shows.STAGE_THREE if is_urgent else Shows.NORMAL
        taken = datetime.combine(clock or ago(days), time(0, 0, 1))
        name = f"Family{patient}^Twin" if is_twins else name_of(patient)
        images = images_of(patient, days, shows, patient_name=name, acquired_at=taken)
        self.send(images)
        baby = self.baby(patient)
        day = date.today() if clock else ago(days)
        visit = Photographed(day, next(self.steps), is_urgent=is_urgent, images=images, sent_as=baby)
        visit.is_timed_by_arrival = clock is not None
        baby.visits.append(visit)
        done["wrong clock" if clock else "exam"] += 1

    @precondition(photographed)
    @rule(pick=picks, decision=decisions, eyes=eyes, says_why_not=rarely, reader=readers)
    def sign(self, pick, decision, eyes, says_why_not, reader):
        self.read(*self.pick_exam(pick), reader, decision, eyes, says_why_not)

    @precondition(photographed)
    @rule(pick=picks, first=decisions, second=decisions, eyes=eyes, says_why_not=rarely)
    def give_a_second_opinion(self, pick, first, second, eyes, says_why_not):
        baby, visit = self.pick_exam(pick)
        if not self.table(baby).own_orders(visit):
            self.read(baby, visit, "ada", first, "RL", False)
        self.read(baby, visit, "bob", second, eyes, says_why_not)

    @precondition(photographed)
    @rule(pick=picks, decision=decisions, eyes=eyes, says_why_not=rarely, reader=readers)
    def resolve(self, pick, decision, eyes, says_why_not, reader):
        if not self.with_opinions():
            self.give_a_second_opinion(pick, "treat", "re-image", "RL", False)
        exams = self.with_opinions()
        if exams:
            self.read(*exams[pick % len(exams)], reader, decision, eyes, says_why_not, resolves=True)

    @precondition(photographed)
    @rule(pick=picks, eyes=eyes)
    def sign_treat(self, pick, eyes):
        self.sign(pick, "treat", eyes, False, "ada")

    @precondition(photographed)
    @rule(pick=picks, patient=patients)
    def resend(self, pick, patient):
        baby, visit = self.pick_exam(pick)
        camera_date = date.fromisoformat(visit.images[0].StudyDate)
        if baby is not visit.sent_as or (patient != baby.id and not self.is_free(patient, camera_date)):
            return
        study = f"2.25.9{next(self.steps)}"
        corrected = {"PatientID": patient, "PatientName": name_of(patient), "StudyInstanceUID": study}
        visit.images = [changed(image, **corrected) for image in visit.images]
        self.send(visit.images)
        baby.visits.remove(visit)
        visit.sent_as = self.baby(patient)
        visit.sent_as.visits.append(visit)
        done["resend"] += 1

    @precondition(photographed)
    @rule(pick=picks, other=picks)
    def reassign(self, pick, other):
        baby, visit = self.pick_exam(pick)
        target = self.pick_baby(other)
        is_accepted = self.rop("reassign", self.exam_of(visit)["id"], "--patient", target.id)
        assert is_accepted == (target.survivor is not baby.survivor)
        if is_accepted:
            baby.visits.remove(visit)
            (visit.sent_as if visit.sent_as in self.together(target) else target).visits.append(visit)
            done["reassignment"] += 1

    @precondition(photographed)
    @rule(pick=picks)
    def settle_a_doubt(self, pick):
        doubted = [(baby, visit) for baby, visit in self.photographed() if visit.is_doubted]
        if not doubted:
            return
        baby, visit = doubted[pick % len(doubted)]
        if pick % 2:
            assert self.rop("withdraw", self.exam_of(visit)["id"], "--reason", "Another infant's")
            baby.visits.remove(visit)
        else:
            assert self.rop("confirm", self.exam_of(visit)["id"])
        done["settled doubt"] += 1

    @precondition(lambda self: self.babies)
    @rule(pick=picks, kind=st.sampled_from(["laser", "laser", "injection"]), eyes=eyes, days=days_ago)
    def treat(self, pick, kind, eyes, days):
        baby = self.pick_baby(pick)
        arrivals = [visit.step for visit in self.all_of(baby, "visits") if visit.is_timed_by_arrival and not days]
        is_known = [each for each in self.all_of(baby, "treatments") if (each.kind, each.day) == (kind, ago(days))]
        is_known = [each for each in is_known if each.step > max(arrivals, default=0)]
        assert self.rop("infant", "treated", baby.id, "--kind", kind, "--eye", EYE_OPTION[eyes], "--on", ago(days))
        new_eyes = sorted(set(eyes) - {treatment.eye for treatment in is_known})
        baby.treatments += [Treatment(kind, eye, ago(days), next(self.steps)) for eye in new_eyes]
        done["treatment"] += 1

    @precondition(lambda self: self.babies)
    @rule(eye=st.sampled_from("RL"))
    def treat_one_eye_of_the_first_infant(self, eye):
        self.treat(0, "laser", eye, 0)

    @precondition(lambda self: self.babies)
    @rule(pick=picks, decision=decisions, eyes=eyes, says_why_not=rarely, days=days_ago)
    def examine(self, pick, decision, eyes, says_why_not, days):
        baby = self.pick_baby(pick)
        order = Order(decision, eyes, says_why_not and decision in ("re-image", "stop"), baby, next(self.steps))
        order.is_at_bedside, order.not_to_treat = True, eyes if order.says_why_not else ""
        is_second = any(visit.is_at_bedside and visit.day == ago(days) for visit in self.all_of(baby, "visits"))
        if not is_second and self.examine_as(baby.id, ago(days), order):
            baby.visits.append(Visit(ago(days), next(self.steps), is_at_bedside=True, orders=[order]))
            done["bedside exam"] += 1

    @precondition(lambda self: self.babies)
    @rule(pick=picks, decision=decisions, eyes=eyes, says_why_not=st.booleans(), days=days_ago)
    def sign_at_bedside(self, pick, decision, eyes, says_why_not, days):
        baby = self.pick_baby(pick)
        if any(visit.is_at_bedside and visit.day == ago(days) for visit in self.all_of(baby, "visits")):
            return
        order = self.bedside_order(baby, decision, eyes, says_why_not)
        try:
            with self.pipeline.ledger.write(lock="records") as session:
                infant = session.scalars(select(Infant).filter_by(patient_id=baby.id)).one()
                exam_id = self.sign_in(session, new_bedside_exam(self.pipeline.settings, infant, ago(days)), order)
        except UserError:
            self.check_bedside_refusal(baby, order)
            return
        self.settle()
        baby.visits.append(SignedAtBedside(ago(days), order.step, is_at_bedside=True, orders=[order], exam_id=exam_id))
        done["signed bedside exam"] += 1

    @precondition(lambda self: self.babies)
    @rule(pick=picks, decision=decisions, eyes=eyes, says_why_not=st.booleans(), reader=readers, days=days_ago)
    def correct_a_bedside_exam(self, pick, decision, eyes, says_why_not, reader, days):
        if not self.signed_at_bedside():
            self.sign_at_bedside(pick, "treat", "RL", False, days)
        exams = self.signed_at_bedside()
        if not exams:
            return
        baby, visit = exams[pick % len(exams)]
        order = self.bedside_order(baby, decision, eyes, says_why_not, corrected=visit)
        order.reader = reader
        try:
            self.sign_as(visit.exam_id, order)
        except UserError:
            self.check_bedside_refusal(baby, order)
            return
        visit.orders = [order]
        done["corrected bedside exam"] += 1

    @precondition(signed_at_bedside)
    @rule(pick=picks)
    def withdraw_a_bedside_exam(self, pick):
        exams = self.signed_at_bedside()
        baby, visit = exams[pick % len(exams)]
        assert self.rop("withdraw", visit.exam_id, "--reason", "Another infant's")
        assert not self.rop("withdraw", visit.exam_id, "--reason", "Another infant's")
        baby.visits.remove(visit)
        done["withdrawn bedside exam"] += 1

    @precondition(lambda self: len(self.babies) > 1)
    @rule(old=picks, new=picks, is_by_feed=rarely)
    def merge(self, old, new, is_by_feed):
        old = self.pick_baby(old).survivor
        others = [baby for baby in self.babies.values() if baby.into is None and baby is not old]
        if not others:
            return
        new = others[new % len(others)]
        if is_by_feed:
            try:
                feed(self.pipeline, adt("A40", new.id, f"MRG|{old.id}", name=name_of(new.id)))
            except Rejected:  # A person has parted them.
                return
            self.settle()
        else:
            assert self.rop("infant", "merge", old.id, new.id)
        old.into, old.merged_at_step = new, next(self.steps)
        done["merge"] += 1

    @precondition(lambda self: any(baby.into for baby in self.babies.values()))
    @rule(pick=picks)
    def unmerge(self, pick):
        merged = [baby for baby in self.babies.values() if baby.into]
        baby = merged[pick % len(merged)]
        assert self.rop("infant", "unmerge", baby.id)
        assert not self.rop("infant", "unmerge", baby.id)
        baby.into = None
        done["unmerge"] += 1

    @precondition(lambda self: self.babies and self.corrections < 3)
    @rule(pick=picks)
    def correct(self, pick):
        baby, step = self.pick_baby(pick), next(self.steps)
        assert self.rop("infant", "edit", baby.id, "--weight", 600 + step)
        baby.weights.append((2, 0, step, 600 + step))
        self.corrections += 1
        done["correction"] += 1

    @rule(
        patient=patients, trigger=st.sampled_from(["A01", "A03", "A08"]), minute=picks, died=st.sampled_from("   NNY")
    )
    def hear_from_the_hospital(self, patient, trigger, minute, died):
        if patient not in self.babies and died == "Y":
            return
        baby, step = self.baby(patient), next(self.steps)
        weight = f"OBX|2|NM|8339-4^Birth weight^LN||{900 + step}|g|||||F"
        feed(
            self.pipeline,
            adt(trigger, patient, PRETERM[0], weight, name=name_of(patient), died=died.strip(), minute=minute),
        )
        self.settle()
        baby.weights.append((1, minute, step, 900 + step))
        if died.strip():
            baby.lives.append((minute, step, died))
        done["message"] += 1

    @precondition(lambda self: self.babies)
    @rule(pick=picks, reason=st.sampled_from(["complete", "handed-over", "complete", "died"]))
    def close(self, pick, reason):
        baby = self.pick_baby(pick)
        before = self.shown(baby.id)
        if before["closed"]:
            return
        is_accepted = self.rop("infant", "close", baby.id, "--reason", reason, "--to", "Eye Hospital")
        is_pressing = any(owed["what"] in PRESSING for owed in before["owed"])
        assert is_accepted != (reason == "complete" and (is_pressing or self.was_injected(baby)))
        if is_accepted:
            after = self.shown(baby.id)
            assert after["closed"] == reason
            if not any(visit.may_be_twins for visit in self.all_of(baby, "visits")):
                assert after["handed_over"] == (before["owed"] if reason == "handed-over" else [])
            baby.closures.append((next(self.steps), reason))
            done["closure"] += 1

    @precondition(lambda self: any(baby.closures for baby in self.babies.values()))
    @rule(pick=picks)
    def reopen(self, pick):
        closed = [baby for baby in self.babies.values() if baby.closures]
        baby = closed[pick % len(closed)]
        reason = self.shown(baby.id)["closed"]
        latest = max(self.all_of(baby, "closures"))
        if reason is None or self.is_dead_by_feed(baby) or (reason == "complete" and self.has_stopped(baby)):
            return
        assert self.rop("infant", "reopen", baby.id)
        for other in self.together(baby):
            if reason == "died":
                other.closures = [closure for closure in other.closures if closure[1] != "died"]
            elif latest in other.closures:
                other.closures.remove(latest)
        done["reopening"] += 1

    @precondition(lambda self: len(self.babies) == 3)
    @rule(pick=picks)
    def erase(self, pick):
        baby = self.pick_baby(pick)
        assert self.rop("infant", "erase", baby.id, "--yes")
        for erased in self.together(baby):
            assert self.shown(erased.id) is None
            del self.babies[erased.id]
        for other in list(self.babies.values()):
            if self.shown(other.id) is None:  # It had nothing but the erased infant's misfiled images.
                assert vars(other) == vars(Baby(other.id))
                del self.babies[other.id]
        done["erasure"] += 1

    # An action and its undo, and the same facts in another order.

    @precondition(photographed)
    @rule(action=st.integers(0, 7), pick=picks, other=picks)
    def do_and_undo(self, action, pick, other):
        baby, visit = self.pick_exam(pick)
        exam, target = self.exam_of(visit)["id"], self.pick_baby(other)
        treated = "infant", "treated", baby.id, "--kind", "operation", "--eye", "both"
        examined = "infant", "examined", baby.id, "--on", ago(2)
        closed = "infant", "close", baby.id, "--reason"
        edited = "infant", "edit", baby.id
        do, undo = [
            (("infant", "merge", baby.id, target.id), ("infant", "unmerge", baby.survivor.id)),
            (("reassign", exam, "--patient", target.id), ("reassign", exam, "--patient", baby.id)),
            (("withdraw", exam, "--reason", "A mistake"), ("reassign", exam, "--patient", baby.id)),
            (treated, (*treated, "--undo")),
            ((*examined, "--decision", "stop", "--why-not-treat", "Clear"), (*examined, "--undo")),
            ((*edited, "--name", "Other, Name", "--born", BORN - timedelta(days=1)), (*edited, "--undo")),
            ((*closed, "died"), ("infant", "reopen", baby.id)),
            ((*closed, "handed-over", "--to", "Another"), ("infant", "reopen", baby.id)),
        ][action]
        before = {patient: self.shown(patient) for patient in self.babies}
        if before[baby.id]["closed"] == "died" and "close" in do:
            return
        if self.rop(*do):
            assert self.rop(*undo)
            done["undo"] += 1
        for patient, earlier in before.items():
            for key, value in self.shown(patient).items():
                assert value == earlier[key], key

    @precondition(lambda self: self.babies)
    @rule(pick=picks, shuffler=st.randoms(use_true_random=False))
    def tell_it_again_in_another_order(self, pick, shuffler):
        """A new ID is given the record's exams, readings, bedside exams and treatments, and is owed the same."""
        baby = self.pick_baby(pick)
        table, patient = self.table(baby), f"AGAIN-{next(self.steps)}"
        visits = [visit for visit in table.visits if not visit.is_doubted]
        has_moved_reading = any(table.moved_orders(visit) for visit in visits)
        has_ties = len({(visit.day, visit.is_at_bedside) for visit in visits}) < len(table.visits)
        was_injected = "injection" in [treatment.kind for treatment in table.treatments]
        has_stop = any(order.decision == "stop" for visit in visits for order in visit.orders)
        orders = [order for visit in visits for order in visit.orders]
        has_reply = any(order.says_why_not and not order.is_at_bedside for order in orders)  # It must come second.
        has_ties |= any(visit.is_timed_by_arrival for visit in visits)
        if not visits or has_moved_reading or has_ties or has_reply or (was_injected and has_stop):
            return
        assert self.rop("infant", "enrol", patient, "--born", BORN)
        happenings = [
            *visits,
            *table.treatments,
            *(visit for visit in visits if visit.orders and not visit.is_at_bedside),
        ]
        shuffler.shuffle(happenings)
        copies = {}
        for each in happenings:
            if isinstance(each, Treatment):
                options = "--kind", each.kind, "--eye", EYE_OPTION[each.eye], "--on", each.day
                assert self.rop("infant", "treated", patient, *options)
            elif each.is_at_bedside:
                assert self.examine_as(patient, each.day, each.orders[0])
            elif each in copies:
                for order in table.own_orders(each):
                    self.sign_as(self.exam_of(copies[each])["id"], order)
            else:
                shows = Shows.STAGE_THREE if each.is_urgent else Shows.NORMAL
                taken = datetime.combine(each.day, time(0, 0, 1))
                copies[each] = Photographed(each.day, 0, images=images_of(patient, 0, shows, acquired_at=taken))
                self.send(copies[each].images)
        assert self.unmet(patient) == self.unmet(baby.id)
        assert self.rop("infant", "erase", patient, "--yes")
        done["other order"] += 1

    def unmet(self, patient):
        with self.pipeline.ledger.read() as session:
            record = read_record(session, infants_with_id(session, patient)[0].id)
        return {(duty.what, duty.eye, duty.by) for duty in record.unmet if duty.what is not What.FIRST_EXAM}

    # What must always hold.

    @invariant()
    def each_record_is_true(self):
        assert_cache_is_true(self.pipeline)
        for baby in self.babies.values():
            shown = self.shown(baby.id)
            assert {each["patient_id"] for each in shown["identifiers"]} == {each.id for each in self.together(baby)}
            if baby.into is None:
                self.check_exams(baby, shown)
                unmet = self.unmet(baby.id)
                self.check_duties(baby, shown, unmet)
                self.check_closure(baby, shown, unmet)
                weights = self.all_of(baby, "weights")
                assert shown["birth_weight_grams"] == (max(weights)[3] if weights else None)

    def check_exams(self, baby, shown):
        """Each is on its infant's chart, on its believed day, and is never called routine without cause."""
        exams = {exam["id"]: exam for exam in shown["exams"] if exam["images"]}
        visits = [visit for visit in self.all_of(baby, "visits") if not visit.is_at_bedside]
        assert len(exams) == len(visits)
        table = self.table(baby)
        for visit in visits:
            row = self.exam_of(visit)
            exam = exams[row["id"]]
            visit.is_doubted, visit.may_be_twins = bool(exam["doubts"]), "name" in exam["doubts"]
            with self.pipeline.ledger.read() as session:
                assert session.get_one(Infant, row["filed_under"]).record_id == shown["record"]
                assert session.get_one(Exam, row["id"]).readers_disagree == table.readers_disagree(visit)
            assert exam["visit"] == visit.day.isoformat()
            assert exam["signed"] == bool(table.own_orders(visit))
            if any(order.decision == "treat" for order in (*table.own_orders(visit), *table.moved_orders(visit))):
                assert exam["priority"] == "urgent"
            diseased = [other.day for other in visits if other.is_urgent and not other.orders and other.day < visit.day]
            cleared = [other.day for other in table.visits if table.is_signed_clear(other) and other.day <= visit.day]
            follows_disease = max(diseased, default=date.min) > max(cleared, default=date.min)
            if not exam["signed"] and (visit.is_urgent or visit.is_doubted or follows_disease):
                assert exam["priority"] in ("review", "urgent")

    def check_duties(self, baby, shown, unmet):
        table = self.table(baby)
        assert table.certain() <= unmet <= table.possible()
        if not shown["closed"]:
            owed = {(each["what"], each["eye"]): date.fromisoformat(each["by"]) for each in shown["owed"]}
            assert all(owed[what, eye] <= by for what, eye, by in unmet)
            assert shown["due"] == min(owed.values()).isoformat()

    def has_stopped(self, baby):
        table = self.table(baby)
        return any(map(table.ends_screening, table.visits))

    def check_closure(self, baby, shown, unmet):
        closures, table = self.all_of(baby, "closures"), self.table(baby)
        has_died = self.is_dead_by_feed(baby) or "died" in [reason for _, reason in closures]
        assert (shown["closed"] == "died") == has_died
        if has_died:
            return
        step, reason = max(closures, default=(0, None))
        happenings = [*table.visits, *table.treatments]
        has_yielded = any(each.day == date.today() and each.step > step for each in happenings)
        if reason is None or has_yielded:
            has_ended = self.has_stopped(baby) and not unmet
            assert shown["closed"] == ("complete" if has_ended else None)
            return
        was_signed_since = any(order.step > step for visit in table.visits for order in visit.orders)
        was_merged_since = any(other.into and other.merged_at_step > step for other in self.together(baby))
        if not (was_signed_since or was_merged_since) and not any(what in PRESSING for what, _, _ in unmet):
            assert shown["closed"] == reason
        if shown["closed"]:
            named = {each["eye"] for each in (*shown["handed_over"], *shown["owed"]) if each["what"] == "treatment"}
            assert {eye for what, eye, _ in unmet if what == "treatment"} <= named


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_history_loses_a_duty(request, tmp_path, pool, monkeypatch, database):
    monkeypatch.setattr("rop_worker.pipeline.issue.task.render", lambda *_: Rendered(b"", ()))  # The slow part.
    folders = (tmp_path / str(number) for number in itertools.count())

    def nursery():
        url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else None
        return Nursery(Settings(data_dir=next(folders), database_url=url, quiet_seconds=0, min_free_megabytes=1), pool)

    done.clear()
    search = hypothesis_settings(
        max_examples=HISTORIES,
        stateful_step_count=STEPS,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(nursery, settings=search)
    assert len(done) >= 15, f"too few of the 22 kinds of event have happened for this to show much: {done}"
