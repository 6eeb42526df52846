"""Results in order, with bounded work in flight, on the cores that the process really has."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice
from threading import Barrier, Event

import numpy as np
import pytest
import torch

from rop_clinical import Laterality, Refusal
from rop_worker.grading.frame_pool import FramePool, in_order, usable_cores


class Slow(Future):
    """Finishes only when it is waited for."""

    def __init__(self, item):
        super().__init__()
        self.item = item

    def result(self):
        return self.item

    def cancel(self):
        return True


@pytest.mark.parametrize(("share", "ahead"), [(0, 5), (0.4, 3), (7, 1)])
def test_an_endless_source_is_read_only_so_far_ahead(share, ahead):
    source = count()
    assert list(islice(in_order(Slow, source, 5, lambda _: share), 10)) == list(range(10))
    assert next(source) == 9 + ahead


def test_a_later_item_that_finishes_first_waits_its_turn():
    second_done = Event()

    def work(item):
        assert item or second_done.wait(10)
        second_done.set()
        return item

    with ThreadPoolExecutor(2) as pool:
        assert list(in_order(lambda item: pool.submit(work, item), range(4), 3)) == [0, 1, 2, 3]


def test_a_failure_of_the_source_comes_after_the_results_before_it():
    results = in_order(Slow, (6 // item for item in (1, 2, 0, 3)), 5)
    assert list(islice(results, 2)) == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_stream_keeps_its_order_and_fails_in_turn_and_the_grader_goes_on(grader, graded, infant):
    black = np.zeros((480, 640, 3), np.uint8)
    frames = [(infant("retcam_021"), "image", None), (black, "b", Laterality.LEFT), (black[0, 0], "c", None)]
    results = grader.grade_many(frames)
    assert next(results).findings == graded("retcam_021")
    assert next(results).findings.laterality is Laterality.LEFT
    with pytest.raises(IndexError):
        next(results)
    assert [result.findings.refusal for result in grader.grade_many(frames[1:2])] == [Refusal.NOT_INFANT_FUNDUS]


def test_a_lone_frame_gets_every_core_and_several_share_them():
    pool, together, own = FramePool(2, cores=4), Barrier(3), torch.get_num_threads()

    def threads(meet=lambda: None):
        meet()
        pool.take_cores()
        meet()
        return torch.get_num_threads()

    assert pool.submit(threads).result() == 4
    pair = [pool.submit(threads, together.wait) for _ in range(2)]
    together.wait(10), together.wait(10)
    assert [future.result() for future in pair] == [2, 2]
    assert torch.get_num_threads() == own
    torch.set_num_threads(own)  # Threads made later would start from the last number set.


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("2:cpu,cpuacct:/pod", {"cpu,cpuacct/cpu.cfs_quota_us": "2000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 2),
        ("2:memory:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert usable_cores(tmp_path) == min(cores, 2)
