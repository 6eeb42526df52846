from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_clinical import Age, postmenstrual_age


@pytest.mark.parametrize(
    ("born", "on", "expected"),
    [
        (date(2026, 1, 5), date(2026, 1, 5), "26+3"),
        (date(2026, 1, 5), date(2026, 2, 19), "32+6"),
        (date(2026, 1, 5), date(2026, 2, 20), "33+0"),
        (date(2024, 2, 28), date(2024, 3, 1), "26+5"),
    ],
)
def test_postmenstrual_age(born, on, expected):
    assert str(postmenstrual_age(Age.of(26, 3), born, on)) == expected


@given(st.integers(22, 42), st.integers(0, 6), st.dates(date(2000, 1, 1), date(2100, 1, 1)), st.integers(0, 60))
def test_whole_weeks_leave_the_days_alone(weeks, days, born, later):
    assert postmenstrual_age(Age.of(weeks, days), born, born + timedelta(weeks=later)) == Age.of(weeks + later, days)


@pytest.mark.parametrize(("weeks", "days"), [(26, 7), (26, -1), (-1, 0)])
def test_an_impossible_age_is_refused(weeks, days):
    with pytest.raises(ValueError, match="not an age"):
        Age.of(weeks, days)


def test_an_examination_before_birth_is_refused():
    with pytest.raises(ValueError, match="before the birth"):
        postmenstrual_age(Age.of(26), date(2026, 1, 5), date(2026, 1, 4))
