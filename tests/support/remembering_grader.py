"""The real grader, which grades each distinct picture once. For many exams that share most of their photographs."""

import hashlib

from rop_worker.pipeline.grade.supervisor import load_grader


class RememberingGrader:
    in_flight, gpu_bytes = 1, 0

    def __init__(self, settings):
        self._grader, self._graded = load_grader(settings), {}
        self.version = self._grader.version

    def grade_many(self, frames):
        for rgb, source, side in frames:
            key = hashlib.sha256(rgb.tobytes()).digest(), rgb.shape, side
            if key not in self._graded:
                (self._graded[key],) = self._grader.grade_many([(rgb, source, side)])
            yield self._graded[key]
