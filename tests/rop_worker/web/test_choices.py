"""What the reading form offers is what the server reads back, and covers the clinical types."""

from dataclasses import fields

import pytest

from rop_clinical import EyeReading, Laterality, Plus, Stage, Substage, Zone
from rop_worker.web import choices
from rop_worker.web.access import Typed
from rop_worker.web.reading.reading_form import _eye_fields, _read_eye


def read_back(row, value):
    """Return the eye that has this choice in an otherwise whole form, and check that it fills the form in again."""
    form = {"R.stage": "2", "R.zone": "II", "R.plus": "normal", f"R.{row}": value}
    eye = _read_eye(Typed(form), Laterality.RIGHT)
    assert dict(_eye_fields({Laterality.RIGHT: eye})) == form
    return eye


def test_the_form_offers_every_stage_zone_and_plus():
    eyes = [read_back("stage", value) for value in choices.STAGES]
    assert {eye.stage for eye in eyes} == {*Stage, None}
    assert {eye.substage for eye in eyes} == {*Substage, None}
    assert {read_back("zone", value).zone for value in choices.ZONES if value != choices.NO_ZONE} == set(Zone)
    assert {read_back("plus", value).plus for value in choices.PLUS} == set(Plus)


def test_the_form_offers_every_sign_and_clock_hour_of_a_reading():
    flags = {field.name for field in fields(EyeReading) if isinstance(field.default, bool)}
    assert set(choices.SIGNS) == flags - {"assessable", "incomplete_vascularisation"}  # These are among the stages.
    assert all(getattr(read_back("signs", sign), sign) for sign in choices.SIGNS)
    assert [read_back("hours", hour).clock_hours for hour in choices.CLOCK_HOURS] == [{n} for n in range(1, 13)]
    with pytest.raises(ValueError, match="1 to 12"):
        read_back("hours", "13")
