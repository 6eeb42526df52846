from pathlib import Path

import pytest

from rop_worker.errors import UserError
from rop_worker.photographs import find_files, side_from_name


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("OD_1.jpg", "R"),
        ("os3.PNG", "L"),
        ("17_2024-01-02_L_3.jpg", "L"),
        ("Right eye/1.jpg", "R"),
        ("RightEye_1.jpg", "R"),
        ("baby_OD1.jpg", "R"),
        ("Baby L Smith 1.jpg", None),
        ("Le_Minh_1.jpg", None),
        ("re-take 1.jpg", None),
        ("wright.jpg", None),
        ("left-overs/1.jpg", None),
        ("left/OD_1.jpg", None),
        ("retcam_001.jpg", None),
    ],
)
def test_side_comes_from_whole_words_that_agree(name, side):
    assert side_from_name(Path(name)) == side


def test_folders_give_their_images_once(tmp_path):
    for name in ("a.JPG", "b.tif", "notes.txt", "._a.JPG"):
        (tmp_path / name).write_bytes(b"x")
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    assert {path.name for path in find_files([tmp_path])} == {"a.JPG", "b.tif", "IM0001"}
    assert len(find_files([tmp_path, tmp_path / "a.JPG"])) == 3


def test_nothing_to_grade_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no"):
        find_files([tmp_path])
    with pytest.raises(UserError, match="does not exist"):
        find_files([tmp_path / "missing"])
