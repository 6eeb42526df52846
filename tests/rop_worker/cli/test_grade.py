import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader

from reports import result_of
from rop_clinical import Sign
from rop_worker.cli.grade import describe
from tests.support.findings import L, R, exactly, healthy_eye, lasered, report_of, ridge
from tests.support.service import rop


def test_a_folder_is_graded_as_one_exam_whatever_else_is_in_it(tmp_path, data_dir):
    for side, name in (("OD", "neo_091"), ("OS", "retcam_003")):
        (tmp_path / "exam" / side).mkdir(parents=True)
        shutil.copy(data_dir / "hvdropdb" / "images" / f"{name}.jpg", tmp_path / "exam" / side / "1.jpg")
    (tmp_path / "exam" / "OS" / "broken.png").write_bytes(b"not a picture")

    done = rop("grade", tmp_path / "exam", "--json", "--masks", tmp_path / "masks", "--out", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    (result,) = map(json.loads, done.stdout.splitlines())
    right, left = result["eyes"]
    assert result["priority"] in ("review", "urgent")
    assert (right["laterality"], left["laterality"]) == ("R", "L")
    assert right["stage"]["estimate"] in (1, 2, 3)
    assert [(image["severity"]["estimate"], image["refusal"]) for image in left["images"]] == [
        ("normal", None),
        (None, "undecodable"),
    ]
    mask, no_ridge = (np.asarray(Image.open(tmp_path / "masks" / f"{stem}.ridge.png")) for stem in ("1", "1-2"))
    assert (mask.shape, mask.any(), no_ridge.shape, no_ridge.any()) == ((1020, 1020), True, (480, 640), False)
    assert "could not be decoded" in " ".join(page.extract_text() for page in PdfReader(result["report"]).pages)


def lines_for(images):
    report = report_of(images)
    return describe(report.exam, result_of(report)).splitlines()


def test_the_terminal_names_treatment_and_aggressive_rop_in_their_eyes():
    aggressive = ridge("c\x1b", L, aggressive=exactly(Sign.PRESENT), laser=exactly(Sign.ABSENT))
    assert lines_for([lasered("a", R), ridge("b", R), aggressive])[-6:] == [
        "Right eye: treated, so not staged, plus normal, laser scars present",
        "  b: treated eye, signs of ROP seen: active ROP not excluded",
        "  a: treated eye, laser scars",
        "Left eye: severity urgent, stage 2, plus normal, zone II, aggressive ROP present, "
        "laser scars not seen (not excluded)",
        "  c?: urgent, aggressive ROP, ROP probability 0.97",
        "The extent of vascularisation was not assessed.",
    ]
    assert lines_for(healthy_eye(R))[-1].endswith("There was no check for aggressive ROP or laser scars.")


@pytest.mark.parametrize(("option", "cause"), [("missing.jpg", "does not exist"), ("--model=/", "model bundle")])
def test_a_mistake_is_one_line(tmp_path, option, cause):
    (tmp_path / "a.jpg").touch()
    done = rop("grade", tmp_path, option)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr
