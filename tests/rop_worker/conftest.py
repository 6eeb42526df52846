from datetime import date

import pytest

from rop_worker.records.exams import grouping
from tests.support.notifier import mail, notifier  # noqa: F401
from tests.support.pipeline_fixtures import pipeline, rop, settings  # noqa: F401


@pytest.fixture
def born_in_2026_is_an_infant(monkeypatch):
    """Fixed birth dates would otherwise make their exams historical as the calendar moves on."""
    monkeypatch.setattr(grouping, "_YEAR", date.today() - date(2025, 12, 1))
