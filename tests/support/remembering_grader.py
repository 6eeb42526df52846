"""The real grader, which grades each distinct picture once. For many exams that share most of their photographs."""

import hashlib

from rop_worker.mapping import describe_view
from rop_worker.pipeline.grade import frame_process
from rop_worker.pipeline.grade.messages import Model

_described = {}


class RememberingModel(Model):
    def load_grader(self, networks):
        """This runs in a frame process, which from then on also describes each picture's vessels once."""
        frame_process.describe_view = _describe_once
        return _RememberingGrader(super().load_grader(networks))


def _describe_once(graded):
    if id(graded) not in _described:  # The grader keeps each result, so no other can come to have its id.
        _described[id(graded)] = describe_view(graded)
    return _described[id(graded)]


class _RememberingGrader:
    def __init__(self, grader):
        self._grader, self._graded = grader, {}

    def grade(self, rgb, source, side):
        key = hashlib.sha256(rgb.tobytes()).digest(), rgb.shape, side
        if key not in self._graded:
            self._graded[key] = self._grader.grade(rgb, source, side)
        return self._graded[key]
