"""A PACS that can be made to fail, and that notes every object it ever takes, repeats included."""

import hashlib
import re
import socket
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

from pynetdicom import AE, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import ComprehensiveSRStorage, EncapsulatedPDFStorage, Verification

from harness.tools import free_port

Mood = Literal["well", "gone", "stalling", "refusing", "hanging up"]


def _send_at_once(event: Event) -> None:
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


NO_DELAY = (evt.EVT_CONN_OPEN, _send_at_once)


@dataclass(frozen=True)
class Held:
    study: str
    restores: int  # Those before it arrived. A restored ledger counts revisions on from its backup.
    revision: int
    modality: str
    uid: str
    digest: str
    priority: str  # As its Series Description gives it.
    images: frozenset[str]  # The UIDs that an SR gives as its evidence.


class Peer(ABC):
    """A destination with moods."""

    def __init__(self) -> None:
        self._port = free_port()
        self.held: list[Held] = []
        self.restores = 0
        self.met_fault = threading.Event()  # An object has arrived since the mood last changed.
        self._mood: Mood = "gone"
        self._awake = threading.Event()

    def __enter__(self) -> Self:
        self.become("well")
        return self

    def __exit__(self, *_: object) -> None:
        self.become("gone")

    def become(self, mood: Mood) -> None:
        earlier = self._mood
        self._mood = mood
        self.met_fault.clear()
        self._awake.clear() if mood == "stalling" else self._awake.set()
        if mood == "gone" and earlier != "gone":
            self._close()
        elif earlier == "gone" and mood != "gone":
            self._listen()

    @abstractmethod
    def _listen(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...


class Pacs(Peer):
    @property
    def url(self) -> str:
        return f"dicom://PACS@127.0.0.1:{self._port}"

    def _listen(self) -> None:
        self._entity = AE("PACS")
        self._entity.maximum_pdu_size = 0
        for sop_class in (EncapsulatedPDFStorage, ComprehensiveSRStorage, Verification):
            self._entity.add_supported_context(sop_class)
        handlers = [(evt.EVT_C_STORE, self._store), NO_DELAY]
        self._entity.start_server(("127.0.0.1", self._port), block=False, evt_handlers=handlers)

    def _close(self) -> None:
        self._entity.shutdown()

    def _store(self, event: Event) -> int:
        mood = self._mood
        restores = self.restores
        self.met_fault.set()
        if mood == "refusing":
            return 0xA700
        self._awake.wait()
        dataset = event.dataset
        images: frozenset[str] = frozenset()
        for study in dataset.get("CurrentRequestedProcedureEvidenceSequence", ()):
            for series in study.ReferencedSeriesSequence:
                images |= {image.ReferencedSOPInstanceUID for image in series.ReferencedSOPSequence}
        held = Held(
            study=dataset.StudyInstanceUID,
            restores=restores,
            revision=(dataset.SeriesNumber - 9000) // 10,
            modality=dataset.Modality,
            uid=dataset.SOPInstanceUID,
            digest=hashlib.sha256(event.request.DataSet.getvalue()).hexdigest(),
            priority=re.search("urgent|review|incomplete|routine", dataset.SeriesDescription.lower())[0],
            images=images,
        )
        self.held.append(held)
        if mood == "hanging up":  # It has the object, and the sender cannot know.
            event.assoc.abort(block=True)
        return 0
