"""Real photographs and other people's DICOM files, which are not part of the repository."""

import os
from pathlib import Path
from unittest import SkipTest

from harness.tools import skip_if_quick

REPOSITORY = Path(__file__).resolve().parents[1]


def data_path(*parts):
    """A file or folder under ROP_TEST_DATA. Skips the test if it is absent."""
    skip_if_quick("test data")
    path = Path(os.environ.get("ROP_TEST_DATA") or REPOSITORY.parent / "shared" / "data", *parts).resolve()
    if not path.exists():
        raise SkipTest(f"{path} is missing: set ROP_TEST_DATA to the folder of test data")
    return path
