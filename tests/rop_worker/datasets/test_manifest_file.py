import csv
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image

from harness.data import data_path
from rop_clinical import Basis, Laterality, Plus, Severity, Stage, Zone
from rop_worker.cli.research import extras
from rop_worker.datasets.labels import Contradiction, given, settle
from rop_worker.datasets.manifest import read_manifest, write_manifest
from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.splits import check_split
from rop_worker.text.errors import UserError
from tests.support.figshare import workbook_of


@pytest.fixture
def read(tmp_path):
    def rows(text):
        (tmp_path / "manifest.csv").write_text(text)
        return read_manifest(tmp_path, require_files=False)

    return rows


def test_the_real_manifests_are_read_as_they_are():
    rows = read_manifest(data_path("hvdropdb"))
    check_split(rows)
    assert [sum(row.labels.rop is answer for row in rows) for answer in (True, False, None)] == [117, 79, 55]
    assert rows[1].patient == rows[2].patient != rows[0].patient
    assert read_mask(rows[1].masks["ridge"]).shape == read_row(rows[1]).shape[:2]
    assert len({row.patient for row in read_manifest(data_path("atlas"))}) == 12


@pytest.mark.parametrize(
    "text",
    [
        "image,patient,eye,stage,plus,zone,plus_score\na.jpg,7,R,4,pre-plus,posterior-II,5.5\n",
        "\ufeffWard 7\n\nFile name;PatientID;Side;Stage (0-5);Plus disease;Zone;Plus score\n;;\n"
        "a.jpg; 7 ;OD;Stage 4A;Pre plus;Zone II posterior;5,5\n",
        "IMAGE\tGROUP\tEYE\tSTAGE\tPLUS\tZONE\tPLUS_SCORE\tnotes\na.jpg\t7\tright eye\tIV\tPREPLUS\t2p\t5.50\n",
    ],
)
def test_a_manifest_is_read_as_people_type_it(read, tmp_path, text):
    labels = Labels(True, Stage.FOUR, Plus.PRE_PLUS, 5.5, Zone.POSTERIOR_TWO, Severity.URGENT)
    assert read(text) == [ManifestRow(tmp_path / "a.jpg", "7", eye=Laterality.RIGHT, labels=labels)]


def test_a_workbook_keeps_its_line_numbers(tmp_path):
    (tmp_path / "m.xlsx").write_bytes(workbook_of([["Title"], [], ["Image", "Stage"], ["a", 2.0], [], ["b", 7]]))
    with pytest.raises(UserError, match="line 6, column stage: '7' is not a stage"):
        read_manifest(tmp_path / "m.xlsx", require_files=False)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("image,stage\na,-1", "line 2, column stage"),
        ("image,stage\na,1-2", "line 2, column stage"),
        ("image,stage\na,2.5", "line 2, column stage"),
        ("image,plus\na,1", "line 2, column plus"),
        ("image,plus_score\na,0.4", "line 2, column plus_score"),
        ("image,fold\n\na,1.5", "line 3, column fold"),
        ("image,frame\na,0", "line 2, column frame"),
        ("image,rop,stage\na,no,2", "line 2, column stage: stage 2 contradicts rop no"),
        ("image,stage,plus,severity\na,2,plus,mild", "line 2, column severity"),
        ("image,reader_a_rop,reader_a_stage\na,yes,0", "line 2, column reader_a_stage"),
        ("image,box_disc\na,5 5 2 9", "line 2, column box_disc"),
        ("image,box_cat\na,none", "column box_cat"),
        ("image,patient\na,1\nb,", "line 3, column patient"),
        ("image,eye_stage\na,1", "line 2, column eye:"),
        ("image,patient,eye,eye_stage\na,1,R,1\nb,1,OD,0", "line 3, column eye_stage: it contradicts line 2"),
        ("image,patient,eye,stage,eye_stage\na,1,R,,1\nb,1,R,3,", "line 3, column stage: 3 is worse than eye_stage 1"),
        ("image,patient,eye,eye_rop,exam_rop\na,1,R,yes,\nb,1,L,,no", "line 2, column eye_rop"),
        ("image,plus_score\na,5,5", "line 2: it has more cells"),
        ("image,stage,Stage\na,1,2", "line 2, column stage: two columns"),
        ('image,site\na,"x\nb,y', "never closed, on line 2"),
        ("picture,stage\na,1", "no line names the columns image"),
    ],
)
def test_a_bad_row_is_named_by_line_and_column(read, text, fault):
    with pytest.raises(UserError, match=fault):
        read(text)


def test_a_missing_or_damaged_image_is_named_by_its_line(lay_out, tiny):
    folder = lay_out({"manifest.csv": "image,frame\na.jpg,\nb.jpg,2\nc.dcm,", "a.jpg": "text", "b.jpg": tiny(1)})
    with pytest.raises(UserError, match="line 4, column image: there is no such file"):
        read_manifest(folder)
    for row, fault in zip(
        read_manifest(folder, require_files=False), ("damaged", "no frame 2", "No such"), strict=True
    ):
        with pytest.raises(UserError, match=f"line {row.line}, column image: .*{fault}"):
            read_row(row)


@pytest.mark.parametrize(
    ("typed", "implied"),
    [
        ({"stage": Stage.TWO}, {"rop": True}),
        ({"stage": Stage.THREE}, {"rop": True, "severity": Severity.URGENT}),
        ({"stage": Stage.ONE, "plus": Plus.PLUS}, {"rop": True, "severity": Severity.SEMI_URGENT, "aggressive": False}),
        ({"stage": Stage.NONE}, {"rop": False, "aggressive": False}),
        ({"stage": Stage.NONE, "plus": Plus.PLUS}, {"severity": Severity.SEMI_URGENT, "aggressive": False}),
        ({"aggressive": True}, {"rop": True, "severity": Severity.URGENT}),
        ({"plus": Plus.NORMAL}, {}),
        ({"laser": True}, {}),
        ({"laser": True, "rop": False, "plus": Plus.NORMAL}, {"aggressive": False}),
    ],
)
def test_only_certain_labels_are_filled_in(typed, implied):
    assert given(settle(Labels(**typed))) == typed | implied


def test_settling_any_labels_keeps_what_was_typed_and_is_final():
    answers = (None, False, True)
    settled = 0
    for rop, stage, plus, severity, aggressive, laser in product(
        answers, (None, *list(Stage)[:4]), (None, Plus.NORMAL, Plus.PLUS), (None, *Severity), answers, (None, True)
    ):
        typed = Labels(rop, stage, plus, severity=severity, aggressive=aggressive, laser=laser)
        with suppress(Contradiction):
            labels = settle(typed)
            assert given(typed).items() <= given(labels).items()
            assert labels.severity is not Severity.NORMAL or (plus is not Plus.PLUS and not stage and not aggressive)
            settled += 1
            assert settle(labels) == labels
    assert settled > 250


def test_every_field_survives_writing_and_no_cell_is_a_formula(tmp_path):
    first = ManifestRow(
        tmp_path / "=1+1.dcm",
        "=HYPERLINK(1)",
        frame=2,
        exam="'@x",
        eye=Laterality.LEFT,
        site='-St "Mary", Brno; č. 1',
        camera="+cam",
        fold=0,
        labels=settle(Labels(stage=Stage.ONE, plus_score=2.25, zone=Zone.ONE, gradable=True)),
        eye_labels=settle(Labels(stage=Stage.TWO)),
        exam_labels=settle(Labels(aggressive=True)),
        basis=Basis.MODEL_LABELLED,
        readers={"dr_a": Labels(plus_score=3.0), "2": Labels(plus=Plus.PLUS)},
        masks={"disc": tmp_path / "masks" / "a.png"},
        boxes={"stage-1": ((0, 1.5, 20, 30), (4, 4, 5, 5)), "disc": ()},
        joined="x",
        original="@a",
    )
    rows = [first, replace(first, frame=1), ManifestRow(tmp_path / "b.png", "007", held_out=True)]
    for path in (tmp_path / "manifest.csv", tmp_path / "below" / "manifest.csv"):
        write_manifest(path, rows)
        assert read_manifest(path, require_files=False) == rows
        assert not any(cell[:1] in tuple("=+-@") for line in csv.reader(path.read_text().splitlines()) for cell in line)


@pytest.mark.parametrize("ink", [(1, 1, 1), (255, 255, 255), (0, 0, 128)])
def test_a_mask_may_be_drawn_in_any_colour(tmp_path, ink):
    Image.fromarray(np.array([[ink, (0, 0, 0)]], np.uint8)).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").tolist() == [[True, False]]


def test_a_missing_extra_is_one_line(data, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="needs the train extra"):
        data("check", "manifest.csv")


def test_the_command_line_and_the_roster_load_nothing_heavy():
    script = "import sys, rop_worker.cli.research.data, rop_worker.records.birth.roster; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "openpyxl", "libarchive", "httpx"} & set(loaded)


def test_visits_and_hospitals_keep_their_own_exams(tmp_path):
    lines = ["North,1,2026-02-01 09:00", "north.,1,2026-02-01 09:02", "North,1,2026-02-08", "South,1,2026-02-01"]
    (tmp_path / "m.csv").write_text(
        "File,Hospital,MRN,Exam date\n" + "".join(f"{n},{x}\n" for n, x in enumerate(lines))
    )
    first, second, later, elsewhere = (
        (r.patient, r.exam) for r in read_manifest(tmp_path / "m.csv", require_files=False)
    )
    assert first == second and first[0] == later[0] != elsewhere[0] and first[1] != later[1]


def test_blinding_the_reader_and_the_infants_ages_and_weight_are_written_back(read, tmp_path):
    columns = "image,patient,blind,reader_code,gestation_days,birth_weight_grams,postmenstrual_days"
    rows = read(f"{columns}\na,1,yes,r-1,192,980,240\nb,2,no,,,,\nc,3,,,,,\n")
    assert [row.blind for row in rows] == [True, False, None]
    first = rows[0]
    assert (first.gestation_days, first.birth_weight_grams, first.postmenstrual_days) == (192, 980, 240)
    assert first.reader_code == "r-1"
    write_manifest(tmp_path / "again.csv", rows)
    assert read_manifest(tmp_path / "again.csv", require_files=False) == rows


@pytest.mark.parametrize("column", ["gestation_days", "postmenstrual_days", "birth_weight_grams"])
def test_weeks_and_kilograms_are_not_taken_for_days_and_grams(read, column):
    with pytest.raises(UserError, match=f"line 2, column {column}: '27' is too few"):
        read(f"image,{column}\na,27\n")
