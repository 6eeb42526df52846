from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.faults import reconcile
from benchmarks.faults.camera import Exam
from benchmarks.faults.pacs import Held
from benchmarks.faults.run import SHORT, run, run_undisturbed
from benchmarks.faults.site import MODES

EXAM = Exam("A", [SimpleNamespace(SOPInstanceUID=uid) for uid in "12"])


def revision(number=1, priority="urgent", restores=0, images="12"):
    name = f"{restores}.{number}"
    sr = Held("A", restores, number, "SR", f"{name}.1", "bytes", priority, frozenset(images))
    return [replace(sr, modality="DOC", uid=f"{name}.2", images=frozenset()), sr]


PDF, SR = revision()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return run_undisturbed(SHORT, 1, tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_lost_changed_doubled_or_stuck(mode, tmp_path, undisturbed):
    assert set(undisturbed.priorities.values()) == {"urgent", "review", "incomplete", "routine"}
    assert len(set(undisturbed.duties.values())) >= 3
    verdict = run(mode, SHORT, 1, tmp_path)
    assert (verdict.lost, verdict.doubled, verdict.stuck) == ([], [], 0)
    assert verdict.results == undisturbed
    assert verdict.revisions >= SHORT.exams


@pytest.mark.parametrize("held", [[], [SR], revision(images="1"), [PDF, SR, revision(2)[0]]])
def test_each_kind_of_loss_is_found(held):
    assert reconcile.lost([EXAM], [PDF, SR]) == []
    assert len(reconcile.lost([EXAM], held)) == 1


def test_the_priority_that_counts_is_that_of_the_latest_revision_that_a_pacs_keeps():
    def changed(*revisions):
        held = [each for objects in revisions for each in objects]
        return reconcile.changed({"A": "urgent"}, reconcile.priorities(held))

    assert changed(revision(2), revision(1, "incomplete")) == []
    assert changed(revision(1), revision(2, "review")) == ["A: review, not urgent"]
    assert changed(revision(2, "routine"), revision(1, restores=1)) == []
    assert changed(revision(1, "routine"), [replace(each, restores=1) for each in revision(1)]) != []


def test_only_a_repeat_that_differs_is_a_double():
    assert reconcile.doubled([PDF, SR, SR, replace(SR, restores=1), *revision(restores=1)]) == []
    assert len(reconcile.doubled([PDF, SR, replace(SR, digest="other", restores=1)])) == 1
    assert len(reconcile.doubled([PDF, SR, replace(SR, uid="other")])) == 1


def test_the_message_that_came_last_must_be_of_the_latest_revision():
    first, second = (replace(revision(number)[1], modality="ORU") for number in (1, 2))
    held = [*revision(1), *revision(2)]
    assert reconcile.untold(held, [first, second, second]) == []
    for messages in ([], [first], [second, first], [replace(second, priority="routine")]):
        assert len(reconcile.untold(held, messages)) == 1
