import pytest

from rop_worker.errors import UserError
from rop_worker.training.manifest import read_manifest

CLEAN = "image,fold,rop,group\na.jpg,0,yes,1\nb.jpg,1,no,2\nc.jpg,2,,3\n"


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()

    def read(text):
        (tmp_path / "manifest.csv").write_bytes(text.encode())
        return [(row.image.name, row.fold, row.rop) for row in read_manifest(tmp_path)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "\ufeffOur photographs\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("image,fold,rop", "Image, Fold, ROP").replace("yes", " YES "),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [("a.jpg", 0, True), ("b.jpg", 1, False), ("c.jpg", 2, None)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("yes", "maybe", "line 2, column rop"),
        ("b.jpg", "z.jpg", "line 3, column image"),
        ("2,,3", "x,,3", "line 4, column fold"),
        ("no,2", "no,1", "group 1 is in two folds"),
        ("fold", "part", "no header row"),
    ],
)
def test_a_bad_manifest_names_its_fault(read, old, new, cause):
    with pytest.raises(UserError, match=cause):
        read(CLEAN.replace(old, new))
