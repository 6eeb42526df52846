"""A PACS that keeps what it is sent in memory, on a free loopback port."""

from io import BytesIO
from typing import Self

from pydicom import dcmread

from dicom_node import DicomNode, Listener, Received


class ThrowawayPacs:
    """A Storage SCP that listens for the length of a `with` block."""

    def __init__(self) -> None:
        self._objects: dict[str, bytes] = {}
        self._listener = Listener(self._keep, ae_title="DEMO-PACS", port=0)

    def __enter__(self) -> Self:
        self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.stop(drain_seconds=0)

    @property
    def address(self) -> DicomNode:
        """Its AE title, and the port that it was given."""
        return DicomNode(self._listener.ae_title, self._listener.host, self._listener.port)

    def document(self, sop_instance_uid: str) -> bytes:
        """The PDF inside an Encapsulated PDF object that has arrived."""
        dataset = dcmread(BytesIO(self._objects[sop_instance_uid]))
        return dataset.EncapsulatedDocument[: dataset.EncapsulatedDocumentLength]

    def _keep(self, received: Received) -> None:
        self._objects[received.sop_instance_uid] = received.data
