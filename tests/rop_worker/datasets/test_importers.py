import csv
import json
from collections import Counter
from pathlib import Path, PurePosixPath

import pytest

from harness.data import data_path
from rop_clinical import Laterality, Plus, Severity, Stage
from rop_worker.datasets.importers.hvdropdb import read_hvdropdb
from rop_worker.datasets.importers.published import PUBLISHED
from rop_worker.datasets.importers.source import ImportSource, open_source
from rop_worker.datasets.manifest import read_manifest, reconcile
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Labels
from rop_worker.datasets.splits import check_split
from rop_worker.text.errors import UserError
from tests.support.figshare import farfum_table, rar5_of, rop_vl_files, workbook_of, zip_of


def listing(name):
    return list(csv.DictReader(data_path("listings", name).read_text().splitlines()))


@pytest.fixture
def imported(data, tmp_path):
    def run(*arguments):
        run.output = data("import", *arguments, "--out", tmp_path / "out" / "manifest.csv")
        rows = read_manifest(tmp_path / "out")
        check_split(rows)
        assert all(row.held_out or row.fold is not None for row in rows)
        return rows

    return run


def test_shenzhen_with_its_real_names_and_duplicates(imported, lay_out, tiny):
    listed = listing("shenzhen.csv")
    sums = {row["file"]: row["sha256"] for row in listing("shenzhen_checksums.csv")}
    table = [("img_name", "ID", "eye"), *((Path(row["path"]).name, int(row["ID"]), row["eye"]) for row in listed)]
    archive = zip_of({row["path"]: tiny(sums[Path(row["path"]).name]) for row in listed})
    folder = lay_out({"ROP dataset.zip": archive, "zip information.xlsx": workbook_of(table)})
    rows = imported("shenzhen", folder / "ROP dataset.zip")
    assert len(rows) == len(set(sums.values())) == 1092
    assert "contradictory labels, which were emptied: 3" in imported.output
    disputed = [row for row in rows if row.labels.stage is None and not row.labels.laser]
    assert [(row.labels.rop, row.labels.severity) for row in disputed] == [(True, None)] * 3
    assert {row.labels for row in rows if "laser" in row.original} == {Labels(laser=True)}
    assert {row.labels.severity for row in rows if row.labels.stage in (1, 2)} == {None}
    assert (rows[0].patient, rows[0].eye, rows[0].labels.laser) == ("shenzhen:135", Laterality.LEFT, False)
    for stage in range(4):
        counts = Counter(row.fold for row in rows if row.labels.stage == stage)
        assert len(counts) == 5 and max(counts.values()) - min(counts.values()) <= 4


def test_ostravas_labels_belong_to_the_exam_and_only_normal_is_normal():
    names = data_path("listings", "ostrava.txt").read_text().split()
    files = {PurePosixPath(part, name): Path(part, name) for name in names for part in ("without_captions", "images")}
    rows = reconcile(Path(), PUBLISHED["ostrava"].read(ImportSource(Path(), files), Notes()))
    assert (len(rows), len({row.patient for row in rows})) == (6004, 188)
    assert len({(row.patient, row.exam) for row in rows}) == 484
    assert {(row.labels, row.image.parent.name) for row in rows} == {(Labels(), "without_captions")}
    severities = Counter(row.exam_labels.severity for row in rows)
    assert [severities[severity] for severity in (*Severity, None)] == [2980, 551, 159, 595, 1719]
    assert sum(row.exam_labels.rop is False for row in rows) == 2980


def test_ostravas_captioned_archive_is_refused(imported, lay_out, tiny):
    folder = lay_out({"images.zip": zip_of({"001_F_GA41_BW2905_PA44_DG0_PF0_D1_S01_1.jpg": tiny(1)})})
    with pytest.raises(UserError, match="text burned in"):
        imported("ostrava", folder)


def test_farfum_with_its_real_names(tmp_path):
    listed = [(Path(row["path"]), int(row["label"])) for row in listing("farfum.csv")]
    table = farfum_table([(path.parent.name, path.stem, [label, label, 3, 1, 0], label) for path, label in listed])
    (tmp_path / "Dataset_Labels.xlsx").write_bytes(table)
    (tmp_path / "content").write_text("x")
    files = {PurePosixPath(path): tmp_path / path.name for path, _ in listed}
    for file in files.values():
        file.hardlink_to(tmp_path / "content")
    rows = PUBLISHED["farfum"].read(ImportSource(tmp_path / "patients", files), Notes())
    assert [row.patient for row in rows] == [f"farfum:{path.parent}" for path, _ in listed]
    scores = Counter((row.labels.plus, row.labels.plus_score, row.labels.rop, row.labels.severity) for row in rows)
    assert scores == {
        (Plus.NORMAL, 3, None, None): 782,
        (Plus.PRE_PLUS, 5, None, None): 479,
        (Plus.PLUS, 7, None, None): 272,
    }
    assert (list(rows[0].readers), rows[0].readers["c"].stage) == (list("abcd"), Stage.TWO)


def test_farfum_is_read_from_its_rar_files_and_not_from_what_p7zip_leaves(imported, lay_out, tiny):
    table = {"Dataset_Labels.xlsx": farfum_table([("patient01", f"u.{n}", [1, 0, 0, 0, 0], 1) for n in (1, 10)])}
    with pytest.raises(UserError, match="p7zip"):
        imported("farfum", lay_out(table | {"patient01/u.1.jpg": b""}, "empty"))
    (row,) = imported("farfum", lay_out(table | {"patient01.rar": rar5_of({"patient01/u.1.jpg": tiny(1)})}))
    assert (row.image.read_bytes(), row.labels) == (tiny(1), Labels(plus=Plus.NORMAL))
    assert "this copy lacks: 1" in imported.output


def test_rop_vl(imported, lay_out, tiny):
    folders = ["Normal", *(f"Stage {n} ROP" for n in range(1, 6)), "A-ROP", "Laser-treated ROP"]
    images = {f"{folder}/{n // 2}_2024-01-31_{'LR'[n % 2]}_1.jpg": tiny(n) for n, folder in enumerate(folders)}
    rows = imported("rop-vl", lay_out(rop_vl_files(images) | {"__MACOSX/._a.jpg": b"", "Image/cover.png": tiny(9)}))
    labels = {row.image.parent.name: row.labels for row in rows}
    assert [labels[folder].stage for folder in folders] == [0, 1, 2, 3, 4, 5, None, None]
    assert [labels[folder].severity for folder in folders] == ["normal", None, None, *["urgent"] * 4, None]
    assert [labels[folder].aggressive for folder in folders] == [False] * 6 + [True, None]
    assert [labels[folder].laser for folder in folders] == [False] * 7 + [True]
    assert {(row.patient, row.exam, row.eye) for row in rows} == {
        (f"rop-vl:{n}", "2024-01-31", side) for n in range(4) for side in Laterality
    }
    assert "not those of the published set: 1" in imported.output


def test_a_tidied_hvdropdb_keeps_its_groups_and_masks(tmp_path):
    rows = read_hvdropdb(open_source(data_path("hvdropdb"), tmp_path), Notes())
    assert (len(rows), len({row.patient for row in rows}), sum("ridge" in row.masks for row in rows)) == (251, 195, 80)


def test_hvdropdb_as_published(imported, lay_out, tiny, tmp_path):
    known = read_manifest(data_path("hvdropdb"))
    files = {}
    for row in known:
        for name in row.original.split(";"):
            files[f"HVDROPDB/{name}"] = tiny(row.image.name)
            if "_images/" in name:
                files[f"HVDROPDB/{name.replace('_images', '_masks')}"] = tiny(f"mask {row.image.name}")
    files["HVDROPDB/RetCam_Normal/14.png"] = files["HVDROPDB/RetCam_ROP/19.png"] = tiny("twice")
    rows = {frozenset(row.original.split(";")): row for row in imported("hvdropdb", lay_out(files))}
    assert rows.pop(frozenset({"RetCam_Normal/14.png", "RetCam_ROP/19.png"})).labels == Labels()
    for expected in known:
        names = frozenset(expected.original.split(";"))
        if not {"RetCam_Normal/14.png", "RetCam_ROP/19.png"} & names:
            row = rows[names]
            assert (row.labels.rop, row.camera) == (expected.labels.rop, expected.camera)
            assert row.masks.keys() == expected.masks.keys()
            assert {mask.read_bytes() for mask in row.masks.values()} <= {tiny(f"mask {expected.image.name}")}
    assert "CC BY 4.0" in (tmp_path / "out" / "CREDIT.txt").read_text()


def test_class_folders(imported, lay_out, tiny):
    names = ["train/Normal/Baby1/OD_1", "train/stage_2/baby1/left/1", "train/Stage 2/Plus/b2/1", "test/No ROP/1"]
    rows = imported("folders", lay_out({f"ROP/{name}.jpg": tiny(name) for name in names}))
    assert {(row.patient, row.eye, row.held_out, row.labels.stage, row.labels.severity) for row in rows} == {
        ("set:baby1", "R", False, 0, "normal"),
        ("set:baby1", "L", False, 2, None),
        ("set:b2", None, False, 2, "semi-urgent"),
        ("set:ROP/test/No ROP/1.jpg", None, True, 0, None),
    }
    assert "Images with no patient" in imported.output


def test_normal_beside_plus_says_nothing_of_rop_and_an_unknown_class_is_refused(imported, lay_out, tiny):
    folder = lay_out({"Normal/a_1.jpg": tiny(1), "Plus/a_2.jpg": tiny(2)})
    rows = imported("folders", folder, "--patient", "(.+)_")
    assert [(row.patient, row.labels) for row in rows] == [("set:a", Labels(plus=p)) for p in (Plus.NORMAL, Plus.PLUS)]
    with pytest.raises(UserError, match="Stage 7 is in no class"):
        imported("folders", lay_out({"Stage 7/b.jpg": tiny(3)}))


def test_coco_boxes(imported, lay_out, tiny):
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 16, "height": 12, "patient_id": 5} for n in (1, 2)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(("Stage 2", "Optic disc", "eyelid"))],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": [2, 3.5, 20, 4]} for n in (0, 2)],
    }
    folder = lay_out({"images/1.jpg": tiny(1), "images/2.jpg": tiny(2), "annotations/a.json": json.dumps(document)})
    first, second = imported("coco", folder / "annotations" / "a.json")
    assert (first.boxes, first.labels.stage) == ({"stage-2": ((2, 3.5, 16, 7.5),), "disc": ()}, Stage.TWO)
    assert (second.boxes, second.labels, second.patient) == ({"stage-2": (), "disc": ()}, Labels(), first.patient)
    assert "'eyelid' is no box class" in imported.output
    document["images"][1]["width"] = 32
    with pytest.raises(UserError, match="image 2: it is 16 x 12"):
        imported("coco", lay_out({"annotations/a.json": json.dumps(document)}))
