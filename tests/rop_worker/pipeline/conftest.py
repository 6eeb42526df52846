import pytest

from rop_worker.config.settings import Settings
from rop_worker.pipeline.grade.supervisor import Supervisor
from tests.support.fake_grader import FakeGrader
from tests.support.pipeline import open_pipeline
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def supervisor():
    with Supervisor(FakeGrader) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    return Settings(data_dir=tmp_path / "data", database_url=url, quiet_seconds=0, min_free_megabytes=1)


@pytest.fixture
def pipeline(settings, supervisor):
    with open_pipeline(settings, supervisor) as opened:
        yield opened
