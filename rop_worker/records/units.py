"""Which unit a caller belongs to."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from dicom_node import AllowedCaller
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Infant, Ledger, Revision
from rop_worker.records.follow_up import refresh_due
from rop_worker.records.infants import add_infant, record_of


class Units:
    """The configured units. The empty name is that of every other caller."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._units = settings, settings.units
        named = [(AllowedCaller.parse(caller), name) for name, unit in self._units.items() for caller in unit.callers]
        self._callers = sorted(named, key=lambda pair: _breadth(pair[0]))

    def of_sender(self, sender: str) -> str:
        """The unit of `AE@ADDRESS`. Where two could claim it, the narrower entry does."""
        ae_title, _, host = sender.rpartition("@")
        return next((name for caller, name in self._callers if caller.admits(ae_title, host)), "")

    def issuer(self, unit: str) -> str:
        """The issuer of a unit's patient IDs, for images that name none."""
        return self._units[unit].issuer if unit else ""

    def claim_earlier_exams(self, ledger: Ledger) -> None:
        """Give each unit the exams and infants that its callers sent before it was configured."""
        if not self._units:
            return
        unclaimed = select(Exam.sent_infant_id, Exam.id, func.min(Image.sender)).join(Image)
        unclaimed = unclaimed.where(Exam.unit == "", Exam.infant_id == Exam.sent_infant_id).group_by(Exam.id)
        claims: dict[str, dict[str, list[str]]] = {}
        with ledger.read() as session:
            for infant_id, exam_id, sender in session.execute(unclaimed):
                claims.setdefault(infant_id, {}).setdefault(self.of_sender(sender), []).append(exam_id)
        for infant_id, by_unit in claims.items():
            if any(by_unit):
                with ledger.write(lock="records") as session:
                    self._claim(session, session.get_one(Infant, infant_id), by_unit)

    def _claim(self, session: Session, infant: Infant, by_unit: dict[str, list[str]]) -> None:
        """An ID that several units used becomes an infant in each."""
        if infant.unit:  # Another process has been quicker.
            return
        rows: list[Infant] = []
        for unit, exam_ids in sorted(by_unit.items()):
            row = infant if not rows else add_infant(session, unit, infant.patient_id, infant.issuer)
            row.unit, row.closure = unit, infant.closure
            if len(by_unit) > 1:
                row.name, row.sex, row.born, row.is_described = "", "", None, False
            claimed = update(Exam).where(Exam.id.in_(exam_ids))
            session.execute(claimed.values(unit=unit, infant_id=row.id, sent_infant_id=row.id))
            session.execute(update(Revision).where(Revision.exam_id.in_(exam_ids)).values(infant_id=row.id))
            rows.append(row)
        for row in rows if len(rows) > 1 else ():
            refresh_due(session, self._settings, record_of(session, row.id))


def _breadth(caller: AllowedCaller) -> tuple[bool, float]:
    return caller.ae_title is None, caller.network.num_addresses if caller.network else float("inf")
