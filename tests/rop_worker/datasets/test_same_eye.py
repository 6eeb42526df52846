from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from harness.data import data_path
from rop_clinical import Laterality
from rop_worker.datasets.manifest import read_manifest, write_manifest
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity import same_eye, vessel_index
from rop_worker.datasets.similarity.same_eye import find_same_eye, join_same_eye
from rop_worker.datasets.splits import mend_split
from rop_worker.demo.phantom import Aim, Eye, photograph


@pytest.fixture(scope="module")
def rows():
    """The first two show one eye under two groups, and so do the last two."""
    by_name = {row.image.stem: row for row in read_manifest(data_path("hvdropdb"))}
    names = ["retcam_035", "retcam_036", "retcam_021", "retcam_050", "neo_002", "neo_070", "neo_099"]
    return [by_name[name] for name in names]


def test_one_eye_is_found_under_two_patients_and_not_under_one(rows, tmp_path):
    Image.new("RGB", (160, 120)).save(tmp_path / "black.png")
    blank = ManifestRow(tmp_path / "black.png", "blank")
    steps = []
    assert find_same_eye([blank, *rows], steps.append) == [(1, 2), (6, 7)]
    assert sum(steps) == 8 * same_eye.STEPS_PER_ROW
    assert find_same_eye([rows[0], replace(rows[1], patient=rows[0].patient)]) == []
    assert find_same_eye([blank]) == []


def test_only_a_shortlist_is_registered_and_it_holds_a_turned_view_of_the_same_eye(tmp_path, monkeypatch):
    views = [photograph(Eye(Laterality.RIGHT, seed=seed)).rgb for seed in range(5)]
    views.append(photograph(Eye(Laterality.RIGHT, seed=3), Aim.DISC, take=1).rgb[::-1, ::-1])
    drawn = [ManifestRow(tmp_path / f"{at}.jpg", str(at)) for at in range(len(views))]
    for row, rgb in zip(drawn, views, strict=True):
        Image.fromarray(rgb).save(row.image)
    compared = []
    register = same_eye.register
    monkeypatch.setattr(same_eye, "register", lambda *pair: compared.append(pair) or register(*pair))
    monkeypatch.setattr(vessel_index, "SHORTLIST", 1)
    assert find_same_eye(drawn) == [(3, 5)]
    assert len(compared) == len(drawn)


def test_a_split_keeps_one_eye_in_one_fold_and_lists_the_pairs(rows, data, tmp_path):
    write_manifest(tmp_path / "manifest.csv", [replace(row, masks={}, fold=None) for row in rows])
    said = data("split", tmp_path, "--folds", 7, "--out", tmp_path / "dealt.csv")
    assert "one eye under two patients, who were kept together: 2" in said
    assert "retcam_036.jpg" in (tmp_path / "dealt.notes.txt").read_text()
    dealt = {row.image.stem: row for row in read_manifest(tmp_path / "dealt.csv")}
    assert dealt["retcam_035"].fold == dealt["retcam_036"].fold
    assert dealt["neo_070"].joined == dealt["neo_099"].joined != ""


def test_a_mended_split_moves_whole_patients_and_never_one_who_is_held_out():
    patients = [("a", 0), ("a", 0), ("b", 1), ("b", 1), ("b", 1), ("c", 2), ("c", 2), ("held", None), ("d", 2)]
    rows = [
        ManifestRow(Path(str(at)), name, fold=fold, held_out=fold is None) for at, (name, fold) in enumerate(patients)
    ]
    mended = mend_split(join_same_eye(rows, [(0, 2), (5, 7)]))
    assert [row.fold for row in mended[:5]] == [1] * 5
    assert mended[5:7] == [None, None]
    assert mended[7].held_out
    assert mended[8] == rows[8]
