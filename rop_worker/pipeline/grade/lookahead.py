"""Keeps the grading pool busy with the frames that a caller will ask for next."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from rop_worker.pipeline.grade.messages import Reply, Request
from rop_worker.pipeline.grade.pool import FrameJob, GradingPool


class Lookahead:
    """Submits `requests` a little before they are needed. Ask for their replies in order; any may be left out."""

    def __init__(self, pool: GradingPool, requests: Iterable[Request]) -> None:
        self._pool = pool
        self._requests = iter(requests)
        self._submitted: deque[FrameJob] = deque()

    def reply_to(self, wanted: Request) -> Reply:
        """Return the reply to a request, and cancel those that were left out before it. Raises GraderUnavailable."""
        while True:
            for request in islice(self._requests, self._pool.lookahead - len(self._submitted)):
                self._submitted.append(self._pool.submit(request))
            job = self._submitted.popleft()
            if job.request is wanted:
                return self._pool.wait_for(job)
            job.cancel()

    def close(self) -> None:
        """Give up the frames that have not been asked for."""
        for job in self._submitted:
            job.cancel()
