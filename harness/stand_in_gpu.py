"""A stand-in for a GPU: it takes the same time for any batch. `python -m harness.stand_in_gpu` is `rop` with it.

Its outputs are the real network's, computed on the CPU the first time that it meets a view. So it shows what batching
and the frame processes can do, and nothing of a real GPU's speed or rounding.
"""

import time
import zlib
from dataclasses import dataclass

from rop_worker.grading.inference.interface import ComputedBatch, NetworkName
from rop_worker.pipeline.grade.messages import Model


@dataclass(frozen=True)
class StandInModel(Model):
    seconds: float = 0.012  # What 16 views take at the 1,438 a second that an H200 has reached.

    def load_networks(self, on_batch):
        return _StandInNetworks(Model(device="cpu").load_networks(on_batch), self.seconds, on_batch)


class _StandInNetworks:
    is_on_gpu = True

    def __init__(self, on_cpu, seconds, on_batch):
        from rop_worker.grading.inference.batching import Batcher

        self.card = on_cpu.card
        self.heads = on_cpu.heads
        self._on_cpu = on_cpu
        self._seconds = seconds
        self._known = {}
        self._batcher = Batcher(self._compute, lambda views, seconds: on_batch(ComputedBatch(views, seconds, 2**20)))

    def run(self, _name, pixels):
        return self._batcher.submit(pixels).result()

    def _compute(self, batch):
        time.sleep(self._seconds)
        return [self._outputs(pixels) for pixels in batch]

    def _outputs(self, pixels):
        key = zlib.crc32(pixels)
        if key not in self._known:
            self._known[key] = self._on_cpu.run(NetworkName.GRADING, pixels)
        return self._known[key]


if __name__ == "__main__":
    from rop_worker.cli import main
    from rop_worker.pipeline.grade import pool

    pool.model_of = lambda _: StandInModel(seconds=0.5)
    main()
