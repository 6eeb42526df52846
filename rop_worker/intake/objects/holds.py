"""Holds, by which an open association delays the reports of the exams that it has sent images to."""

from datetime import timedelta

from sqlalchemy import bindparam, delete, insert, update
from sqlalchemy.orm import Session

from dicom_node import Association
from rop_worker.config.settings import Settings
from rop_worker.ledger import LEASE, Exam, Hold, Ledger, now
from rop_worker.ledger.work import exam_states

# What every image needs is built once, since building a statement takes longer than running it.
_EXTEND_HOLD = update(Hold).where(Hold.exam_id == bindparam("exam"), Hold.association == bindparam("holder"))
_ADD_HOLD = insert(Hold)


class Holds:
    """The holds of this process's associations. They are leased, so they end soon after the process does."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._association_ids: set[str] = set()

    def register(self, association: Association) -> None:
        """Note that an association may come to hold exams, so that its holds are renewed and released."""
        self._association_ids.add(association.id)

    def keep_open(self, session: Session, exam: Exam, association: Association) -> None:
        """Begin an exam's quiet period again, and add or extend the association's hold on it."""
        moment = now()
        exam_states.more_images_expected(exam, moment + timedelta(seconds=self._settings.quiet_seconds))
        times = {"until": moment + timedelta(seconds=self._settings.hold_seconds), "leased_until": moment + LEASE}
        connection = session.connection()
        extended = connection.execute(_EXTEND_HOLD, {"exam": exam.id, "holder": association.id, **times})
        if not extended.rowcount:
            connection.execute(_ADD_HOLD, {"exam_id": exam.id, "association": association.id, **times})

    def release(self, association: Association) -> None:
        """End the holds of an association that has closed."""
        if association.id in self._association_ids:
            self._association_ids.remove(association.id)
            with self._ledger.write() as session:
                session.execute(delete(Hold).where(Hold.association == association.id))

    def renew(self) -> None:
        """Renew the leases of this process's holds, and delete the holds whose leases have ended."""
        with self._ledger.write(lock="holds") as session:
            ours = Hold.association.in_(self._association_ids.copy())
            session.execute(update(Hold).where(ours).values(leased_until=now() + LEASE))
            session.execute(delete(Hold).where(Hold.leased_until < now()))
