from itertools import product

import pytest

from harness.findings import exactly, one_of
from rop_clinical import Basis, Etrop, Plus, Severity, Stage, Zone, etrop_grade, etrop_type, not_assessed, severity_of

# For stages 0 to 5: without plus, then with plus.
TABLE = {
    Zone.ONE: ("neither type-2 type-2 type-1 refer refer", "refer type-1 type-1 type-1 refer refer"),
    Zone.POSTERIOR_TWO: ("neither neither neither type-2 refer refer", "refer refer type-1 type-1 refer refer"),
    Zone.TWO: ("neither neither neither type-2 refer refer", "refer refer type-1 type-1 refer refer"),
    Zone.THREE: ("neither neither neither refer refer refer", "refer refer refer refer refer refer"),
}


@pytest.mark.parametrize(("zone", "plus"), list(product(Zone, Plus)))
def test_the_whole_table(zone, plus):
    assert [etrop_type(zone, stage, plus) for stage in Stage] == TABLE[zone][plus is Plus.PLUS].split()


@pytest.mark.parametrize("plus", Plus)
def test_the_whole_severity_scale(plus):
    low = ["semi-urgent"] * 3 if plus is Plus.PLUS else ["normal", "mild", "mild"]
    assert [severity_of(stage, plus) for stage in Stage] == [*low, *[Severity.URGENT] * 3]


def test_an_unknown_zone_gives_the_range_and_no_estimate():
    grade = etrop_grade(not_assessed(Zone), exactly(Stage.THREE), exactly(Plus.NORMAL))
    assert (grade.estimate, grade.possible) == (None, {Etrop.TYPE_1, Etrop.TYPE_2, Etrop.REFER})


def test_an_open_question_that_cannot_change_the_type_leaves_an_estimate():
    grade = etrop_grade(one_of(Zone.ONE, Zone.TWO), one_of(Stage.TWO, Stage.THREE), exactly(Plus.PLUS))
    assert (grade.estimate, grade.basis) == (Etrop.TYPE_1, Basis.MODEL_LABELLED)


def test_nothing_assessed_gives_no_type():
    assert etrop_grade(not_assessed(Zone), not_assessed(Stage), not_assessed(Plus)) == not_assessed(Etrop)
