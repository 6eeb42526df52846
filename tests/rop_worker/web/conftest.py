import pytest

from tests.support.chromium import browser  # noqa: F401
from tests.support.pipeline_fixtures import pipeline, rop, settings  # noqa: F401
from tests.support.reading_room import open_room


@pytest.fixture
def room(pipeline):  # noqa: F811
    with open_room(pipeline) as opened:
        yield opened
