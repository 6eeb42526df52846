import random
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from harness.data import data_path
from rop_clinical import Stage
from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.datasets.manifest import read_manifest
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.duplicates import find_copies, fingerprint_rows, merge_copies
from rop_worker.datasets.similarity.identity import identify, match_fingerprints
from rop_worker.datasets.splits import check_split, split
from rop_worker.text.errors import UserError


def test_resized_and_squashed_copies_of_real_photographs_are_found_and_other_views_are_not(tmp_path):
    known = read_manifest(data_path("hvdropdb"))
    rows = [*known[1:3], *[row for row in known if row.patient == "187"][:2]]  # Overlapping views of two eyes.
    for n, size in ((0, (400, 400)), (2, (400, 300)), (3, (512, 512))):
        Image.open(rows[n].image).resize(size).save(tmp_path / f"{n}.jpg", quality=75)
        rows.append(ManifestRow(tmp_path / f"{n}.jpg", "copy"))
    groups = [[rows.index(copy.row) for copy in copies] for copies in find_copies(fingerprint_rows(rows))]
    assert groups == [[0, 4], [1], [2, 5], [3, 6]]


@pytest.mark.parametrize("colour", ["black", "red"])
def test_a_blank_picture_has_no_fingerprint(tmp_path, colour):
    Image.new("RGB", (160, 120), colour).save(tmp_path / "a.png")
    assert identify(ManifestRow(tmp_path / "a.png", ""))[1] is None


def test_fingerprints_match_up_to_the_limit_across_blocks():
    generator = random.Random(0)
    known = [None, *(generator.getrandbits(256) for _ in range(1100))]
    near, far = (known[1090] ^ (2**bits - 1) for bits in (SAME_VIEW_BITS, SAME_VIEW_BITS + 1))
    assert match_fingerprints([near, far, None, 0], known) == [[1090], [], [], []]
    assert match_fingerprints(known[1:], [near])[1089] == [0]


@pytest.mark.parametrize(
    ("second", "fault"),
    [
        (
            ManifestRow(Path("b"), "P", fold=1, line=3),
            "line 3, column fold: with line 2, the same patient is in two folds",
        ),
        (ManifestRow(Path("b"), "p", held_out=True), "same patient is both held out and not"),
        (ManifestRow(Path("x/../a"), "q", fold=1), "same file is in two folds"),
        (ManifestRow(Path("b"), "q", fold=1, joined="p"), "same patient is in two folds"),
    ],
)
def test_a_leak_is_refused(second, fault):
    with pytest.raises(UserError, match=fault):
        check_split([ManifestRow(Path("a"), "p", fold=0, line=2), second])


@pytest.mark.parametrize("seed", range(3))
def test_a_split_keeps_patients_whole_and_shares_out_rare_labels(seed):
    generator = random.Random(seed)
    stages = [Stage.FIVE] * 10 + [Stage.TWO] * 40 + [Stage.NONE] * 100
    rows = [
        ManifestRow(Path(f"{patient}-{n}"), str(patient), labels=Labels(stage=stage))
        for patient, stage in enumerate(stages)
        for n in range(generator.randint(2, 6))
    ]
    dealt = split(rows, folds=4, hold_out=0.2, seed=seed)
    check_split(dealt)
    for stage in set(stages):
        parts = Counter(row.fold for row in dealt if row.labels.stage is stage)
        assert len(parts) == 5 and all(0.1 < count / parts.total() < 0.3 for count in parts.values())
    assert sum(row.held_out for row in dealt) / len(rows) == pytest.approx(0.2, abs=0.02)
    again = split(dealt, seed=seed + 1)
    assert [row.held_out for row in again] == [row.held_out for row in dealt]
    assert split(dealt, seed=seed + 1) == again != split(dealt, seed=seed + 2)


def test_check_finds_what_split_mends(data, lay_out, tiny, tmp_path):
    images = {f"{n}.jpg": tiny(n) for n in range(6)}
    first = "image,patient,site,fold,stage\n0.jpg,a,X,0,0\n1.jpg,a,X,0,1\n2.jpg,b,X,1,1\n3.jpg,c,X,2,2\n"
    second = "image,patient,site,held_out,stage\n0.jpg,d,Y,,2\n4.jpg,d,Y,,3\n2.jpg,e,Y,yes,1\n5.jpg,c,Y,,2\n"
    one = lay_out(images | {"manifest.csv": first, "CREDIT.txt": "X\nLicence: CC0\n"}, "one")
    two = lay_out(images | {"manifest.csv": second}, "two")
    assert "Faults: 0" in data("check", one)
    output = data("check", one, two, status=1)
    assert f"Contradiction: {one}/manifest.csv line 2 and {two}/manifest.csv line 2" in output
    assert f"Leak: {one}/manifest.csv line 4 and {two}/manifest.csv line 4" in output

    out = tmp_path / "all" / "manifest.csv"
    assert "which were emptied: 1" in data("split", one, two, "--out", out)
    rows = {row.image.stem: row for row in read_manifest(out)}
    assert (len(rows), rows["0"].labels, rows["2"].held_out) == (6, Labels(), True)
    assert rows["3"].patient != rows["5"].patient and rows["3"].fold == rows["5"].fold
    assert "Faults: 0. Other duplicates: 0" in data("check", out)
    assert (out.parent / "CREDIT.txt").read_text() == "X\nLicence: CC0\n"
    assert len({row.fold for row in split(read_manifest(out), seed=1) if row.patient in ("a", "d")}) == 1
    with pytest.raises(UserError, match="must be a new file"):
        data("split", out, "--out", out)


def test_a_patient_leaks_across_manifests_whatever_a_spreadsheet_did_to_the_id(data, lay_out, tiny):
    files = {"a.csv": "image,MRN\n0.jpg,0042\n", "b.csv": "image,patient,held_out\n1.jpg,42,yes\n"}
    folder = lay_out(files | {"0.jpg": tiny(0), "1.jpg": tiny(1)})
    assert "of the same patient, who is both held out" in data("check", folder / "a.csv", folder / "b.csv", status=1)


def test_a_copy_never_takes_the_milder_exam(data, lay_out, tiny):
    manifest = "image,patient,exam_stage\n0.jpg,a,0\n1.jpg,b,3\n2.jpg,b,3\n"
    folder = lay_out({"0.jpg": tiny(0), "1.jpg": tiny(0), "2.jpg": tiny(2), "manifest.csv": manifest})
    assert "Photographs left out" in data("split", folder, "--out", folder / "new.csv")
    assert [row.image.name for row in read_manifest(folder / "new.csv")] == ["2.jpg"]


def test_check_names_what_training_would_trip_over(data, lay_out, tiny):
    manifest = "image,patient,fold,disc,box_disc\n0.jpg,a,0,m.png,0 0 99 9\n1.jpg,a,1,,\n"
    folder = lay_out({"0.jpg": tiny(0), "1.jpg": "text", "manifest.csv": manifest})
    Image.new("L", (3, 3)).save(folder / "m.png")
    output = data("check", folder, status=1)
    for fault in ("3, column fold", "3, column image", "2, column disc", "2, column box_disc"):
        assert f"line {fault}" in output


@pytest.mark.parametrize("turn", ["FLIP_LEFT_RIGHT", "FLIP_TOP_BOTTOM", "ROTATE_90"])
def test_a_mirrored_copy_is_a_leak_and_lends_no_mask(data, tmp_path, turn):
    photograph = Image.open(data_path("hvdropdb/images/retcam_025.jpg"))
    photograph.save(tmp_path / "0.png")
    photograph.transpose(Image.Transpose[turn]).save(tmp_path / "1.jpg")
    for name, size in {"a": photograph.size, "b": Image.open(tmp_path / "1.jpg").size}.items():
        Image.new("L", size).save(tmp_path / f"{name}.png")
    lines = "0.png,a,no,a.png,\n1.jpg,b,yes,,b.png\n"
    (tmp_path / "manifest.csv").write_text(f"image,patient,held_out,disc,ridge\n{lines}")
    assert "Leak:" in data("check", tmp_path, status=1)
    (row,) = merge_copies(find_copies(fingerprint_rows(read_manifest(tmp_path))), Notes())
    assert (row.held_out, list(row.masks)) == (True, ["disc"])


def test_a_file_servers_thumbnails_are_no_part_of_a_set(data, lay_out, tiny):
    folder = lay_out({"Normal/1.jpg": tiny(1), "ROP/2.jpg": tiny(2), "ROP/@eaDir/2.jpg/THUMB.jpg": tiny(3)})
    data("import", "folders", folder, "--out", folder / "manifest.csv")
    assert [row.image.name for row in read_manifest(folder)] == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize(
    ("other", "is_blind"),
    [({}, True), ({"labels": Labels(rop=True)}, None), ({"labels": Labels(rop=True), "blind": False}, False)],
)
def test_merged_copies_keep_the_infants_details_and_are_blind_only_if_all_their_labels_were(other, is_blind):
    image = read_manifest(data_path("hvdropdb"))[0].image
    details = {"reader_code": "r-1", "gestation_days": 192, "birth_weight_grams": 980, "postmenstrual_days": 240}
    rows = [ManifestRow(image, "a", **other), ManifestRow(image, "a", labels=Labels(rop=True), blind=True, **details)]
    (row,) = split(merge_copies(find_copies(fingerprint_rows(rows)), Notes()), folds=2, hold_out=0, seed=0)
    assert {name: getattr(row, name) for name in details} == details
    assert row.blind is is_blind
