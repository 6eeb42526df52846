import json
import shutil

import numpy as np
from PIL import Image
from pypdf import PdfReader

from harness.service import rop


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
    assert "not graded" in " ".join(page.extract_text() for page in PdfReader(result["report"]).pages)


def test_a_path_that_cannot_be_looked_at_gets_a_message_and_no_traceback(tmp_path):
    done = rop("grade", tmp_path / ("too-long" * 40))

    assert done.returncode == 1
    assert "does not exist" in done.stderr
    assert "Traceback" not in done.stderr
