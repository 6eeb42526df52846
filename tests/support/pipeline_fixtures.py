"""Fixtures for the tests that drive the pipeline in their own process."""

import json
import shutil
from contextlib import ExitStack
from functools import cache
from tempfile import TemporaryDirectory

import pytest
from typer.testing import CliRunner

from harness.fake_grader import FakeModel
from harness.servers.postgres import Postgres
from rop_worker.cli import app
from rop_worker.config.settings import Settings
from rop_worker.ledger import open_ledger
from rop_worker.pipeline.grade.pool import GradingPool
from tests.support.pipeline import open_pipeline


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pool():
    with GradingPool(FakeModel(), 3) as running:
        yield running


@cache
def _empty_ledger_in(server):
    """Copying it is far quicker than running every migration for each test."""
    url = server.create_database()
    with TemporaryDirectory() as folder, open_ledger(Settings(data_dir=folder, database_url=url), upgrade=True):
        return url


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    """With no ledger yet, unless the test has a `pipeline`."""
    with ExitStack() as stack:
        url = None
        if request.param == "postgresql":
            server = request.getfixturevalue("postgres")
            if "pipeline" in request.fixturenames:
                url = stack.enter_context(server.copy_of(_empty_ledger_in(server)))
            else:
                url = server.new_database()
        yield Settings(data_dir=tmp_path / "data", database_url=url, quiet_seconds=0, min_free_megabytes=1)


@pytest.fixture(scope="session")
def empty_sqlite_ledger(tmp_path_factory):
    """Copying it is far quicker than running every migration for each test."""
    folder = tmp_path_factory.mktemp("empty")
    with open_ledger(Settings(data_dir=folder), upgrade=True):
        pass
    return folder / "ledger.sqlite"


@pytest.fixture
def pipeline(settings, pool, empty_sqlite_ledger):
    if settings.database_url is None and not settings.data_dir.exists():
        settings.data_dir.mkdir(mode=0o700)
        shutil.copy(empty_sqlite_ledger, settings.data_dir)
    with open_pipeline(settings, pool) as opened:
        yield opened


def invoke(settings, *arguments, **variables):
    """Run a command on the ledger of these settings, in this process."""
    url = settings.database_url and settings.database_url.get_secret_value()
    env = {"ROP_DATA_DIR": str(settings.data_dir), "ROP_DATABASE_URL": url, "ROP_MIN_FREE_MEGABYTES": "1"}
    return CliRunner().invoke(app, [*map(str, arguments)], env=env | variables, catch_exceptions=False)


@pytest.fixture
def rop(settings):
    """Runs a command on the pipeline's ledger, and gives what it printed."""

    def run(*arguments, exit_code=0, **variables):
        result = invoke(settings, *arguments, **variables)
        assert result.exit_code == exit_code, result.output
        if "--json" not in arguments:
            return result.stdout
        return [*map(json.loads, result.stdout.splitlines())] if arguments[0] == "due" else json.loads(result.stdout)

    return run
