"""A frame process. It decodes one frame at a time, prepares it for the networks, and measures what they draw.

So a decoder that crashes takes only its own frame with it.
"""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_node import DamagedError, DicomError, read_frames
from rop_clinical import Refusal
from rop_worker.errors import UserError, describe
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.remote import NetworksGone, RemoteNetworks
from rop_worker.mapping import describe_view
from rop_worker.monitoring.logs import current_exam
from rop_worker.photographs import read_photographs, refusal_for
from rop_worker.pipeline.grade.messages import NICENESS, Model, Reply, Request

log = logging.getLogger(__name__)

_MOST_OPEN_FILES = 2
_IDLE_SECONDS = 5


def run(parent: Connection, networks: Connection, model: Model) -> None:
    """The process's main function: try the networks, then answer requests."""
    os.nice(NICENESS)
    cv2.setNumThreads(1)  # The other cores have processes of their own.
    decoder = Decoder()
    try:
        grader = model.load_grader(RemoteNetworks(networks))
        _send(parent, Reply())
        while True:
            if not parent.poll(_IDLE_SECONDS):
                decoder.close_files()
            request = parent.recv()
            current_exam.set(request.exam)
            _send(parent, answer(request, decoder, grader))
    except UserError as error:
        _send(parent, Reply(fault=str(error)))
    except (NetworksGone, EOFError, ConnectionError):
        pass
    except Exception:  # The parent takes this as a crash.
        log.exception("grading a frame failed")


@dataclass(frozen=True)
class _OpenFile:
    frames: Iterator[NDArray[np.uint8]]
    next_index: int
    modified: int


class Decoder:
    """Keeps its place in a file of several frames between requests. Other processes take the frames that it skips."""

    def __init__(self) -> None:
        self._open: dict[Path, _OpenFile] = {}  # The most recently used comes last.

    def frame(self, request: Request) -> NDArray[np.uint8]:
        """Raises DicomError, or OSError if the file cannot be read."""
        modified = request.path.stat().st_mtime_ns
        file = self._open.pop(request.path, None)
        if file is None or file.next_index > request.index or file.modified != modified:
            read = read_frames if request.is_dicom else read_photographs
            file = _OpenFile(read(request.path), 0, modified)
        rgb = next(islice(file.frames, request.index - file.next_index, None), None)
        if rgb is None:
            raise DamagedError("the file ends before this frame")
        if request.has_more:
            self._open[request.path] = _OpenFile(file.frames, request.index + 1, modified)
        if len(self._open) > _MOST_OPEN_FILES:
            del self._open[next(iter(self._open))]
        return rgb

    def close_files(self) -> None:
        """Free the memory of the files whose last frames went to other processes."""
        self._open.clear()


def answer(request: Request, decoder: Decoder, grader: Grader) -> Reply:
    """The frame's result, or why it cannot be decoded."""
    try:
        rgb = decoder.frame(request)
    except DicomError as error:
        return Reply(refusal=refusal_for(error))
    except OSError as error:
        return Reply(refusal=Refusal.FAILED, fault=describe(error))
    graded = grader.grade(rgb, "", request.laterality)  # The parent names the source.
    return Reply(graded=graded, view=describe_view(graded))


def _send(parent: Connection, reply: Reply) -> None:
    parent.send_bytes(reply.model_dump_json().encode())
