"""Makes sure that the ledger hears of each object that was not stored, even if the ledger or this process fails."""

from collections import deque
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from dicom_node import Association
from rop_worker.config.settings import Settings
from rop_worker.ledger import Ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.exams.losses import ArrivalNote, LostObject, record_abandoned, record_loss

_MOST_UNRECORDED = 1000


class LossRecorder:
    """Records a loss in the ledger if that answers, or else in the data folder, or else in memory."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool) -> None:
        self._settings = settings
        self._ledger = ledger
        self._spool = spool
        self._notes: dict[str, ArrivalNote] = {}  # By association, which sends one object at a time.
        self._unrecorded: deque[LostObject] = deque(maxlen=_MOST_UNRECORDED)  # With neither ledger nor disk.

    def begin_arrival(self, association: Association, if_lost: LostObject) -> None:
        """Leave a note of an object that has begun to arrive, in case this process dies."""
        with suppress(OSError):  # Then storing it will fail too, and be recorded.
            self._notes[association.id] = ArrivalNote(self._spool, if_lost)

    def end_arrival(self, association: Association) -> None:
        """Remove the note of an object that has been stored, or whose loss has been recorded."""
        note = self._notes.pop(association.id, None)
        if note:
            note.remove()

    def record(self, association: Association, lost: LostObject, *, ledger_answers: bool = True) -> None:
        """Record a loss. A ledger that has just failed is not tried again, so that the sender does not wait twice."""
        is_recorded = False
        if ledger_answers:
            with suppress(SQLAlchemyError):
                record_loss(self._settings, self._ledger, self._spool, lost)
                is_recorded = True
        if not is_recorded:
            try:
                ArrivalNote(self._spool, lost).abandon()
            except OSError:
                self._unrecorded.append(lost)
        self.end_arrival(association)

    def record_waiting(self) -> None:
        """Enter in the ledger the losses that could not be entered when they happened."""
        while self._unrecorded:
            record_loss(self._settings, self._ledger, self._spool, self._unrecorded[0])
            self._unrecorded.popleft()
        record_abandoned(self._settings, self._ledger, self._spool)
