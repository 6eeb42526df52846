"""A fake model that shows which process graded a frame, and whose networks do what its first pixel says."""

import os
import time
from dataclasses import replace

from harness.fake_grader import FakeGrader, FakeModel, FakeNetworks, Shows, picture
from rop_worker.grading.inference.interface import NetworkName


class Witness(FakeGrader):
    """Gives its process's id as a frame's fingerprint. `ERROR` crashes the networks, and `SLOW` waits on them."""

    def __init__(self, networks):
        self._networks = networks
        networks.run(NetworkName.GRADING, picture())

    def grade(self, rgb, source, laterality):
        if rgb[0, 0, 0] != Shows.CRASH:
            self._networks.run(NetworkName.GRADING, rgb)
            rgb = picture()
        graded = super().grade(rgb, source, laterality)
        return replace(graded, findings=replace(graded.findings, fingerprint=os.getpid()))


class WitnessedNetworks(FakeNetworks):
    def run(self, _name, pixels):
        if pixels[0, 0, 0] == Shows.ERROR:
            time.sleep(0.1)
            raise RuntimeError
        time.sleep(0.3 if pixels[0, 0, 0] == Shows.SLOW else 0.02)
        return [pixels]


class WitnessedModel(FakeModel):
    def load_networks(self, _on_batch):
        return WitnessedNetworks(self.is_on_gpu)

    def load_grader(self, networks):
        return Witness(networks)
