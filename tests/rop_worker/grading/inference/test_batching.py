"""What a GPU's path does, as far as a CPU can show it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event, get_ident

import pytest
import torch

from benchmarks import gpu
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.batching import Batcher
from rop_worker.grading.inference.device import choose_device
from rop_worker.grading.inference.with_torch import TorchNetworks
from rop_worker.text.errors import UserError

CPU = torch.device("cpu")


class Gpu:
    """Holds its first batch until everything is submitted, and has memory for `room` items."""

    def __init__(self, room):
        self.room, self.shapes, self.reported, self.threads = room, [], [], set()
        self.batcher = Batcher(self.run, lambda size, _: self.reported.append(size))
        self._entered, self.go = Event(), Event()

    def run(self, items):
        self._entered.set()
        assert self.go.wait(10)
        self.shapes.append(len(items))
        self.threads.add(get_ident())
        if len(items) > self.room:
            raise torch.OutOfMemoryError
        return [100 // item for item in items]

    def submit(self, items):
        futures = []
        for item in items:
            futures.append(self.batcher.submit(item))
            assert self._entered.wait(10)
        self.go.set()
        return futures


@pytest.mark.parametrize(
    ("room", "reported"), [(16, [1, 16, 3]), (11, [1, 8, 8, 3]), (3, [1, *[2] * 9, 1]), (1, [1] * 20)]
)
def test_what_waits_shares_a_batch_which_is_halved_until_it_fits(room, reported):
    card = Gpu(room)
    futures = card.submit(range(1, 21))
    assert [future.result(10) for future in futures] == [100 // item for item in range(1, 21)]
    assert card.reported == reported


@pytest.mark.parametrize("room", [16, 5])
@pytest.mark.parametrize("waiting", [3, 7, 21])
def test_after_the_warm_up_the_gpu_meets_no_new_shape_and_no_new_thread(room, waiting):
    card = Gpu(room)
    card.go.set()
    card.batcher.warm_up(1)
    warmed = {shape for shape in card.shapes if shape <= room}
    assert card.reported == []
    card.shapes.clear()
    card.go.clear()
    assert [future.result(10) for future in card.submit([5] * (1 + waiting))] == [20] * (1 + waiting)
    assert set(card.shapes) <= warmed
    assert len(card.threads) == 1


def test_no_room_for_one_image_is_a_clear_failure_and_not_a_lasting_one():
    card = Gpu(room=0)
    for future in card.submit(range(1, 7)):
        with pytest.raises(UserError, match="too little free memory"):
            future.result(10)
    card.room = 1
    assert card.batcher.submit(4).result(10) == 25


def test_any_other_failure_reaches_all_who_wait_for_that_batch():
    futures = Gpu(room=8).submit([1, 4, 0])
    assert [type(future.exception(10)) for future in futures] == [type(None)] + [ZeroDivisionError] * 2


def test_a_gpu_too_full_for_the_model_is_not_blamed_on_the_bundle(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice.")

    monkeypatch.setattr(TorchNetworks, "compute", full)
    with pytest.raises(UserError, match=r"cannot compute on cpu: CUDA out of memory\.$"):
        TorchNetworks(read_card(None), None, CPU)


def test_padded_batches_of_one_shape_give_the_grades_of_the_cpu(grader, infant, monkeypatch):
    monkeypatch.setattr("rop_worker.grading.inference.batching.SIZES", (1, 4))
    batches, shapes = [], set()
    networks = TorchNetworks(grader.card, None, CPU, on_batch=batches.append, as_on_gpu=True)
    networks._network.transformer.vit.norm.register_forward_pre_hook(lambda _, x: shapes.add(x[0].shape[1]))
    batched = Grader(networks)
    frames = [infant(name) for name in ("retcam_003", "retcam_025", "neo_001", "retcam_061")]
    with ThreadPoolExecutor(len(frames)) as threads:
        found = list(threads.map(lambda rgb: batched.grade(rgb, "", None).findings, frames))
    assert max(batch.views for batch in batches) > 1
    assert len(shapes) == 1  # Though the cameras' fields differ in shape.
    for rgb, findings in zip(frames, found, strict=True):
        expected = grader.grade(rgb, "", None).findings
        assert list(gpu.differences(expected, findings)) == []
        assert findings.rop_probability == pytest.approx(expected.rop_probability, abs=2e-4)


@pytest.mark.parametrize("name", ["mps", "meta", "xpu:0", "gpu", "cuda:-1", ""])
def test_other_devices_are_refused(name):
    with pytest.raises(UserError, match="not auto, cpu or cuda"):
        choose_device(name)


@pytest.mark.parametrize("usable", [True, False])
def test_cuda_is_chosen_only_if_it_works(monkeypatch, usable):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    assert str(choose_device("auto")) == ("cuda:0" if usable else "cpu")


def test_the_benchmark_runs_with_a_stand_in_and_finds_the_grades_of_one_core(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu.main(["--cores=1", "--parts=grader", "--photographs=2", "--rounds=1"]) == 0
    assert "| Grades that differ, in 2 photographs | 0 | 0 |" in capsys.readouterr().out


def test_the_gpu_check_sees_a_changed_grade(graded):
    normal = graded("retcam_003")
    changed = replace(normal, looks_normal=False, rop_probability=normal.rop_probability + 0.02)
    assert [line.split()[1] for line in gpu.differences(normal, changed)] == ["looks_normal", "rop_probability"]
