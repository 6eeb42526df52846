from dataclasses import replace

import pytest

from benchmarks.faults import reconcile
from benchmarks.faults.camera import Exam
from benchmarks.faults.pacs import Held
from benchmarks.faults.run import SHORT, run
from benchmarks.faults.site import MODES

EXAM = Exam("A", [], urgent=True, acknowledged={"1", "2"})
SR = Held("A", 1, "SR", "bytes", "ROP URGENT, revision 1", frozenset({"1", "2"}))
PDF = replace(SR, modality="DOC", images=frozenset())


@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_lost_doubled_or_stuck(mode, tmp_path):
    verdict = run(mode, SHORT, 1, tmp_path)
    assert (verdict.lost, verdict.doubled, verdict.stuck) == ([], [], 0)
    assert verdict.revisions >= SHORT.exams


@pytest.mark.parametrize(
    "held",
    [
        [],
        [SR],
        [PDF, replace(SR, images=frozenset({"1"}))],
        [PDF, replace(SR, description="ROP ROUTINE, revision 1")],
        [replace(PDF, revision=2), replace(SR, revision=2)],
    ],
)
def test_each_kind_of_loss_is_found(held):
    assert reconcile.lost([EXAM], [PDF, SR]) == []
    assert len(reconcile.lost([EXAM], held)) == 1


def test_only_a_repeat_that_differs_is_a_double():
    assert reconcile.doubled([PDF, SR, SR]) == []
    assert len(reconcile.doubled([PDF, SR, replace(SR, digest="other")])) == 1
