from dataclasses import replace
from pathlib import Path

import pytest

from harness.findings import R, normal, refused, ridge
from rop_clinical import Box, Priority, Stage
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.predictions import Prediction, read_predictions, write_predictions
from rop_worker.text.errors import UserError


def rows_at(*names, folder="/set"):
    return [ManifestRow(Path(folder, name), name, line=line) for line, name in enumerate(names, 2)]


@pytest.fixture
def read(tmp_path):
    def read(text, rows=None, **options):
        (tmp_path / "p.csv").write_text(text)
        return read_predictions(tmp_path / "p.csv", rows or rows_at("a/1.jpg", "b/1.jpg", "b/2.jpg"), **options)

    return read


def test_a_written_file_fits_a_copy_of_the_set_elsewhere(tmp_path):
    names = "1.jpg", "a/1.jpg", "=2.jpg"
    findings = normal("", R), ridge("", R, boxes=(Box("stage-2", 0.9, (-1.5, 2), (30, 40)),)), refused("", R)

    def predictions(rows):
        made = [Prediction.of(row, found, {"disc": 0.5}) for row, found in zip(rows, findings, strict=True)]
        return [replace(prediction, exam_priority=Priority.REVIEW) for prediction in made]

    write_predictions(tmp_path / "p.csv", predictions(rows_at(*names)))
    moved = rows_at(*names, folder="/mnt/copy")
    assert read_predictions(tmp_path / "p.csv", moved) == (predictions(moved), [])
    assert "\n=" not in (tmp_path / "p.csv").read_text()


@pytest.mark.parametrize("column", ["call", "stage", "predicted_rop"])
def test_pythons_none_is_no_answer_and_never_normal(read, column):
    (prediction,), _ = read(f"image,{column}\n1.jpg,None\n", rows_at("1.jpg"))
    assert (prediction.gradable, prediction.flagged, prediction.stage) == (False, None, None)


def test_names_match_by_their_ends_and_strangers_are_told(read):
    predictions, notes = read("File;ROP probability\nC:\\data\\A\\1.JPG;0,25\n2;90%\nc/1.jpg;1\nc/2.jpg.bak;1\n")
    assert [(str(p.image), p.rop_probability) for p in predictions] == [("/set/a/1.jpg", 0.25), ("/set/b/2.jpg", 0.9)]
    assert "lines 4, 5" in notes[0]


def test_a_row_without_an_answer_is_ungradable(read):
    predictions, _ = read("image,stage\na/1.jpg,\nb/1.jpg,0\n")
    assert [(p.gradable, p.stage) for p in predictions] == [(False, None), (True, Stage.NONE)]


def test_a_reason_for_refusing_quotes_no_file(read):
    predictions, _ = read("image,call,refusal\na/1.jpg,,Too dark\nb/1.jpg,,cannot open Roe/1.jpg\n")
    assert [(p.gradable, p.refusal) for p in predictions] == [(False, "too dark"), (False, "for another reason")]


def test_labels_are_never_taken_for_predictions(read):
    (beside,), _ = read("image,stage,predicted_stage\n2.jpg,3,1\n")
    (same_file,), _ = read("image,stage,rop_probability\n2.jpg,3,0.4\n", is_manifest=True)
    (copied,), _ = read("image,rop,stage,rop_probability\n2.jpg,yes,3,0.4\n")
    assert (beside.stage, same_file.stage, copied.stage, copied.flagged) == (Stage.ONE, None, None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,rop_probability\n2.jpg,0.1\nb/2.jpg,0.2\n", "line 3, column image: line 2 names it too"),
        ("image,rop_probability\n2.jpg,0.1\n2.jpg,0.2\n", "line 3, column image: line 2 names it too"),
        ("image,rop_probability\n1.jpg,0.1\n", "line 2, column image: the name fits the manifest's lines 2, 3"),
        ("image,rop_probability\n2.jpg,85\n", "line 2, column rop_probability: '85' is not between 0 and 1"),
        ("image,stage\n2.jpg,7\n", "line 2, column stage"),
        ("image,call\n2.jpg,maybe\n", "line 2, column call"),
        ("image,boxes\n2.jpg,disc 0.9 1 2 3\n", "line 2, column boxes"),
        ("image,logit\n2.jpg,7\n", "no column of predictions"),
    ],
)
def test_a_bad_row_is_named_by_line_and_column(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)
