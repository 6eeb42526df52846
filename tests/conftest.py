import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.data import data_path
from tests.support.orthanc import Orthanc

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def usual_umask():
    """A command that runs in this process tightens it, and a later test's server could then not read its files."""
    os.umask(0o022)


@pytest.fixture(scope="session")
def data_dir():
    return data_path()


@pytest.fixture
def orthanc(tmp_path_factory):
    """An empty, running Orthanc."""
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        yield server


def _fail_if_skipped_in_ci(report):
    """CI has every tool and all the data, so a skip there is a test that has silently stopped running."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))
