"""Fetching studies from a PACS. What the ledger is known to have is not asked for, so a second pull resumes."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial

from sqlalchemy import delete, select

from dicom_node import (
    Association,
    CannotUnderstandError,
    DicomError,
    Header,
    OutOfResourcesError,
    Received,
    read_header,
)
from dicom_node.errors import ArchiveError
from dicom_node.objects.subject import CAMERA_MODALITIES
from dicom_node.scu.query import Archive, ListedStudy, Retrieval
from rop_worker.intake.objects import Intake
from rop_worker.ledger import Action, AuditEntry, Ledger, Precedence, now
from rop_worker.ledger.hospital import RequestedImage
from rop_worker.pipeline.receive.pull_plan import PullPlan, WholeRetrieval, plan_study
from rop_worker.records.exams.losses import exams_of_study
from rop_worker.records.exams.requests import note_arrival, record_shortfall, rest_of, take_arrivals
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER

# The modalities to look for.
OF_ANY_PATIENT = CAMERA_MODALITIES
OF_ONE_INFANT = (*OF_ANY_PATIENT, "OT", "")  # Across a hospital, these two are mostly scanned forms.
MOST_UNANSWERED = 5  # When so many studies cannot be listed, the fault is the PACS's, and the pull stops.
_OLDEST = timedelta(days=2 * 365)
_AWAITED = timedelta(hours=1)  # A PACS may go on moving images after the command that asked has been killed.
_AT_A_TIME = 200  # Images to ask for by UID. No more fit into one attribute.
_LOCK = "requested images"


def is_of_an_infant(study: ListedStudy) -> bool:
    """Whether a study may be an infant's: its dates do not show a patient who was over two years old."""
    return not _is_too_old(study.born, study.day)


def _is_too_old(born: date | None, day: date | None) -> bool:
    return bool(born and day and day - born > _OLDEST)


@dataclass
class _Shortfall:
    """What a pull has failed to bring."""

    missing: list[str] = field(default_factory=list)  # The UIDs of listed images that never came.
    unlisted: int = 0  # Objects that the PACS counted, and neither listed nor sent.
    is_unknown: bool = False  # There may be more, and nothing says how many.
    faults: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        """How many objects are known not to have come."""
        return len(self.missing) + self.unlisted

    def describe(self, fetched: int) -> str | None:
        """Say what went wrong, or return None if all has come: a later request may have made a failed one good."""
        if not self.count and not self.is_unknown:
            return None
        faults = list(dict.fromkeys(self.faults))
        if self.count:
            faults.insert(0, f"{self.count} of {fetched + self.count} images were not sent, or could not be kept")
        return ": ".join(faults)


@dataclass(frozen=True)
class Pull:
    """One PACS, as a source of one unit's exams. Its methods raise ArchiveError."""

    ledger: Ledger
    intake: Intake
    archive: Archive
    association: Association  # Names the PACS as the sender.
    unit: str
    precedence: Precedence

    def plan(self, study: ListedStudy, modalities: Collection[str]) -> PullPlan:
        """Compare a study's photographs with the ledger."""
        stored, lost = self._stored_and_lost(study)
        return plan_study(self.archive, study, modalities, stored, fell_short=rest_of(study.uid) in lost)

    def fetch(self, plan: PullPlan) -> int:
        """Bring in what a study lacks, and return how many images are new. Until all has come, it cannot be routine."""
        study = plan.study
        stored_before, _ = self._stored_and_lost(study)
        shortfall = _Shortfall()
        if plan.hides_series:
            shortfall.is_unknown = True
            shortfall.faults.append("its list of series is cut short: have its limit on matches raised")
        self._start_awaiting(plan)
        try:
            for batch in plan.whole:
                self._fetch_whole(plan, batch, shortfall)
            self._fetch_by_uid(plan, shortfall)
            shortfall.missing = self._stop_awaiting(study)
            self._record_losses(study, shortfall)
        finally:
            self.intake.on_close(self.association)

        stored_after, _ = self._stored_and_lost(study)
        fetched = len(stored_after - stored_before)
        fault = shortfall.describe(fetched)
        self._audit(f"study, {fetched} of {fetched + shortfall.count} images", fault)
        if fault is not None:
            raise ArchiveError(fault)
        return fetched

    @property
    def _peer(self) -> str:
        return f"{self.association.calling_ae_title}@{self.association.host}"

    def _stored_and_lost(self, study: ListedStudy) -> tuple[set[str], set[str]]:
        """Return the UIDs of a study's images that the ledger has, and of those that it counts as lost."""
        stored: set[str] = set()
        lost: set[str] = set()
        with self.ledger.read() as session:
            for exam in session.scalars(exams_of_study(self.unit, study.patient_id, study.uid)).all():
                stored.update(image.sop_instance_uid for image in exam.images)
                lost.update(loss.sop_instance_uid for loss in exam.losses)
        return stored, lost

    def _record_losses(self, study: ListedStudy, shortfall: _Shortfall) -> None:
        """Enter what has not come as lost images of the study's exams. One stands for all that have no known UID."""
        lost = list(shortfall.missing)
        if shortfall.unlisted or shortfall.is_unknown:
            lost.append(rest_of(study.uid))
        with self.ledger.write() as session:
            exams = session.scalars(exams_of_study(self.unit, study.patient_id, study.uid))
            record_shortfall(session, [exam.id for exam in exams], study.uid, lost, self._peer)

    def _fetch_whole(self, plan: PullPlan, batch: WholeRetrieval, shortfall: _Shortfall) -> None:
        """Ask for a series or a study, and compare what comes with the largest number that the PACS has given."""
        refused: set[str] = set()
        count = batch.count
        try:
            count = max(count, self.archive.retrieve(batch.retrieval, partial(self._take, plan, refused)))
        except ArchiveError as error:
            shortfall.faults.append(str(error))
            shortfall.is_unknown |= not batch.is_listed_whole
        with self.ledger.write(lock=_LOCK) as session:
            accounted_for = batch.listed_uids | take_arrivals(session, plan.study.uid)
        shortfall.unlisted += max(count - len(accounted_for), len(refused - accounted_for))

    def _fetch_by_uid(self, plan: PullPlan, shortfall: _Shortfall) -> None:
        """Ask for the listed images that have not come yet."""
        of_study = select(RequestedImage.sop_instance_uid).where(RequestedImage.study_uid == plan.study.uid)
        with self.ledger.read() as session:
            awaited = set(session.scalars(of_study))
        try:
            for series, classes in plan.lacking.items():
                uids = [each for each in classes if each in awaited]
                for start in range(0, len(uids), _AT_A_TIME):
                    some = tuple(uids[start : start + _AT_A_TIME])
                    retrieval = Retrieval(series.study_uid, series.uid, some, frozenset(classes.values()))
                    self.archive.retrieve(retrieval, partial(self._take, plan, set()))
        except ArchiveError as error:
            shortfall.faults.append(str(error))

    def _start_awaiting(self, plan: PullPlan) -> None:
        """Enter the images that are asked for.

        The rows tell the listener, to which a C-MOVE sends, whose images these are and how pressing.
        """
        shared = {"study_uid": plan.study.uid, "unit": self.unit, "precedence": self.precedence}
        with self.ledger.write(lock=_LOCK) as session:
            earlier = (RequestedImage.study_uid == plan.study.uid) | (RequestedImage.until < now())
            session.execute(delete(RequestedImage).where(earlier))
            for instance in (*plan.uids, rest_of(plan.study.uid)):
                session.merge(RequestedImage(sop_instance_uid=instance, until=now() + _AWAITED, **shared))

    def _stop_awaiting(self, study: ListedStudy) -> list[str]:
        """Remove those rows, and return the UIDs of the listed images that never came.

        If a camera sends one later, it is as pressing as any other.
        """
        with self.ledger.write(lock=_LOCK) as session:
            take_arrivals(session, study.uid)
            unanswered = delete(RequestedImage).where(RequestedImage.study_uid == study.uid)
            uids = session.scalars(unanswered.returning(RequestedImage.sop_instance_uid))
            return sorted(set(uids) - {rest_of(study.uid)})

    def _take(self, plan: PullPlan, refused: set[str], content: bytes) -> bool:
        """Keep an object, unless it only came along with its study. Return False if it is refused."""
        instance = f"unreadable {len(refused)}"
        with suppress(DicomError):  # The intake will refuse it, and record why.
            header = read_header(content)
            instance = header.sop_instance_uid
            why_unwanted = _why_unwanted(header, plan)
            if why_unwanted and instance not in plan.uids:
                self._ignore(plan.study, header, why_unwanted)
                return True
        with suppress(CannotUnderstandError, DicomError, OutOfResourcesError):
            self.intake.on_store(Received(self.association, "", "", "", content))
            return True
        refused.add(instance)
        return False

    def _ignore(self, study: ListedStudy, header: Header, why: str) -> None:
        """Count an object that is not kept as having arrived, and enter it in the audit trail."""
        with self.ledger.write(lock=_LOCK) as session:
            note_arrival(session, study.uid, header.sop_instance_uid)
            entry = AuditEntry(action=Action.IGNORED, peer=self._peer, what="object", detail=why)
            entry.sop_class_uid = header.sop_class_uid[:LONGEST_IDENTIFIER]
            entry.sop_instance_uid = header.sop_instance_uid[:LONGEST_IDENTIFIER]
            session.add(entry)

    def _audit(self, what: str, fault: str | None) -> None:
        with self.ledger.write() as session:
            session.add(AuditEntry(action=Action.PULLED, peer=self._peer, what=what, detail=fault))


def _why_unwanted(header: Header, plan: PullPlan) -> str | None:
    """Say why an object that came along with its study is not kept, or return None if it is."""
    if header.modality and header.modality not in plan.modalities:
        return "of another modality"
    if header.patient_id != plan.study.patient_id and _is_too_old(header.birth_date, header.study_date):
        return "of another patient, who is no infant"
    return None
