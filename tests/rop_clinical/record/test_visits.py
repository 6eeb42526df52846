"""Appointments, missed visits, deferrals and whereabouts, as a function of the facts alone."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_clinical import Decision, Laterality, Priority, TreatmentKind, plan_without_grades
from rop_clinical.record import (
    Admitted,
    Arrangement,
    Booked,
    BookingCancelled,
    Closed,
    Closure,
    Contacted,
    Deferred,
    Details,
    DetailsGiven,
    Discharged,
    Enrolled,
    Examined,
    ExaminedAtBedside,
    Guardian,
    GuardianGiven,
    Interval,
    Merged,
    Place,
    Read,
    Reported,
    Source,
    TakenBack,
    Transferred,
    Treated,
    VisitMissed,
    What,
    as_deferred,
    derive,
    unstored_fact,
)

HOME = Discharged(Place.HOME)


def day(number):
    return date(2026, 12, 1) + timedelta(days=number)


def plan_of(decision, next_exam=None):
    return plan_without_grades(decision, next_exam, list(Laterality), aggressive=False, gives_reason=False)


class History:
    """Facts that are entered in the order in which they are added, each on the day that it happened."""

    def __init__(self):
        self.facts = []
        self.add(0, DetailsGiven(Details(name="Example^Ada")))
        self.add(0, Enrolled())
        self.exam(0)

    @property
    def record(self):
        return derive("A", self.facts)

    def moment(self, on):
        return datetime.combine(day(on), time(9), UTC) + timedelta(minutes=len(self.facts))

    def add(self, on, event, source=Source.PERSON, row="A"):
        fact = unstored_fact(row, event, self.moment(on), len(self.facts) + 1)
        self.facts.append(replace(fact, source=source))
        return fact.number

    def exam(self, on, days=7, name="Example^Ada"):
        report = Reported(Priority.ROUTINE, Interval(days, is_urgent=False))
        photographs = frozenset({f"{on}:R"})
        details = Details(name=name)
        exam = Examined(
            exam_id=str(on),
            taken=None,
            arrived=self.moment(on),
            details=details,
            photographs=photographs,
            report=report,
        )
        self.add(on, exam, Source.CAMERA)

    def sign(self, on, decision, next_exam=None):
        plan = plan_of(decision, next_exam)
        photographs = frozenset({"0:R"})
        self.add(on, Read(exam_id="0", reading_id=len(self.facts), signed_for="A", photographs=photographs, plan=plan))

    def book(self, on, for_day):
        return self.add(on, Booked(day(for_day), due=self.record.due))

    def transfer(self, on):
        self.add(on, Merged("S", is_retired=False, is_for_transfer=True))
        self.add(on, Transferred("north", "south", "S"))

    def defer(self, on, until):
        return self.add(on, Deferred(day(until), tuple(map(as_deferred, self.record.duties))))


@pytest.fixture
def history():
    return History()


def test_a_discharged_infant_needs_an_appointment_until_one_is_booked_and_again_once_it_is_kept(history):
    assert history.record.to_arrange is None
    history.add(1, HOME)
    history.add(1, Contacted(was_reached=True))
    assert history.record.to_arrange is Arrangement.NO_APPOINTMENT
    history.book(1, 7)
    assert history.record.to_arrange is None
    history.exam(7, name="Example^Twin")
    assert history.record.appointment.event.on == day(7)
    history.exam(8)
    assert (history.record.appointment, history.record.to_arrange) == (None, Arrangement.NO_APPOINTMENT)
    history.add(9, Closed(Closure.HANDED_OVER, "the eye clinic"))
    assert history.record.to_arrange is None


def test_a_booking_for_the_day_of_an_exam_that_has_been_is_a_further_visit(history):
    history.book(0, 0)
    assert history.record.appointment
    history.add(0, Treated(TreatmentKind.LASER, Laterality.RIGHT))
    assert history.record.appointment is None


def test_a_missed_visit_stays_until_another_is_booked_and_returns_if_that_is_cancelled(history):
    history.book(1, 7)
    history.add(7, VisitMissed())
    history.add(7, Contacted(was_reached=False))
    assert (history.record.appointment, history.record.to_arrange) == (None, Arrangement.MISSED_VISIT)
    history.book(7, 9)
    assert history.record.to_arrange is None
    cancellation = history.add(8, BookingCancelled())
    assert history.record.to_arrange is Arrangement.MISSED_VISIT
    history.add(8, TakenBack(cancellation))
    assert history.record.appointment.event.on == day(9)


def test_a_miss_that_is_entered_late_leaves_the_next_appointment(history):
    history.book(8, 10)
    history.facts.append(replace(unstored_fact("A", VisitMissed(), history.moment(9), 99), day=day(7)))
    assert history.record.appointment.event.on == day(10)


def test_a_booking_is_too_late_only_once_the_duty_has_come_forward(history):
    history.book(1, 9)
    assert history.record.to_arrange is None
    history.sign(1, Decision.RE_IMAGE, day(8))
    assert history.record.to_arrange is None
    history.sign(2, Decision.TREAT)
    assert history.record.to_arrange is Arrangement.BOOKED_TOO_LATE


def test_a_late_booking_that_was_confirmed_does_not_answer_for_the_next_duty(history):
    history.book(1, 30)
    history.exam(8)
    assert (history.record.due, history.record.to_arrange) == (day(15), Arrangement.BOOKED_TOO_LATE)
    history.book(8, 30)
    assert history.record.to_arrange is None


def test_a_deferral_moves_the_next_exam_and_leaves_the_check_after_a_treatment(history):
    history.add(0, Treated(TreatmentKind.INJECTION, Laterality.RIGHT))
    history.defer(1, 20)
    assert [(duty.what, duty.by) for duty in history.record.duties] == [(What.CHECK, day(3)), (What.EXAM, day(20))]


@pytest.mark.parametrize("decision", [Decision.TREAT, Decision.BEDSIDE])
def test_a_deferral_answers_a_missed_visit_only_while_no_order_stands(history, decision):
    history.add(7, VisitMissed())
    history.defer(8, 20)
    assert history.record.to_arrange is None
    history.sign(8, decision)
    history.defer(9, 21)
    assert history.record.to_arrange is Arrangement.MISSED_VISIT
    history.book(9, 9)
    assert history.record.missed_visit is None


def test_a_missed_check_after_a_treatment_is_still_to_arrange_when_the_exam_is_deferred(history):
    treatment = history.add(0, Treated(TreatmentKind.INJECTION, Laterality.RIGHT))
    history.add(3, VisitMissed())
    for until in (20, 21):
        deferral = history.defer(4, until)
        assert history.record.to_arrange is Arrangement.MISSED_VISIT
    history.add(4, TakenBack(deferral))
    assert history.record.to_arrange is Arrangement.MISSED_VISIT
    history.add(4, TakenBack(treatment))
    assert history.record.to_arrange is None


def test_an_old_study_without_a_date_does_not_show_that_the_infant_came(history):
    history.add(7, VisitMissed())
    old_study = Examined(exam_id="old", taken=None, arrived=history.moment(8), is_historical=True)
    history.add(8, old_study, Source.CAMERA)
    assert history.record.to_arrange is Arrangement.MISSED_VISIT
    history.add(8, replace(old_study, taken=datetime.combine(day(8), time(8))), Source.CAMERA)
    assert history.record.to_arrange is None


def test_deferrals_follow_one_another_and_each_can_be_taken_back(history):
    history.defer(6, 10)
    second = history.defer(9, 14)
    assert [(duty.by, duty.deferred_from) for duty in history.record.duties] == [(day(14), day(7))]
    history.add(9, TakenBack(second))
    assert history.record.due == day(10)


def test_a_deferral_does_not_move_a_later_exams_duty_of_the_same_date(history):
    history.defer(5, 14)
    history.exam(6, days=1)
    assert history.record.due == day(7)


def test_a_reader_who_signs_after_a_deferral_sets_the_date_anew(history):
    history.defer(1, 14)
    history.sign(2, Decision.RE_IMAGE, day(7))
    assert history.record.due == day(7)


@pytest.mark.parametrize("decision", [Decision.TREAT, Decision.BEDSIDE])
def test_no_deferral_moves_a_treatment_or_a_bedside_examination(history, decision):
    history.sign(0, decision)
    before = history.record.duties
    history.defer(0, 14)
    assert history.record.duties == before


def test_a_roster_cannot_bring_back_an_infant_whom_the_feed_has_discharged(history):
    history.add(1, Admitted("NICU 3"), Source.ROSTER)
    assert history.record.whereabouts.text == "NICU 3"
    history.add(2, Discharged(Place.OTHER_HOSPITAL, "St Anne's"), Source.FEED)
    history.add(3, Discharged(), Source.ROSTER)
    history.add(3, Admitted("NICU 4"), Source.ROSTER)
    assert history.record.whereabouts.text == "At St Anne's"
    history.add(4, Admitted("NICU 5"))
    history.transfer(5)
    assert history.record.whereabouts.text == "In hospital"


@pytest.mark.parametrize("arrival_source", [Source.FEED, Source.ROSTER])
@pytest.mark.parametrize("steps", list(permutations(["discharge", "transfer", "arrival"])), ids="-".join)
def test_the_receiving_units_cot_holds_in_whatever_order_a_transfer_is_reported(history, steps, arrival_source):
    history.add(0, Admitted("North 3"), Source.FEED)
    for on, step in enumerate(steps, 1):
        if step == "discharge":
            history.add(on, Discharged(), Source.FEED)
        elif step == "arrival":
            history.add(on, Admitted("South 1"), arrival_source, row="S")
        else:
            history.transfer(on)
    history.add(5, Admitted("North 4"), Source.FEED)
    assert (history.record.whereabouts.text, history.record.to_arrange) == ("South 1", None)


def test_the_sending_unit_can_still_say_that_the_infant_has_left(history):
    history.transfer(1)
    history.add(2, Discharged(), Source.FEED)
    history.add(3, Admitted("North 4"), Source.FEED)
    assert history.record.to_arrange is Arrangement.NO_APPOINTMENT


def test_each_of_the_guardians_details_comes_from_the_most_trusted_source(history):
    history.add(1, GuardianGiven(Guardian(phone="555 0100")))
    history.add(2, GuardianGiven(Guardian("Maya Rao", "555 0101", "hi")), Source.FEED)
    history.add(3, GuardianGiven(Guardian("M Rao", "555 0102", "en")), Source.ROSTER)
    assert history.record.guardian == Guardian("Maya Rao", "555 0100", "hi")


MOTHER = Guardian("Maya Rao", "555 0100")
FOSTER_CARER = Guardian("Ann Lee")
HOME_NUMBER = Guardian(phone=MOTHER.phone)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([(Source.PERSON, MOTHER), (Source.PERSON, FOSTER_CARER)], FOSTER_CARER),
        ([(Source.FEED, MOTHER), (Source.FEED, FOSTER_CARER)], FOSTER_CARER),
        ([(Source.ROSTER, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.FEED, MOTHER)], FOSTER_CARER),
        (
            [(Source.FEED, MOTHER), (Source.PERSON, Guardian(phone="555 0101")), (Source.FEED, FOSTER_CARER)],
            FOSTER_CARER,
        ),
        (
            [(Source.PERSON, Guardian(phone="555 0101")), (Source.FEED, MOTHER), (Source.FEED, FOSTER_CARER)],
            FOSTER_CARER,
        ),
        ([(Source.FEED, MOTHER), (Source.PERSON, Guardian("RAO, MAYA"))], Guardian("RAO, MAYA", "555 0100")),
        ([(Source.FEED, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.PERSON, Guardian("Maya Rao"))], MOTHER),
        (
            [(Source.FEED, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.PERSON, Guardian(phone="555 0102"))],
            Guardian("Ann Lee", "555 0102"),
        ),
        ([(Source.FEED, MOTHER), (Source.FEED, Guardian(phone=""))], Guardian("Maya Rao")),
        # A message without NK1 gives the home's number, and no name.
        ([(Source.FEED, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.FEED, HOME_NUMBER)], FOSTER_CARER),
        (
            [(Source.FEED, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.FEED, Guardian(phone="555 0103"))],
            FOSTER_CARER,
        ),
        ([(Source.FEED, MOTHER), (Source.FEED, FOSTER_CARER), (Source.FEED, HOME_NUMBER)], FOSTER_CARER),
        ([(Source.PERSON, Guardian("Maya Rao")), (Source.FEED, HOME_NUMBER), (Source.FEED, HOME_NUMBER)], MOTHER),
        (
            [(Source.FEED, MOTHER), (Source.PERSON, FOSTER_CARER), (Source.PERSON, HOME_NUMBER)],
            Guardian("Ann Lee", "555 0100"),
        ),
    ],
)
def test_a_phone_number_stays_with_the_guardian_that_it_was_given_for(history, entries, expected):
    for source, guardian in entries:
        history.add(1, GuardianGiven(guardian), source)
    assert history.record.guardian == expected


ARRANGING = st.one_of(
    st.builds(Booked, st.integers(0, 30).map(day)),
    st.sampled_from([BookingCancelled(), VisitMissed(), Contacted(was_reached=True), HOME, Admitted("NICU")]),
)
SEEN = st.builds(
    ExaminedAtBedside,
    st.sampled_from(Decision).map(plan_of),
)


@given(st.lists(st.one_of(ARRANGING, SEEN), max_size=10))
def test_arranging_moves_no_duty_and_leaves_no_infant_at_home_unlisted(events):
    history = History()
    for on, event in enumerate(events):
        history.add(on, event)
    record = history.record
    clinical = [fact for fact in history.facts[3:] if isinstance(fact.event, ExaminedAtBedside)]
    assert record.duties == derive("A", [*history.facts[:3], *clinical]).duties
    if record.duties and record.whereabouts.has_left:
        assert record.appointment or record.to_arrange
