"""A grader that does what a picture's first pixel says. `python -m harness.fake_grader` is `rop` with it."""

import os
import signal
import time
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from harness.findings import framed, normal, ridge
from rop_clinical import Refusal, Stage
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.results import GradedImage
from rop_worker.text.errors import UserError


class Shows(IntEnum):
    NORMAL = 0
    RIDGE = 1
    STAGE_THREE = 2
    CRASH = 3
    HANG = 4
    ERROR = 5
    SLOW = 6


AIMS = ("iris", "disc", "temporal", "nasal", "superior", "inferior")
_AIMED = (1, 2, 3)


def aimed(rgb, view, *, is_blurred=False):
    """Mark a picture as one of the protocol's views."""
    rgb[0, 1] = _AIMED
    rgb[0, 2] = (AIMS.index(view), is_blurred, 0)
    return rgb


def picture(shows=Shows.NORMAL, seed=0):
    rgb = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    rgb[0, 0] = shows
    return rgb


class FakeGrader:
    def grade(self, rgb, source, laterality):
        shows = rgb[0, 0, 0]
        if shows == Shows.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if shows == Shows.ERROR:
            message = "an error that quotes Secret^Infant"  # Apart, since a traceback shows the line that raises.
            raise ValueError(message)
        time.sleep({Shows.HANG: 600, Shows.SLOW: 1}.get(shows, 0))
        view = {"fingerprint": int.from_bytes(rgb[1].tobytes()[:32])}
        stage = {Shows.RIDGE: Stage.TWO, Shows.STAGE_THREE: Stage.THREE}.get(shows)
        findings = ridge(source, laterality, stage, **view) if stage else normal(source, laterality, **view)
        if tuple(rgb[0, 1]) == _AIMED:
            findings = framed(findings, AIMS[rgb[0, 2, 0]], Refusal.BLURRED if rgb[0, 2, 1] else None)
        preview = BytesIO()
        Image.fromarray(rgb).save(preview, "JPEG")
        return GradedImage(findings, (1600, 1200), preview.getvalue(), None)


class FakeNetworks:
    """`FakeGrader` never runs them."""

    def __init__(self, is_on_gpu):
        self.card = read_card(None).model_copy(update={"version": "fake-1"})
        self.heads = {}
        self.is_on_gpu = is_on_gpu


@dataclass(frozen=True)
class FakeModel:
    """Fails to load while the file `broken` exists."""

    grader: type = FakeGrader
    broken: Path | None = None
    is_on_gpu: bool = False

    def load_networks(self, _on_batch):
        if self.broken and self.broken.exists():
            raise UserError("the bundle is damaged")
        return FakeNetworks(self.is_on_gpu)

    def load_grader(self, _networks):
        return self.grader()


def model_of(settings):
    return FakeModel(broken=settings.data_dir / "broken")


if __name__ == "__main__":
    from rop_worker.cli import main
    from rop_worker.pipeline.grade import pool

    pool.model_of = model_of
    main()
