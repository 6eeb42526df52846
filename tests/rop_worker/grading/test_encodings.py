"""One photograph, transcoded by DCMTK and GDCM, through the shipped model."""

import pytest

from dicom_node import ophthalmic_photograph, read_frames
from harness.tools import run

NORMAL, RIDGE = "retcam_003", "retcam_021"


@pytest.fixture(scope="module")
def grade(grader, infant, tmp_path_factory):
    def grade(name, command):
        folder = tmp_path_factory.mktemp("encoding")
        ophthalmic_photograph(infant(name), laterality="L").save_as(folder / "original.dcm")
        run(*command.split(), folder / "original.dcm", folder / "copy.dcm")
        (rgb,) = read_frames(folder / "copy.dcm")
        return grader.grade(rgb, "image", None).findings

    return grade


@pytest.mark.parametrize("command", ["dcmcjpeg +e1", "gdcmconv --j2k"])
def test_a_lossless_copy_has_the_same_findings(grade, graded, command):
    """The other lossless syntaxes are held to the same pixels where the decoders are tested."""
    assert graded(RIDGE).shows_rop
    assert grade(RIDGE, command) == graded(RIDGE)


@pytest.mark.parametrize("name", [NORMAL, RIDGE])
def test_a_high_quality_lossy_copy_is_within_five_points(grade, graded, name):
    original, copy = graded(name), grade(name, "dcmcjpeg +eb +q 95")
    assert copy.rop_probability == pytest.approx(original.rop_probability, abs=0.05)
    assert (copy.shows_rop, copy.looks_normal) == (original.shows_rop, original.looks_normal)
