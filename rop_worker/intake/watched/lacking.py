"""Making an exam lack the files of a watched folder that may be its own, so that it cannot be routine without them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy.orm import Session

from rop_worker.intake.importing import ImportChannel, Importer
from rop_worker.intake.missing import UNPLACED, MissingFiles, forget_losses, is_any_waiting
from rop_worker.intake.visits import Visits
from rop_worker.intake.watched.placing import UnplacedError, infant_of_subfolder
from rop_worker.intake.whose import own_names, row_for_import
from rop_worker.records.patients.folder_names import infants_mentioned_in


@dataclass(frozen=True, repr=False)
class Waiting:
    """The files that may be one subfolder's infant's, and have not been imported."""

    own: Mapping[str, str]  # Why each of the subfolder's own files waits.
    loose: Mapping[str, bool]  # For each that is in no subfolder, whether it came with this one's latest files.


@dataclass(repr=False)
class Lacking:
    """What the exams of one subfolder's infant lack."""

    importer: Importer
    unit: str
    subfolder: str
    _added: Waiting | None = None  # What the ledger has been told.
    _kept: set[str] | None = None  # The names that were waiting when all else was last forgotten.

    def note_import(self) -> None:
        """Note that an import may have begun an exam, which has yet to be told what waits."""
        self._added = None

    def add_waiting(self, waiting: Waiting) -> None:
        """Make the latest exam lack these files for as long as they wait."""
        if waiting == self._added:
            return
        whys = dict(waiting.own)
        if waiting.loose:
            whys |= dict.fromkeys(self._may_be_ours(waiting.loose), UNPLACED)
        if whys:
            self.add(whys)
        self._added = waiting

    def forget_all_but(self, waiting: set[str]) -> None:
        """Have exams reported without the files that have been moved, renamed or removed."""
        if waiting == self._kept:
            return
        with self.importer.ledger.read() as session:
            gone = self._losses_no_longer_waiting(session, waiting)
        if gone:
            with self.importer.ledger.write() as session:
                forget_losses(session, gone)
        self._kept = waiting

    def add(self, whys: Mapping[str, str]) -> bool:
        """Make the exam that has just had imported files lack these. Returns False if there is no such exam."""
        with self.importer.ledger.read() as session:
            missing = self._missing_files(session)
            if missing is None:
                return False
            exam = Visits(session, self.importer.settings, self.importer.spool, missing.infant).just_imported()
        if exam is None:
            return False
        with self.importer.ledger.write() as session:
            missing.expect(session, exam.id, whys)
        self._kept = None
        return True

    def _losses_no_longer_waiting(self, session: Session, waiting: set[str]) -> list[int]:
        if not is_any_waiting(session):
            return []
        missing = self._missing_files(session)
        if missing is None:
            return []
        return missing.no_longer_waiting(session, waiting)

    def _may_be_ours(self, loose: Mapping[str, bool]) -> Collection[str]:
        """Return the loose files that are named for this infant, or name nobody and came with its files."""
        names = []
        with self.importer.ledger.read() as session:
            missing = self._missing_files(session)
            if missing is None:
                return []
            for name, came_with_ours in loose.items():
                named = {infant.record_id for infant in infants_mentioned_in(session, self.unit, name)}
                if missing.infant.record_id in named or (came_with_ours and not named):
                    names.append(name)
        return names

    def _missing_files(self, session: Session) -> MissingFiles | None:
        """Return None unless the subfolder is one infant's."""
        try:
            infant = row_for_import(session, infant_of_subfolder(session, self.unit, self.subfolder))
        except UnplacedError:
            return None
        return MissingFiles(self.importer.settings, infant, ImportChannel.FOLDER.sender, own_names(session, infant))
