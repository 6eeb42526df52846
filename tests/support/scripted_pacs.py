"""A PACS on loopback whose answers a test chooses."""

from pynetdicom import AE, AllStoragePresentationContexts, evt

from harness.tools import free_port


class Pacs:
    """Answers each object with the status that `answer` gives, which Orthanc cannot be made to do."""

    def __init__(self):
        self.port = free_port()
        self.url = f"dicom://PACS@127.0.0.1:{self.port}"
        self.stored = []
        self.answer = lambda _event: 0
        self.entity = AE("PACS")
        self.entity.supported_contexts = AllStoragePresentationContexts

    def start(self):
        self.entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=[(evt.EVT_C_STORE, self._store)])

    def _store(self, event):
        status = self.answer(event)
        if status == 0:
            self.stored.append((event.dataset.PatientID, event.dataset.Modality))
        return status
