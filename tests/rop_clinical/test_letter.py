"""What a letter may say, as a function of the record."""

from dataclasses import replace

import pytest

from rop_clinical import Decision, EyeReading, Laterality, Plus, Stage, TreatmentKind, Zone, plan_without_grades
from rop_clinical.letter import Finding, Form, Letter, NoLetter, finding_of
from rop_clinical.record import (
    Booked,
    Closed,
    Closure,
    Deferred,
    Details,
    Discharged,
    ExaminedAtBedside,
    ExamRemoved,
    Removal,
    Treated,
    VisitMissed,
    as_deferred,
    derive,
)
from tests.support.infants import CLEAR, TYPE_1
from tests.support.letters import Story, day

RIGHT, LEFT = Laterality
STAGE_2 = EyeReading(stage=Stage.TWO, zone=Zone.TWO, plus=Plus.NORMAL)
UNSEEN = EyeReading(assessable=False)


def clear(on=-1):
    return Story().exam(on).sign()


def outcome(decision, next_exam=None):
    return ExaminedAtBedside(plan_without_grades(decision, next_exam, Laterality, aggressive=False, gives_reason=False))


def with_late_image(story):
    return story.add(replace(story.last, photographs=story.last.photographs | {"3:R"}))


@pytest.mark.parametrize(
    ("story", "cause"),
    [
        (Story().exam(-1), "is not signed"),
        (clear(-8).exam(-1), f"exam of {day(-1)} is not signed"),
        (Story().exam(-1).exam(-1).sign(), "is not signed"),  # The first of that day still sets a date.
        (Story().add(outcome(Decision.RE_IMAGE), -2).exam(-1), "is not signed"),
        (Story().exam(-1).sign(signed_for="another infant"), "is not signed"),
        (Story().exam(-8, details=Details("Other^Twin")).sign().exam(-1).sign(), "may be another infant's"),
        (clear().sign(TYPE_1, CLEAR, Decision.TREAT, reader="second", is_opinion=True), "disagree"),
        (with_late_image(clear()), "images came after"),
        (Story().exam(-1, is_urgent=True).sign(saw_model=False), "second look"),
        (clear().add(Closed(Closure.DIED)), "has died"),
        (clear().add(Closed(Closure.COMPLETE)), "no ophthalmologist's decision to stop"),
        (Story().add(Closed(Closure.NOT_FOLLOWED)), "not followed"),
    ],
)
def test_no_form_of_letter_is_made_where_it_could_be_false(story, cause):
    for form in (None, *Form):
        with pytest.raises(NoLetter, match=cause):
            story.letter(form)


def test_the_reader_outranks_the_model_and_sets_the_date():
    letter = Story().exam(-9).exam(-1, is_urgent=True).sign(STAGE_2, UNSEEN, next_exam=day(4)).letter()
    assert letter.findings == {RIGHT: Finding.ROP, LEFT: Finding.NOT_SEEN}
    assert (letter.form, letter.examined_on, letter.last_safe_day) == (Form.DISCHARGE, day(-1), day(4))


@pytest.mark.parametrize(
    ("eye", "finding"),
    [
        (CLEAR, Finding.NO_ROP),
        (replace(CLEAR, incomplete_vascularisation=True, zone=Zone.TWO), Finding.STILL_GROWING),
        (replace(CLEAR, plus=Plus.PRE_PLUS), Finding.VESSEL_CHANGES),
        (replace(CLEAR, persistent_avascular_retina=True), Finding.VESSEL_CHANGES),
        (replace(CLEAR, reactivation=True), Finding.ROP_AGAIN),
        (replace(CLEAR, plus=Plus.PLUS), Finding.SEVERE),
        (replace(STAGE_2, regression=True), Finding.ROP),
        (replace(TYPE_1, plus=Plus.NORMAL), Finding.SEVERE),
        (replace(UNSEEN, aggressive=True), Finding.SEVERE),
        (EyeReading(stage=Stage.FOUR), Finding.DETACHED),
    ],
)
def test_only_a_clear_eye_is_called_clear(eye, finding):
    assert finding_of(eye) is finding


def test_a_withdrawn_exam_says_nothing():
    story = Story().exam(-10).sign(STAGE_2).exam(-1).sign()
    assert story.letter().findings[RIGHT] is Finding.NO_ROP
    letter = story.add(ExamRemoved(story.last.exam_id, Removal.WITHDRAWN)).letter()
    assert (letter.findings[RIGHT], letter.examined_on, letter.examine_by) == (Finding.ROP, day(-10), day(-3))


def test_two_exams_of_a_day_give_each_eye_as_it_was_seen_at_its_worst():
    letter = Story().exam(-1).sign(STAGE_2, UNSEEN).exam(-1).sign(CLEAR, CLEAR).letter()
    assert letter.findings == {RIGHT: Finding.ROP, LEFT: Finding.NO_ROP}


def test_no_finding_is_claimed_without_grades():
    before = Story().add(Discharged()).letter()
    assert (before.is_before_first_exam, before.findings, before.examine_by) == (True, {}, day(-29))
    for story in (Story().exam(-1, is_urgent=True), clear(-8)):
        letter = story.add(outcome(Decision.RE_IMAGE, day(5)), -1).letter()
        assert (letter.is_before_first_exam, letter.findings, letter.examine_by) == (False, {}, day(5))


def test_later_clear_photographs_do_not_soften_an_order_to_treat():
    letter = Story().exam(-2).sign(TYPE_1, CLEAR, Decision.TREAT).exam(-1).sign().letter()
    assert (letter.form, letter.to_treat, letter.treat_by, letter.findings) == (Form.TREATMENT, {RIGHT}, day(1), {})


def test_one_eye_is_injected_and_the_other_is_owed():
    story = Story().exam(-1).sign(TYPE_1, TYPE_1, Decision.TREAT).add(Treated(TreatmentKind.INJECTION, RIGHT))
    for form in (Form.TREATMENT, Form.DISCHARGE):
        letter = story.letter(form)
        assert (letter.to_treat, letter.treat_by, letter.examine_by) == ({LEFT}, day(2), day(3))
        assert (letter.is_just_treated, letter.follow_up_until) == (True, day(-50 + 7 * (65 - 27)))


def test_screening_ends_only_by_a_stop_that_holds():
    assert Story().exam(-1).sign(decision=Decision.STOP).letter().last_safe_day is None
    injected = Story().add(Treated(TreatmentKind.INJECTION, RIGHT), -9).exam(-1).sign(decision=Decision.STOP)
    assert injected.letter().last_safe_day == day(6)


@pytest.mark.parametrize(
    ("examined", "booked", "is_shown", "is_late"),
    [(-1, 6, True, False), (-1, 7, True, True), (-9, -1, False, False), (-9, 0, True, False), (-9, 1, True, True)],
)
def test_an_appointment_that_is_past_or_late(examined, booked, is_shown, is_late):
    letter = clear(examined).add(Booked(day(booked)), examined).letter()
    assert (letter.appointment is not None, letter.is_booked_too_late) == (is_shown, is_late)


def test_a_deferral_moves_the_last_safe_day():
    story = clear()
    (duty,) = derive("A", story.facts).duties
    assert story.add(Deferred(day(9), (as_deferred(duty),))).letter().examine_by == day(9)


def test_a_hand_over_keeps_the_date():
    letter = clear().add(Closed(Closure.HANDED_OVER, "Other Hospital")).letter()
    assert (letter.handed_over_to, letter.examine_by) == ("Other Hospital", day(6))


def test_after_a_hand_over_only_an_appointment_that_names_its_place_is_told():
    for place, is_told in (("", False), ("Their clinic", True)):
        story = clear().add(Booked(day(3), None, place)).add(Closed(Closure.HANDED_OVER, "Other Hospital"))
        assert (story.letter().appointment is not None) == is_told


def test_clear_photographs_do_not_hide_what_the_bedside_found_that_day():
    story = Story().add(replace(outcome(Decision.RE_IMAGE), exam_id="bedside"), -1)
    before_the_photographs = story.facts[-1].at.replace(hour=8)
    story.facts[-1] = replace(story.facts[-1], at=before_the_photographs, entered_at=before_the_photographs)
    story.exam(-1).sign()
    (of_photographs,) = story.readings[story.last.exam_id]
    story.readings["bedside"] = [replace(of_photographs, eyes={RIGHT: CLEAR, LEFT: STAGE_2})]
    assert story.letter().findings == {RIGHT: Finding.NO_ROP, LEFT: Finding.ROP}


@pytest.mark.parametrize(
    "story",
    [
        Story().exam(-9),
        clear(-20).exam(-9, is_urgent=True),
        with_late_image(clear(-9)),
        clear(-9).sign(TYPE_1, CLEAR, Decision.TREAT, reader="second", is_opinion=True),
        clear(-9).exam(-1, details=Details("Other^Twin")).sign(TYPE_1, TYPE_1, Decision.TREAT),
    ],
)
def test_a_missed_visit_is_called_back_with_nothing_from_an_unsettled_exam(story):
    story.add(VisitMissed(), -2)
    assert story.letter() == Letter(form=Form.MISSED_VISIT, written_on=day(0), missed_on=day(-2), is_call_back=True)
    with pytest.raises(NoLetter, match="a missed-visit letter can be made meanwhile"):
        story.letter(Form.DISCHARGE)


def test_a_call_back_keeps_a_settled_order_to_treat():
    letter = Story().exam(-4).sign(CLEAR, TYPE_1, Decision.TREAT).exam(-3).add(VisitMissed(), -1).letter()
    assert (letter.is_call_back, letter.to_treat, letter.treat_by) == (True, {LEFT}, day(-1))


def test_a_form_needs_its_occasion():
    story = clear(-9)
    for form in (Form.MISSED_VISIT, Form.TREATMENT):
        with pytest.raises(NoLetter, match=r"^no "):
            story.letter(form)
    assert story.add(VisitMissed(), -2).letter().missed_on == day(-2)
    assert story.add(Booked(day(1))).letter().form is Form.DISCHARGE
    assert story.letter(Form.MISSED_VISIT).missed_on == day(-2)
    with pytest.raises(NoLetter, match="since the infant was last seen"):
        story.exam(0).sign().letter(Form.MISSED_VISIT)
