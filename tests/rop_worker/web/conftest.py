import pytest
from argon2 import PasswordHasher

from harness.reading_room import open_room
from tests.support.chromium import browser  # noqa: F401


@pytest.fixture
def room(pipeline, monkeypatch):
    """Its passwords are hashed at the least cost that Argon2 allows."""
    monkeypatch.setattr("rop_worker.web.accounts._HASHER", PasswordHasher(time_cost=1, memory_cost=8, parallelism=1))
    with open_room(pipeline) as opened:
        yield opened
