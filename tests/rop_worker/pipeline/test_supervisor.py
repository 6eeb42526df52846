import multiprocessing
import random
from functools import partial

import pytest
from PIL import Image
from pydicom.uid import VideoPhotographicImageStorage

from rop_clinical import Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.pipeline.grade.frames import File, grade_files
from rop_worker.pipeline.grade.supervisor import Supervisor
from tests.support.fake_grader import FakeGrader, Shows, picture
from tests.support.pipeline import photograph


def grade(supervisor, path, dataset=None):
    if dataset:
        dataset.save_as(path)
    return [frame.findings for frame in next(grade_files(supervisor, [File(path, "it")]))]


def multi_frame(*shows, claimed=None):
    dataset = photograph("L")
    dataset.NumberOfFrames = claimed or len(shows)
    dataset.PixelData = b"".join(picture(each).tobytes() for each in shows)
    return dataset


def test_a_photograph_takes_the_side_that_it_is_given(supervisor, tmp_path):
    Image.fromarray(picture(Shows.RIDGE)).save(tmp_path / "a.PNG")
    (frame,) = next(grade_files(supervisor, [File(tmp_path / "a.PNG", "a", Laterality.LEFT)]))
    assert (frame.findings.source, frame.findings.laterality, frame.findings.shows_rop) == ("a", "L", True)
    assert frame.graded.findings == frame.findings
    assert frame.graded.preview.startswith(b"\xff\xd8")


@pytest.mark.parametrize("name", ["a.jpg", "a.dcm", "a"])
def test_a_file_that_is_no_image_is_undecodable(supervisor, tmp_path, name):
    (absent,) = next(grade_files(supervisor, [File(tmp_path / name)]))
    assert (absent.findings.refusal, absent.fault) == (Refusal.FAILED, "No such file or directory")
    (tmp_path / name).write_text("not an image")
    assert [found.refusal.blocks_routine for found in grade(supervisor, tmp_path / name)] == [True]


def test_a_photograph_over_the_limit_is_refused(supervisor, tmp_path):
    Image.new("1", (8000, 7000)).save(tmp_path / "huge.png")
    assert [found.refusal for found in grade(supervisor, tmp_path / "huge.png")] == [Refusal.OVER_LIMIT]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"PixelData": b"\0\0"}, Refusal.DAMAGED),
        ({"SOPClassUID": VideoPhotographicImageStorage, "NumberOfFrames": 900}, Refusal.VIDEO),
        ({"Rows": 60_000, "Columns": 60_000}, Refusal.OVER_LIMIT),
        ({"NumberOfFrames": 2_001}, Refusal.OVER_LIMIT),
    ],
)
def test_a_refused_object_keeps_its_side(supervisor, tmp_path, change, refusal):
    dataset = photograph("L")
    dataset.update(change)
    assert [(f.laterality, f.refusal) for f in grade(supervisor, tmp_path / "a.dcm", dataset)] == [("L", refusal)]


def test_a_frame_that_kills_the_child_hides_no_other(supervisor, tmp_path):
    found = grade(supervisor, tmp_path / "a.dcm", multi_frame(Shows.NORMAL, Shows.CRASH, Shows.RIDGE))
    assert [(f.source, f.refusal, f.shows_rop) for f in found] == [
        ("it#1", None, False),
        ("it#2", Refusal.FAILED, False),
        ("it#3", None, True),
    ]


def test_each_frame_gets_its_own_result_in_any_mix_of_files_and_after_a_run_is_abandoned(supervisor, tmp_path):
    rng, files, expected = random.Random(1), [], []
    for number in range(40):
        shows = rng.choices((Shows.NORMAL, Shows.RIDGE), k=rng.choice((1, 1, 5)))
        missing = rng.choice((0, 0, 0, 3))
        dataset = multi_frame(*shows, claimed=len(shows) + missing)
        dataset.save_as(path := tmp_path / f"{number}.dcm")
        files.append(File(path))
        whole = [(None, each is Shows.RIDGE) for each in shows]
        expected.append(whole + [(Refusal.DAMAGED, False)] * missing)
    for start, count in ((0, 40), (3, 2), (20, 1), (21, 4), (7, 33)):
        graded = grade_files(supervisor, files[start:])
        found = [[(f.findings.refusal, f.findings.shows_rop) for f in next(graded)] for _ in range(count)]
        assert found == expected[start : start + count]


def test_a_hang_is_ended_and_an_error_is_logged_without_its_message(tmp_path, capfd):
    with Supervisor(FakeGrader, frame_timeout_seconds=0.5) as supervisor:
        found = grade(supervisor, tmp_path / "a.dcm", multi_frame(Shows.HANG, Shows.ERROR, Shows.ERROR))
    assert [f.refusal for f in found] == [Refusal.FAILED] * 3
    logged = capfd.readouterr().err
    assert "ValueError" in logged
    assert "an error that quotes" not in logged.replace('raise ValueError("an error that quotes', "")


def test_a_model_that_does_not_load_is_a_user_error_and_leaves_no_process(tmp_path):
    before = set(multiprocessing.active_children())
    with pytest.raises(UserError, match="the bundle is damaged"), Supervisor(partial(FakeGrader, tmp_path)):
        pass
    assert set(multiprocessing.active_children()) == before


def test_a_model_that_failed_to_reload_comes_back_without_an_exam(tmp_path, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.grade.supervisor._RELOAD_SECONDS", 0)
    broken, others = tmp_path / "broken", set(multiprocessing.active_children())
    with Supervisor(partial(FakeGrader, broken)) as supervisor:
        broken.touch()
        (child,) = set(multiprocessing.active_children()) - others
        child.kill()
        child.join()
        supervisor.revive()
        assert supervisor.fault == "the bundle is damaged"
        broken.unlink()
        supervisor.revive()
        assert supervisor.fault is None
