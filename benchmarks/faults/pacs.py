"""A PACS that can be made to fail, and that notes every object it ever takes, repeats included."""

import hashlib
import threading
from dataclasses import dataclass
from typing import Literal, Self

from pynetdicom import AE, AllStoragePresentationContexts, VerificationPresentationContexts, evt
from pynetdicom.events import Event

from tests.support.tools import free_port

Mood = Literal["well", "gone", "stalling", "refusing", "hanging up"]


@dataclass(frozen=True)
class Held:
    patient: str
    revision: int
    modality: str
    digest: str
    description: str
    images: frozenset[str]  # The UIDs that an SR gives as its evidence.


class Pacs:
    def __init__(self) -> None:
        self._port = free_port()
        self.url = f"dicom://PACS@127.0.0.1:{self._port}"
        self.held: list[Held] = []
        self.met_fault = threading.Event()  # An object has arrived since the mood last changed.
        self._mood: Mood = "gone"
        self._awake = threading.Event()
        self._entity = AE("PACS")
        self._entity.supported_contexts = AllStoragePresentationContexts + VerificationPresentationContexts

    def __enter__(self) -> Self:
        self.become("well")
        return self

    def __exit__(self, *_: object) -> None:
        self.become("gone")

    def become(self, mood: Mood) -> None:
        earlier, self._mood = self._mood, mood
        self.met_fault.clear()
        self._awake.clear() if mood == "stalling" else self._awake.set()
        if mood == "gone":
            self._entity.shutdown()
        elif earlier == "gone":
            handlers = [(evt.EVT_C_STORE, self._store)]
            self._entity.start_server(("127.0.0.1", self._port), block=False, evt_handlers=handlers)

    def _store(self, event: Event) -> int:
        mood = self._mood
        self.met_fault.set()
        if mood == "refusing":
            return 0xA700
        self._awake.wait()
        dataset = event.dataset
        images = frozenset(
            image.ReferencedSOPInstanceUID
            for study in dataset.get("CurrentRequestedProcedureEvidenceSequence", ())
            for series in study.ReferencedSeriesSequence
            for image in series.ReferencedSOPSequence
        )
        digest = hashlib.sha256(event.request.DataSet.getvalue()).hexdigest()
        revision = (dataset.SeriesNumber - 9000) // 10
        self.held.append(Held(dataset.PatientID, revision, dataset.Modality, digest, dataset.SeriesDescription, images))
        if mood == "hanging up":  # It has the object, and the sender cannot know.
            event.assoc.abort(block=True)
        return 0
