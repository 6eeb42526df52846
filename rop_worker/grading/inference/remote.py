"""Networks that run in another process, and both ends of the connection to it.

Every message is in the safetensors format or JSON, never a pickle: the asking process decodes whatever a sender made.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from rop_worker.grading.bundle.card import Card
from rop_worker.grading.inference.interface import NetworkName, Networks


class NetworksGone(Exception):
    """The process that runs the networks has ended."""


class RemoteNetworks:
    """Networks that `answer_requests` runs at the other end of a connection.

    Only one thread may use them at a time. Every call can raise NetworksGone.
    """

    is_on_gpu = False

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.card = Card.model_validate_json(self._receive())
        self.heads: Mapping[str, NDArray[Any]] = load(self._receive())

    def run(self, name: NetworkName, pixels: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Return one network's outputs for the `View.pixels` of one view."""
        with suppress(OSError):  # The wait for the answer shows that it has ended.
            self._connection.send_bytes(_packed({name: pixels}))
        outputs = load(self._receive())
        return [outputs[str(place)] for place in range(len(outputs))]

    def _receive(self) -> bytes:
        try:
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise NetworksGone from None


def answer_requests(connection: Connection, networks: Networks) -> None:
    """Serve one `RemoteNetworks` until its process ends."""
    card = networks.card.model_copy(update={"data": {}, "figures": {}})  # These are long, and no grade needs them.
    with connection, suppress(EOFError, OSError):
        connection.send_bytes(card.model_dump_json().encode())
        connection.send_bytes(_packed(networks.heads))
        while True:
            ((name, pixels),) = load(connection.recv_bytes()).items()
            outputs = networks.run(NetworkName(name), pixels)
            connection.send_bytes(_packed({str(place): output for place, output in enumerate(outputs)}))


def _packed(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Encode arrays as a message. Safetensors copies an array's memory as it lies, so it must lie row by row."""
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
