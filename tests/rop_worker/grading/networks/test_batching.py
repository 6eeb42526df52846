"""What a GPU's path does, as far as a CPU can show it."""

from dataclasses import replace
from threading import Event, Semaphore

import pytest
import torch

from benchmarks import gpu
from rop_worker.errors import UserError
from rop_worker.grading.grader import Grader
from rop_worker.grading.networks.batching import Batcher
from rop_worker.grading.networks.device import choose_device

CPU = torch.device("cpu")


class Card:
    """Holds both runners until everything is submitted, and has memory for `room` items."""

    def __init__(self, room):
        self.room, self.sizes = room, []
        self._entered, self._go = Semaphore(0), Event()

    def run(self, items):
        self._entered.release()
        assert self._go.wait(10)
        self.sizes.append(len(items))
        if len(items) > self.room:
            raise torch.OutOfMemoryError
        return [100 // item for item in items]

    def submit(self, batcher, items):
        futures = []
        for item in items:
            futures.append(batcher.submit(item))
            assert len(futures) > 2 or self._entered.acquire(timeout=10)
        self._go.set()
        return futures


@pytest.mark.parametrize(("room", "size"), [(8, 8), (5, 4), (3, 2), (1, 1)])
def test_what_waits_shares_a_batch_which_is_halved_until_it_fits(room, size):
    card = Card(room)
    batcher = Batcher(card.run, 8, CPU)
    futures = card.submit(batcher, range(1, 11))
    assert [future.result(10) for future in futures] == [100 // item for item in range(1, 11)]
    assert (max(card.sizes), batcher.size) == (8, size)


def test_no_room_for_one_image_is_a_clear_failure_and_not_a_lasting_one():
    card = Card(room=0)
    batcher = Batcher(card.run, 8, CPU)
    for future in card.submit(batcher, range(1, 7)):
        with pytest.raises(UserError, match="too little free memory"):
            future.result(10)
    card.room = 1
    assert batcher.submit(4).result(10) == 25


def test_any_other_failure_reaches_all_who_wait_for_that_batch():
    card = Card(room=8)
    futures = card.submit(Batcher(card.run, 8, CPU), [1, 2, 4, 0])
    assert [type(future.exception(10)) for future in futures] == [type(None)] * 2 + [ZeroDivisionError] * 2


def test_a_gpu_too_full_for_the_model_is_not_blamed_on_the_bundle(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice.")

    monkeypatch.setattr("rop_worker.grading.grader.Grader._run", full)
    with pytest.raises(UserError, match=r"cannot compute on cpu: CUDA out of memory\.$"):
        Grader(device="cpu")


@pytest.mark.parametrize("name", ["mps", "meta", "xpu:0", "gpu", "cuda:-1", ""])
def test_other_devices_are_refused(name):
    with pytest.raises(UserError, match="not auto, cpu or cuda"):
        choose_device(name)


@pytest.mark.parametrize("usable", [True, False])
def test_cuda_is_chosen_only_if_it_works(monkeypatch, capsys, usable):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    assert str(choose_device("auto")) == ("cuda:0" if usable else "cpu")
    if not usable:
        assert gpu.main([]) == 2
        assert "no such CUDA device" in capsys.readouterr().err


def test_the_gpu_check_runs_on_the_cpu(grader, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "Grader", lambda **options: Grader(**options) if "batch_size" in options else grader)
    assert gpu.main(["--device=cpu", "--photographs=2", "--batch=1", "--batches=1", "--rounds=1"]) == 0
    assert "0 differences in 2 photographs" in capsys.readouterr().out


def test_the_gpu_check_sees_a_changed_grade(graded):
    normal = graded("retcam_003")
    changed = replace(normal, looks_normal=False, rop_probability=normal.rop_probability + 0.02)
    assert [line.split()[1] for line in gpu.differences(normal, changed)] == ["looks_normal", "rop_probability"]
