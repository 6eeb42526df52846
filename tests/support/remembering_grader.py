"""The real grader, which grades each distinct picture once. For many exams that share most of their photographs."""

import hashlib

from rop_worker.pipeline.grade.messages import Model


class RememberingModel(Model):
    def load_grader(self, networks):
        return _RememberingGrader(super().load_grader(networks))


class _RememberingGrader:
    def __init__(self, grader):
        self._grader, self._graded = grader, {}

    def grade(self, rgb, source, side):
        key = hashlib.sha256(rgb.tobytes()).digest(), rgb.shape, side
        if key not in self._graded:
            self._graded[key] = self._grader.grade(rgb, source, side)
        return self._graded[key]
