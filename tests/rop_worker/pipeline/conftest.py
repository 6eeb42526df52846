import pytest

from harness.servers.certificates import Authority
from harness.servers.ehr import serving_ehr


@pytest.fixture(scope="session")
def running_ehr(tmp_path_factory):
    with serving_ehr(Authority(tmp_path_factory.mktemp("ehr")).issue("ehr")) as ehr:
        yield ehr


@pytest.fixture
def ehr(running_ehr):
    running_ehr.post("reset")
    return running_ehr
