import multiprocessing
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from pydicom.encaps import encapsulate, generate_frames
from pydicom.uid import RLELossless, VideoPhotographicImageStorage

from dicom_node import DamagedError, frame_decoders
from harness.fake_grader import FakeModel, Shows, picture
from harness.tools import wait_for
from rop_clinical import Laterality, Refusal
from rop_worker.pipeline.grade import frame_process
from rop_worker.pipeline.grade.frames import ImageFile, grade_files
from rop_worker.pipeline.grade.messages import Request
from rop_worker.pipeline.grade.pool import GraderUnavailable, GradingPool
from rop_worker.text.errors import UserError
from tests.support.pipeline import photograph
from tests.support.witnessed_model import WitnessedModel


def grade(pool, path, dataset=None):
    if dataset:
        dataset.save_as(path)
    return [frame.findings for frame in next(grade_files(pool, [ImageFile(path, "it")]))]


def multi_frame(*shows, claimed=None):
    dataset = photograph("L")
    dataset.NumberOfFrames = claimed or len(shows)
    dataset.PixelData = b"".join(picture(each).tobytes() for each in shows)
    return dataset


def test_a_photograph_takes_the_side_that_it_is_given(pool, tmp_path):
    Image.fromarray(picture(Shows.RIDGE)).save(tmp_path / "a.PNG")
    (frame,) = next(grade_files(pool, [ImageFile(tmp_path / "a.PNG", "a", Laterality.LEFT)]))
    assert (frame.findings.source, frame.findings.laterality, frame.findings.shows_rop) == ("a", "L", True)
    assert frame.graded.findings == frame.findings
    assert frame.graded.preview.startswith(b"\xff\xd8")


@pytest.mark.parametrize("name", ["a.jpg", "a.dcm", "a"])
def test_a_file_that_is_no_image_is_undecodable(pool, tmp_path, name):
    (absent,) = next(grade_files(pool, [ImageFile(tmp_path / name)]))
    assert (absent.findings.refusal, absent.fault) == (Refusal.FAILED, "No such file or directory")
    (tmp_path / name).write_text("not an image")
    assert [found.refusal.blocks_routine for found in grade(pool, tmp_path / name)] == [True]


def test_a_photograph_over_the_limit_is_refused(pool, tmp_path):
    Image.new("1", (8000, 7000)).save(tmp_path / "huge.png")
    assert [found.refusal for found in grade(pool, tmp_path / "huge.png")] == [Refusal.OVER_LIMIT]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"PixelData": b"\0\0"}, Refusal.DAMAGED),
        ({"SOPClassUID": VideoPhotographicImageStorage, "NumberOfFrames": 900}, Refusal.VIDEO),
        ({"Rows": 60_000, "Columns": 60_000}, Refusal.OVER_LIMIT),
        ({"NumberOfFrames": 2_001}, Refusal.OVER_LIMIT),
    ],
)
def test_a_refused_object_keeps_its_side(pool, tmp_path, change, refusal):
    dataset = photograph("L")
    dataset.update(change)
    assert [(f.laterality, f.refusal) for f in grade(pool, tmp_path / "a.dcm", dataset)] == [("L", refusal)]


def test_a_frame_that_kills_the_child_hides_no_other(pool, tmp_path):
    found = grade(pool, tmp_path / "a.dcm", multi_frame(Shows.NORMAL, Shows.CRASH, Shows.RIDGE))
    assert [(f.source, f.refusal, f.shows_rop) for f in found] == [
        ("it#1", None, False),
        ("it#2", Refusal.FAILED, False),
        ("it#3", None, True),
    ]


def test_each_frame_gets_its_own_result_in_any_mix_of_files_and_after_a_run_is_abandoned(pool, tmp_path):
    rng, files, expected = random.Random(1), [], []
    for number in range(40):
        shows = rng.choices((Shows.NORMAL, Shows.RIDGE), k=rng.choice((1, 1, 5)))
        missing = rng.choice((0, 0, 0, 3))
        dataset = multi_frame(*shows, claimed=len(shows) + missing)
        dataset.save_as(path := tmp_path / f"{number}.dcm")
        files.append(ImageFile(path))
        whole = [(None, each is Shows.RIDGE) for each in shows]
        expected.append(whole + [(Refusal.DAMAGED, False)] * missing)
    for start, count in ((0, 40), (3, 2), (20, 1), (21, 4), (7, 33)):
        graded = grade_files(pool, files[start:])
        found = [[(f.findings.refusal, f.findings.shows_rop) for f in next(graded)] for _ in range(count)]
        assert found == expected[start : start + count]


def test_a_hang_is_ended_and_an_error_is_logged_without_its_message(tmp_path, capfd):
    with GradingPool(FakeModel(), 2, frame_timeout_seconds=0.5) as pool:
        found = grade(pool, tmp_path / "a.dcm", multi_frame(Shows.HANG, Shows.ERROR, Shows.ERROR))
    assert [f.refusal for f in found] == [Refusal.FAILED] * 3
    logged = capfd.readouterr().err
    assert "ValueError" in logged
    assert "an error that quotes" not in logged.replace('raise ValueError("an error that quotes', "")


def test_a_model_that_does_not_load_is_a_user_error_and_leaves_no_process(tmp_path):
    before = set(multiprocessing.active_children())
    with pytest.raises(UserError, match="the bundle is damaged"), GradingPool(FakeModel(broken=tmp_path), 2):
        pass
    assert set(multiprocessing.active_children()) == before


def test_a_model_that_failed_to_reload_comes_back_without_an_exam(tmp_path, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.grade.pool._RELOAD_SECONDS", 0)
    broken = tmp_path / "broken"
    with GradingPool(FakeModel(broken=broken), 2) as pool:
        broken.touch()
        pool._network.end()
        pool.revive()
        assert pool.fault == "the bundle is damaged"
        broken.unlink()
        pool.revive()
        assert pool.fault is None
        assert grade(pool, tmp_path / "a.dcm", photograph("L", Shows.RIDGE))[0].shows_rop


def saved(folder, *shows):
    folder.mkdir(exist_ok=True)
    for number, each in enumerate(shows):
        photograph("L", each).save_as(folder / f"{number}.dcm")
    return [ImageFile(folder / f"{number}.dcm") for number in range(len(shows))]


def findings(pool, files):
    return [frame.findings for frames in grade_files(pool, files) for frame in frames]


@pytest.fixture(scope="module")
def three():
    with GradingPool(WitnessedModel(), 3) as running:
        yield running


def processes_used(pool, files):
    return {found.fingerprint for found in findings(pool, files)}


def test_a_crashed_decoder_costs_no_other_frame_a_try_and_the_model_stays_loaded(three, tmp_path, caplog):
    network = three._network
    found = findings(three, saved(tmp_path, Shows.SLOW, Shows.CRASH, Shows.SLOW, Shows.NORMAL))
    assert [each.refusal for each in found] == [None, Refusal.FAILED, None, None]
    assert caplog.text.count("crashed") == 2
    assert three._network is network


def test_frames_that_crash_the_networks_are_the_only_ones_blamed(tmp_path):
    with GradingPool(WitnessedModel(), 2) as pool:
        found = findings(pool, saved(tmp_path, Shows.ERROR, Shows.SLOW, Shows.ERROR, Shows.SLOW))
    assert [each.refusal for each in found] == [Refusal.FAILED, None] * 2


def test_a_pressing_frame_passes_a_backlog_that_is_already_in_the_pool(pool, tmp_path):
    slow, live = saved(tmp_path, Shows.SLOW, Shows.NORMAL)
    backlog = [pool.submit(Request(slow.path, True, 0, None, precedence=2)) for _ in range(9)]
    assert findings(pool, [live])[0].gradable
    waiting = [job for job in backlog if not (job.reply.running() or job.reply.done())]
    for job in backlog:
        job.cancel()
    assert len(waiting) >= 3


def test_a_network_process_that_hangs_is_replaced_and_no_frame_is_blamed(tmp_path, monkeypatch):
    with GradingPool(WitnessedModel(), 1, frame_timeout_seconds=0.5) as pool:
        hung = pool._network
        os.kill(hung._child._process.pid, signal.SIGSTOP)
        monkeypatch.setattr("rop_worker.pipeline.grade.pool._START_SECONDS", 6)
        assert [each.refusal for each in findings(pool, saved(tmp_path, Shows.NORMAL))] == [None]
        assert not hung.is_alive()


def test_one_exam_and_one_file_use_every_process_but_a_large_file_only_two(three, tmp_path, monkeypatch):
    three._wait_until_ready()
    assert len(processes_used(three, saved(tmp_path, *[Shows.SLOW] * 3))) == 3
    multi_frame(*[Shows.SLOW] * 4).save_as(tmp_path / "long.dcm")
    assert len(processes_used(three, [ImageFile(tmp_path / "long.dcm")])) == 3
    monkeypatch.setattr("rop_worker.pipeline.grade.pool._LARGE_FILE_BYTES", 20_000)
    assert len(processes_used(three, [ImageFile(tmp_path / "long.dcm")])) == 2


def test_a_gpu_is_fed_by_more_processes_than_there_are_cores(tmp_path):
    with GradingPool(WitnessedModel(is_on_gpu=True), 1) as pool:
        assert len(processes_used(pool, saved(tmp_path, *[Shows.SLOW] * 4))) == 2


def test_callers_side_by_side_each_get_their_own_frames(pool, tmp_path):
    rng = random.Random(2)
    exams = [rng.choices((Shows.NORMAL, Shows.RIDGE), k=30) for _ in range(4)]
    for number, shows in enumerate(exams):
        multi_frame(*shows).save_as(tmp_path / f"{number}.dcm")
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda number: findings(pool, [ImageFile(tmp_path / f"{number}.dcm")]), range(4)))
    assert [[each.shows_rop for each in exam] for exam in found] == [[s is Shows.RIDGE for s in e] for e in exams]


def test_closing_ends_every_process_and_tells_those_who_wait(tmp_path):
    before = set(multiprocessing.active_children())
    with GradingPool(FakeModel(), 1) as pool:
        (file,) = saved(tmp_path, Shows.HANG)
        replies = [pool.submit(Request(file.path, True, 0, None)).reply for _ in range(3)]
        wait_for(replies[0].running)
    replies.append(pool.submit(Request(file.path, True, 0, None)).reply)
    assert [type(reply.exception(0)) for reply in replies] == [GraderUnavailable] * 4
    assert set(multiprocessing.active_children()) == before


def test_a_decoder_reads_each_file_once_and_decodes_only_its_own_frames(tmp_path, monkeypatch):
    def counting(path):
        opened.append(path)
        for index, decode in enumerate(frame_decoders(path)):
            yield lambda index=index, decode=decode: decoded.append(index) or decode()

    paths = [tmp_path / f"{number}.dcm" for number in range(4)]
    for path in paths:
        multi_frame(*(Shows(number) for number in range(6))).save_as(path)
    opened, decoded, decoder = [], [], frame_process.FrameDecoder()
    monkeypatch.setattr(frame_process, "frame_decoders", counting)
    for index in (0, 2, 5, 1):
        for path in paths:
            assert decoder.frame(Request(path, True, index, None, has_more=True))[0, 0, 0] == index
    assert opened == paths * 2  # The second time, only to go back.
    assert decoded == [index for index in (0, 2, 5, 1) for _ in paths]


def test_a_page_or_compressed_frame_is_reached_without_decoding_a_damaged_one_before_it(tmp_path):
    pages = [Image.fromarray(picture(Shows(number))) for number in range(3)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert frame_process.FrameDecoder().frame(Request(tmp_path / "a.tif", False, 2, None))[0, 0, 0] == 2

    dataset = multi_frame(Shows.NORMAL, Shows.RIDGE)
    dataset.compress(RLELossless)
    first, second = generate_frames(dataset.PixelData, number_of_frames=2)
    dataset.PixelData = encapsulate([first[:200], second])
    dataset.save_as(tmp_path / "a.dcm")
    assert frame_process.FrameDecoder().frame(Request(tmp_path / "a.dcm", True, 1, None))[0, 0, 0] == Shows.RIDGE
    with pytest.raises(DamagedError):
        frame_process.FrameDecoder().frame(Request(tmp_path / "a.dcm", True, 0, None))
