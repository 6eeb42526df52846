"""A frame process. It decodes one frame at a time, prepares it for the networks, and measures what they draw.

So a decoder that crashes takes only its own frame with it.
"""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_node import DamagedError, DicomError, frame_decoders
from rop_clinical import Refusal
from rop_worker.files.finding import refusal_for
from rop_worker.files.photographs import page_decoders
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.remote import NetworksGone, RemoteNetworks
from rop_worker.mapping import describe_view
from rop_worker.monitoring.logs import current_exam
from rop_worker.pipeline.grade.messages import NICENESS, Model, Reply, Request
from rop_worker.processes.startup import keep_freed_memory
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

# A decoder keeps this many files open whatever their size, and more while they come to no more than these bytes.
_FILES_KEPT = 2
_BYTES_KEPT = 128 << 20
_IDLE_SECONDS = 5


def run(parent: Connection, networks: Connection, model: Model) -> None:
    """Try the networks, and then answer requests. This is the process's main function."""
    os.nice(NICENESS)
    keep_freed_memory()
    cv2.setNumThreads(1)  # The other cores have processes of their own.
    try:
        grader = model.load_grader(RemoteNetworks(networks))
    except UserError as error:
        _send(parent, Reply(fault=str(error)))
        return
    except NetworksGone:
        return
    _send(parent, Reply())
    decoder = FrameDecoder()
    while True:
        if not parent.poll(_IDLE_SECONDS):
            decoder.close_files()
        request = parent.recv()
        current_exam.set(request.exam)
        try:
            reply = answer(request, decoder, grader)
        except NetworksGone:
            return
        except Exception:  # The parent takes this as a crash.
            log.exception("grading a frame failed")
            return
        _send(parent, reply)


@dataclass(frozen=True)
class _OpenFile:
    decoders: Iterator[Callable[[], NDArray[np.uint8]]]
    next_index: int
    modified: int
    size: int


class FrameDecoder:
    """Decodes frames, and keeps its place in a file of several. Other processes decode the frames that it skips."""

    def __init__(self) -> None:
        self._open: dict[Path, _OpenFile] = {}  # The most recently used comes last.

    def frame(self, request: Request) -> NDArray[np.uint8]:
        """Decode the frame that a request names. Raises DicomError, or OSError if the file cannot be read."""
        file = self._take_open_file(request)
        decode = next(islice(file.decoders, request.index - file.next_index, None), None)
        if decode is None:
            raise DamagedError("the file ends before this frame")
        rgb = decode()
        if request.has_more:
            self._open[request.path] = replace(file, next_index=request.index + 1)
        while len(self._open) > _FILES_KEPT and sum(each.size for each in self._open.values()) > _BYTES_KEPT:
            del self._open[next(iter(self._open))]
        return rgb

    def _take_open_file(self, request: Request) -> _OpenFile:
        """Return the request's file, opened anew unless it is unchanged and has not been read past that frame."""
        status = request.path.stat()
        file = self._open.pop(request.path, None)
        if file and file.next_index <= request.index and file.modified == status.st_mtime_ns:
            return file
        open_decoders = frame_decoders if request.is_dicom else page_decoders
        return _OpenFile(open_decoders(request.path), 0, status.st_mtime_ns, status.st_size)

    def close_files(self) -> None:
        """Free the memory of the files whose last frames went to other processes."""
        self._open.clear()


def answer(request: Request, decoder: FrameDecoder, grader: Grader) -> Reply:
    """Return the frame's result, or why it cannot be decoded."""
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
