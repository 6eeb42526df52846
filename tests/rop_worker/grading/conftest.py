from functools import cache

import pytest

from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader


@pytest.fixture(scope="session")
def grader():
    return Grader.load(device="cpu")


@pytest.fixture(scope="session")
def infant(data_dir):
    return lambda name: read_photograph(data_dir / "hvdropdb" / "images" / f"{name}.jpg")


@pytest.fixture(scope="session")
def graded(grader, infant):
    return cache(lambda name: grader.grade(infant(name), "image", None).findings)
