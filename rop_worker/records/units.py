"""Which unit a caller belongs to."""

from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from dicom_node import AllowedCaller
from rop_clinical.record import Closure, Enrolled, ExamRemoved, Removal
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Exam, Image, Infant, Ledger, Revision, SignedReading
from rop_worker.records.exams.exam_facts import SERVICE, enter_exam, latest_examined
from rop_worker.records.infants import add_infant
from rop_worker.records.writer import RecordWriter, locked_exams

IMPORTED = "files"  # In a sender's name, where a caller has its address.


def is_imported(sender: str) -> bool:
    """Whether an image of this sender came as a file, and not from a DICOM caller."""
    return sender.endswith(f"@{IMPORTED}")


class _UnitCaller(NamedTuple):
    caller: AllowedCaller
    unit: str


class Units:
    """The configured units. The empty name is that of every other caller."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._units = settings.units
        self._callers: list[_UnitCaller] = []  # The narrowest first.
        for name, unit in self._units.items():
            self._callers += [_UnitCaller(AllowedCaller.parse(caller), name) for caller in unit.callers]
        self._callers.sort(key=lambda entry: _breadth(entry.caller))

    def of_sender(self, sender: str) -> str:
        """Return the unit of `AE@ADDRESS`. Where two could claim it, the narrower entry does."""
        if is_imported(sender):
            return ""
        ae_title, _, host = sender.rpartition("@")
        return next((name for caller, name in self._callers if caller.admits(ae_title, host)), "")

    def claim_earlier_exams(self, ledger: Ledger) -> None:
        """Give each unit the exams and infants that its callers sent before it was configured."""
        if not self._units:
            return
        unclaimed = select(Exam.sent_infant_id, Exam.id, func.min(Image.sender)).join(Image)
        unclaimed = unclaimed.where(Exam.unit == "", Exam.infant_id == Exam.sent_infant_id).group_by(Exam.id)
        claims: dict[str, dict[str, list[str]]] = {}  # The ids of exams, by infant and then by their sender's unit.
        imported: dict[str, list[str]] = {}  # The ids of imported exams, by infant.
        with ledger.read() as session:
            for infant_id, exam_id, sender in session.execute(unclaimed):
                if is_imported(sender):
                    imported.setdefault(infant_id, []).append(exam_id)
                else:
                    claims.setdefault(infant_id, {}).setdefault(self.of_sender(sender), []).append(exam_id)
        for infant_id, by_unit in claims.items():
            if any(unit != "" for unit in by_unit):
                by_unit[min(by_unit)] += imported.get(infant_id, [])  # They stay with the record that was chosen.
                with ledger.write(lock=RECORDS) as session:
                    self._claim(session, session.get_one(Infant, infant_id), by_unit)

    def _claim(self, session: Session, infant: Infant, by_unit: dict[str, list[str]]) -> None:
        """Give an infant and its exams to their unit. An ID that several units used becomes an infant in each."""
        if infant.unit:  # Another process has been quicker.
            return
        first, *others = sorted(by_unit)
        infant.unit = first
        session.execute(update(Exam).where(Exam.id.in_(by_unit[first])).values(unit=first))
        for unit in others:
            infant.is_described = False
            self._split(session, infant, add_infant(session, unit, infant.patient_id, infant.issuer), by_unit[unit])
        RecordWriter(session, self._settings, infant.id).save()

    def _split(self, session: Session, shared: Infant, own: Infant, exam_ids: list[str]) -> None:
        """Move one unit's exams to an infant of its own, which is followed or not as the shared one was."""
        own.is_described = False
        writer = RecordWriter(session, self._settings, shared.id, own.id)
        before = writer.record
        session.execute(update(Revision).where(Revision.exam_id.in_(exam_ids)).values(infant_id=own.id))
        misfiled = Revision.exam_id.in_(exam_ids) & (Revision.filed_under == shared.id)
        session.execute(update(Revision).where(misfiled).values(filed_under=own.id))
        session.execute(update(SignedReading).where(SignedReading.exam_id.in_(exam_ids)).values(signed_for=own.id))
        if before.facts.of(Enrolled):
            writer.enrol(SERVICE, own.id)
        for exam in locked_exams(session, exam_ids):
            exam.unit = own.unit
            exam.infant_id = own.id
            exam.sent_infant_id = own.id
            if before.exam(exam.id):
                writer.enter(SERVICE, shared.id, ExamRemoved(exam.id, Removal.REASSIGNED))
                enter_exam(writer, SERVICE, exam, latest_examined(session, exam))
        if before.closed_by and before.closure is Closure.NOT_FOLLOWED:
            writer.enter(SERVICE, own.id, before.closed_by.event)
        writer.save()


def _breadth(caller: AllowedCaller) -> tuple[bool, float]:
    """An entry with an AE title is narrower than one without. After that, one with fewer addresses is."""
    addresses = caller.network.num_addresses if caller.network else float("inf")
    return caller.ae_title is None, addresses
