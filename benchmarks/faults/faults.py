"""The faults. Each is given an exam of its own to send, begins, lasts a while and ends."""

import random
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import get_args

import psutil

from benchmarks.faults import launcher
from benchmarks.faults.camera import Camera, Exam
from benchmarks.faults.ehr import Ehr
from benchmarks.faults.pacs import Mood, Pacs
from benchmarks.faults.site import Site
from harness.fake_grader import Shows
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis


class Faults:
    """`backlogs` has the old studies for each time that a backlog comes. `seconds` scales every outage."""

    def __init__(
        self,
        site: Site,
        pacs: Pacs,
        ehr: Ehr,
        camera: Camera,
        backlogs: list[Sequence[Exam]],
        seconds: float,
        rng: random.Random,
    ) -> None:
        self._site = site
        self._pacs = pacs
        self._ehr = ehr
        self._camera = camera
        self._backlogs = backlogs
        self._seconds = seconds
        self._rng = rng
        self.kinds: dict[str, Callable[[Exam], None]] = {
            **{f"PACS and EHR {mood}": partial(self._peers_are, mood) for mood in get_args(Mood) if mood != "well"},
            "killed while sending": self._killed_while_sending,
            "listener killed": self._listener_killed,
            "worker killed": self._worker_killed,
            "model unloadable": self._model_unloadable,
            "file away": partial(self._file_away, unreadable=False),
            "file unreadable": partial(self._file_away, unreadable=True),
            "file damaged": self._file_damaged,
            "object cut off": self._cut_off,
            "backlog": self._backlog,
            "restored from a backup": self._restored,
        }
        if site.postgres and site.redis:
            self.kinds["PostgreSQL killed"] = partial(self._server_killed, site.postgres)
            self.kinds["PostgreSQL frozen"] = self._postgresql_frozen
            self.kinds["Redis killed and wiped"] = partial(self._server_killed, site.redis)

    def _outage(self) -> None:
        time.sleep(self._rng.uniform(0.3, 1) * self._seconds)

    def _until_reported(self, exam: Exam, seconds: float = 40) -> None:
        """An outage that lasts until the exam has been reported without what the fault keeps back."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not any(each.study == exam.study for each in self._pacs.held):
            time.sleep(0.2)

    def _peers_are(self, mood: Mood, exam: Exam) -> None:
        peers = self._pacs, self._ehr
        for peer in peers:
            peer.become(mood)
        self._camera.send(exam.images)
        for peer in peers if mood != "gone" else ():  # A fault that no report meets proves nothing.
            peer.met_fault.wait(10)
        self._outage()
        for peer in peers:
            peer.become("well")

    def _killed_while_sending(self, exam: Exam) -> None:
        """The EHR has a message that it has not yet acknowledged."""
        self._ehr.become("stalling")
        self._camera.send(exam.images)
        self._ehr.met_fault.wait(40)
        for worker in self._site.workers:
            worker.kill()
        self._ehr.become("well")

    def _listener_killed(self, exam: Exam) -> None:
        self._camera.send(exam.images)
        time.sleep(self._rng.uniform(0, 0.2))
        self._rng.choice(self._site.listeners).kill()

    def _worker_killed(self, exam: Exam) -> None:
        self._camera.send(exam.images)
        deadline = time.monotonic() + 10
        while not self._site.is_grading() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._rng.choice(self._site.workers).kill()

    def _model_unloadable(self, exam: Exam) -> None:
        self._camera.send(exam.images[:-1])
        # `rop serve` does not start without its model, so the camera may have to wait for the fault's end.
        with ThreadPoolExecutor(1) as meanwhile, self._marked(launcher.BROKEN):
            for worker in self._site.workers:
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(worker.process.pid).children():
                        child.kill()
            sending = meanwhile.submit(self._camera.send, exam.images[-1:])
            self._until_reported(exam, 6 * self._seconds)  # Scaled out, it is left to other workers for a minute.
        sending.result()

    def _file_away(self, exam: Exam, *, unreadable: bool) -> None:
        with self._stored_and_ungraded(exam) as path:
            aside = path.rename(self._site.data_dir.with_name("aside"))
            if unreadable:  # A link to itself, since modes do not stop root.
                path.symlink_to(path)
        self._until_reported(exam)
        aside.replace(path)

    def _file_damaged(self, exam: Exam) -> None:
        """It still decodes, and shows stage 3 in a normal eye, or a normal eye in place of a finding."""
        with self._stored_and_ungraded(exam) as path:
            pixels = exam.images[-1].PixelData
            shows = Shows.STAGE_THREE if pixels[0] == Shows.NORMAL else Shows.NORMAL
            path.write_bytes(path.read_bytes().replace(pixels, bytes([shows]) + pixels[1:]))
        self._until_reported(exam)
        self._camera.send(exam.images[-1:])

    def _cut_off(self, exam: Exam) -> None:
        self._camera.send(exam.images[:-1])
        self._camera.cut_off(exam.images[-1])
        self._until_reported(exam)
        self._camera.send(exam.images[-1:])

    def _backlog(self, exam: Exam) -> None:
        old_images = []
        for old in self._backlogs.pop():
            old_images += old.images
        self._camera.send(old_images)
        self._camera.send(exam.images)

    def _restored(self, exam: Exam) -> None:
        """The site is lost some time after a backup, and recovered as docs/backup.md says."""
        backup = self._site.data_dir.with_name("backup")
        self._camera.send(exam.images[:-1])
        began = time.monotonic()
        self._site.rop("backup", backup)
        self._camera.send(exam.images[-1:])
        self._until_reported(exam)
        with self._site.stopped():
            self._site.erase()
            self._site.rop("restore", backup)
            self._pacs.restores += 1
            self._ehr.restores += 1
        shutil.rmtree(backup)
        self._camera.send([image for at, image in self._camera.acknowledged if at > began])

    def _server_killed(self, server: Postgres | Redis, exam: Exam) -> None:
        self._camera.send(exam.images)
        server.kill()
        self._outage()
        server.start()

    def _postgresql_frozen(self, exam: Exam) -> None:
        self._camera.send(exam.images[:-1])
        with ThreadPoolExecutor(1) as meanwhile, self._site.postgres.frozen():
            sending = meanwhile.submit(self._camera.send, exam.images[-1:])
            time.sleep(2 * self._seconds)
        sending.result()

    @contextmanager
    def _marked(self, name: str) -> Iterator[None]:
        (self._site.data_dir / name).touch()
        yield
        (self._site.data_dir / name).unlink()

    @contextmanager
    def _stored_and_ungraded(self, exam: Exam) -> Iterator[Path]:
        """The file of the exam's last image, which no worker reads until the block ends."""
        with self._marked(launcher.PAUSED):
            self._camera.send(exam.images)
            yield self._site.file_of(exam.images[-1].SOPInstanceUID)
