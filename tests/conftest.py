import gc
import os
import threading
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from harness.data import data_path
from harness.servers.orthanc import Orthanc
from tests.support.drawing import render_placeholders

# Imported once, here, because each conftest.py that imported these would start a pool and a server of its own.
from tests.support.pipeline_fixtures import empty_sqlite_ledger, pool, postgres  # noqa: F401
from tests.support.statement_cache import share_compiled_statements

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
share_compiled_statements()

# These take long for their few tests. Started last, one would keep a core busy while the other stood idle.
SLOW_FILES = (
    "tests/rop_worker/records/test_state_machine.py",
    "tests/rop_worker/training/test_whole_path.py",
    "tests/rop_worker/training/test_screen.py",
    "tests/rop_worker/web/test_learning.py",
    "tests/rop_worker/web/test_cot_side.py",
    "tests/rop_worker/web/test_shared_computer.py",
    "tests/rop_worker/cli/test_many_cores.py",
    "tests/rop_worker/cli/test_scale_out.py",
    "tests/rop_worker/demo/test_nursery.py",
    "tests/rop_worker/test_camera_to_pacs.py",
    "tests/deploy/test_pods.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Under `make test`, start the slow files first, and then the others by their number of tests, as xdist would."""
    if not hasattr(config, "workerinput"):  # Only xdist's workers have it.
        return
    counts = Counter(item.path for item in items)
    slow_paths = [config.rootpath / name for name in SLOW_FILES]
    for path in slow_paths:
        assert path.exists(), f"{path} has gone, so correct SLOW_FILES"

    def place(item):
        if item.path in slow_paths:
            return 0, slow_paths.index(item.path)
        return 1, -counts[item.path]

    items.sort(key=place)


def pytest_collection_finish():
    """All that is loaded by now lasts to the end, so the garbage collector need not look through it again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def usual_umask():
    """A command that runs in this process tightens it, and a later test's server could then not read its files."""
    os.umask(0o022)


@pytest.fixture(autouse=True, scope="module")
def no_server_is_left_running():
    """One closed without `shutdown` polls its dead socket flat out, which slows every later test severalfold."""
    earlier = threading.enumerate()
    yield
    for thread in threading.enumerate():
        if "serve_forever" in thread.name and thread not in earlier:
            thread.join(5)
            assert not thread.is_alive(), "a test of this file has not shut its server down"


@pytest.fixture(autouse=True)
def placeholders_if_not_drawn(request, monkeypatch):
    if request.node.get_closest_marker("not_drawn") and not request.node.get_closest_marker("drawn"):
        monkeypatch.setattr("rop_worker.pipeline.issue.task.render", render_placeholders)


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
