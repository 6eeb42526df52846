"""The network process: the only one that holds the model, or the GPU. It serves every frame process."""

import logging
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from pydantic import TypeAdapter

from rop_worker.grading.inference.interface import ComputedBatch, Networks
from rop_worker.pipeline.grade.messages import NICENESS, Loaded, Model
from rop_worker.processes.child import Child
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError

log = logging.getLogger(__name__)

LOAD_SECONDS = 300
_BATCH = TypeAdapter(ComputedBatch)


class NetworkProcess:
    """The parent's side of the process, which it starts without waiting.

    `on_batch` is told of each batch that a GPU computes.
    """

    def __init__(self, model: Model, log_format: str, on_batch: Callable[[ComputedBatch], None]) -> None:
        self.gpu_bytes = 0  # Held by the process, as of its latest batch.
        self.loaded: Future[Loaded] = Future()
        self._on_batch = on_batch
        self._connections, theirs = socket.socketpair()  # Carries the connection of each new frame process.
        with theirs:
            self._child = Child(f"{__name__}:run", theirs, model, log_format=log_format)
        threading.Thread(target=self._listen, name="network process", daemon=True).start()

    def connect(self) -> Connection:
        """Return a connection for a new frame process. If this process has ended, so has the connection."""
        for_frames, for_networks = Pipe()
        with for_networks:
            try:
                socket.send_fds(self._connections, [b"."], [for_networks.fileno()])
            except OSError:
                self.end()
        return for_frames

    def is_alive(self) -> bool:
        """Whether it is loading or serving."""
        return self._child.is_alive()

    def end(self) -> None:
        """Kill the process."""
        self._child.end()

    def _listen(self) -> None:
        """Take the process's messages until it ends: that it has loaded the model, and then each batch."""
        with self._connections:
            first = self._child.receive(LOAD_SECONDS)
            if first is None:
                self.loaded.set_result(Loaded(fault="the grading process died or hung while it loaded the model"))
                return
            self.loaded.set_result(Loaded.model_validate_json(first))
            while True:
                message = self._child.receive(None)
                if not message:
                    break
                batch = _BATCH.validate_json(message)
                self.gpu_bytes = batch.gpu_bytes
                self._on_batch(batch)
            self.gpu_bytes = 0


def run(parent: Connection, connections: socket.socket, model: Model) -> None:
    """Load the networks, and then give each frame process a thread. This is the process's main function."""
    try:
        with loading():
            networks = model.load_networks(lambda batch: parent.send_bytes(_BATCH.dump_json(batch)))
    except UserError as error:
        parent.send_bytes(Loaded(fault=str(error)).model_dump_json().encode())
        return
    if not networks.is_on_gpu:  # A GPU must not stand idle while the frame processes have the cores.
        os.nice(NICENESS)
    parent.send_bytes(Loaded(version=networks.card.version, is_on_gpu=networks.is_on_gpu).model_dump_json().encode())
    while True:
        _, descriptors, _, _ = socket.recv_fds(connections, bufsize=1, maxfds=1)
        if not descriptors:  # The parent has gone.
            return
        threading.Thread(target=_serve, args=(Connection(descriptors[0]), networks), daemon=True).start()


def _serve(connection: Connection, networks: Networks) -> None:
    from rop_worker.grading.inference.remote import answer_requests  # Brings NumPy, which the parent does without.

    try:
        answer_requests(connection, networks)
    except Exception:  # The parent starts afresh, since CUDA's state may be spoilt.
        log.exception("running a network failed")
        os._exit(1)
