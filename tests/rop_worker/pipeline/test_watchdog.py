import threading
import time

from rop_worker.pipeline.grade import task as grade
from rop_worker.pipeline.runtime import watchdog
from rop_worker.pipeline.runtime.watchdog import Watchdog, progressed
from tests.support.pipeline import one_database, photograph
from tests.support.tools import wait_for


def watched(dog, work):
    def run():
        with dog.watch():
            work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


@one_database
def test_a_render_that_always_hangs_is_ended_and_the_exam_is_reported_without_pictures(pipeline, monkeypatch):
    dog, render = Watchdog(600), grade.render

    def hang_on_pictures(report):
        while any(image.reference for image in report.images.values()):
            dog.extend(-600)
            time.sleep(0.01)
        return render(report)

    monkeypatch.setattr(grade, "render", hang_on_pictures)
    pipeline.receive(photograph())
    errors = []
    for _ in range(4):
        pipeline.skip_waits()
        task = watched(dog, pipeline.grade)
        wait_for(lambda task=task: dog.check() and not task.is_alive(), 60)
        errors.append(pipeline.exam()["error"])
    assert errors == ["TaskHung"] * 3 + [None]
    assert any("pictures could not" in flag for flag in pipeline.exam()["result"]["flags"])


def test_a_task_that_announced_its_wait_is_left_alone():
    dog, waiting, done, finished = Watchdog(0), threading.Event(), threading.Event(), []
    task = watched(dog, lambda: (progressed(600), waiting.set(), done.wait(), finished.append(True)))
    waiting.wait()
    assert dog.check()
    done.set()
    task.join()
    assert finished


def test_a_task_stuck_in_native_code_is_reported_so_that_the_process_ends(monkeypatch):
    monkeypatch.setattr(watchdog, "_GRACE_SECONDS", 0)
    dog, lock = Watchdog(0), threading.Lock()
    lock.acquire()  # For good.
    watched(dog, lock.acquire)
    time.sleep(0.2)
    assert wait_for(lambda: not dog.check())
