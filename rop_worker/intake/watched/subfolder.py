"""One subfolder of a watched folder: which of its files are ready, their import, and which wait for a person."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from dicom_node.privacy import log_failure
from rop_clinical import Refusal
from rop_worker.intake.files import MOST_FILES, Fate, FileOutcome
from rop_worker.intake.importing import ImportChannel, Importer, ImportOptions
from rop_worker.intake.missing import ARRIVING, STILL_COPYING, UNPLACED
from rop_worker.intake.watched.lacking import Lacking, Waiting
from rop_worker.intake.watched.listing import FolderListing, list_tree, modified_times
from rop_worker.intake.watched.placing import UnplacedError, infant_of_subfolder, place_file
from rop_worker.intake.watched.watched_file import SETTLED_SECONDS, WatchedFile
from rop_worker.intake.watched.wholeness import name_when_whole
from rop_worker.ledger import HandledFile, Infant
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

_LONGEST_PATIENCE_SECONDS = 20
_RETRY_SECONDS = 2
_RETRY_FAILURE_SECONDS = 15
_BUSY_SECONDS = 600  # A subfolder that has changed this lately is listed at every look.
_MOST_LOOSE_FILES = 50  # That one exam is made to lack.
_ACTOR = Actor("the watched folder")
_LOOSE = "it is in no subfolder; move it into one that is named with the infant's ID"
_NOT_WHOLE = "it is still being copied, or its copy has stopped part-way; if this stays, copy it again"
_TOO_MANY = f"over {MOST_FILES} new files are in one subfolder; check that all are this infant's, and add fewer at once"


@dataclass(repr=False)
class Subfolder:
    """The files under one patient ID. The one with no name holds the watched folder's loose files."""

    importer: Importer
    unit: str
    root: Path
    name: str
    on_import: Callable[[], None]
    clock: Callable[[], float]
    _files: dict[str, WatchedFile] = field(default_factory=dict)
    _folders: list[str] = field(default_factory=list)
    _folder_times: list[int | None] | None = None
    _busy_until: float = 0
    _looked_at: float = 0
    _lacking: Lacking = field(init=False)
    unplaced: dict[str, str] = field(default_factory=dict)  # The files that need a person, each with the cause.

    def __post_init__(self) -> None:
        self._lacking = Lacking(self.importer, self.unit, self.name)

    def waiting_files(self) -> list[WatchedFile]:
        """Return the files that may show an eye, and have been neither imported nor refused, the latest first."""
        waiting = [file for file in self._files.values() if not file.is_done]
        return sorted(waiting, key=lambda file: file.version.changed_ns, reverse=True)

    def may_have_news(self) -> bool:
        """Say whether it is worth listing now. A file that is overwritten in an idle subfolder does not show here."""
        return self.clock() < self._busy_until or modified_times(self.root, self._folders) != self._folder_times

    def look(self, listing: FolderListing | None = None, loose: Sequence[WatchedFile] = ()) -> None:
        """List the files, unless a listing is given, and import those that are ready. Raises SQLAlchemyError.

        `loose` holds the files that wait in no subfolder, the latest first.
        """
        if listing is None:
            listing = self._list()
        self._track(listing)
        waiting = [file for file in self._files.values() if not file.is_done]
        too_many = {}
        if self.name and len(waiting) > MOST_FILES:
            too_many = {file.name: _TOO_MANY for file in waiting}
        else:
            self._attend_to([file for file in waiting if self.clock() >= file.retry_at])
        if self.name:
            self._count_waiting(listing, loose)
        causes = {file.name: file.why for file in self._files.values() if file.why}
        self.unplaced = listing.faults | causes | too_many

    def _list(self) -> FolderListing:
        folder_times = modified_times(self.root, self._folders)  # Before, so that no new file slips between.
        listing = list_tree(self.root, self.name)
        self._folder_times = folder_times if listing.folders == self._folders else None
        self._folders = listing.folders
        return listing

    def _track(self, listing: FolderListing) -> None:
        """Forget the files that have gone, and ask the ledger about those that are new or changed."""
        moment = self.clock()
        self._looked_at = moment
        fresh = {}
        for name, version in listing.files.items():
            known = self._files.get(name)
            if known and known.version == version:
                continue
            file = WatchedFile(name, version, unchanged_since=moment, waiting_since=moment)
            if known and not known.is_done:
                file.waiting_since = known.waiting_since
                file.is_counted_missing = known.is_counted_missing
            fresh[name] = file
        if fresh:
            self._recall({file.key(self.unit): file for file in fresh.values()})
        if not all(file.is_done for file in fresh.values()):
            self._busy_until = moment + _BUSY_SECONDS
        self._files = {name: fresh.get(name) or self._files[name] for name in listing.files}

    def _recall(self, by_key: dict[str, WatchedFile]) -> None:
        """Mark the files that the ledger knows to have been imported or refused, as before a restart."""
        keys = list(by_key)
        with self.importer.ledger.read() as session:
            for start in range(0, len(keys), MOST_FILES):
                some = select(HandledFile).where(HandledFile.key.in_(keys[start : start + MOST_FILES]))
                for handled in session.scalars(some):
                    by_key[handled.key].mark_handled(handled)

    def _attend_to(self, files: list[WatchedFile]) -> None:
        """Import those of these files that are ready. After a failure, they wait and are tried again."""
        try:
            for file in files:
                file.read_if_settled(self.clock())
            moment = self.clock()
            waiting = [file for file in files if not file.is_done]
            self._place([file for file in waiting if file.is_ready(moment)])
            self._report_slow([file for file in waiting if not file.is_ready(moment)])
        except SQLAlchemyError:
            raise
        except UserError as error:
            self._put_off(files, str(error), _RETRY_FAILURE_SECONDS)
        except Exception as error:  # noqa: BLE001 - one subfolder must not stop the others
            log_failure(log, error)
            self._put_off(files, f"the import failed: {describe(error)}", _RETRY_FAILURE_SECONDS)

    def _place(self, ready: list[WatchedFile]) -> None:
        """Import the files day by day.

        DICOM files go first, whatever their day, since one of another infant puts the rest in doubt.
        """
        if not ready:
            return
        dicom_by_day: dict[date | None, list[WatchedFile]] = {}
        others_by_day: dict[date | None, list[WatchedFile]] = {}
        with self.importer.ledger.read() as session:
            try:
                if not self.name:
                    raise UnplacedError(_LOOSE)
                infant = infant_of_subfolder(session, self.unit, self.name)
            except UnplacedError as error:
                self._put_off(ready, str(error), _RETRY_SECONDS)
                return
            for file in sorted(ready, key=lambda each: each.name):
                try:
                    day = place_file(session, self.importer.settings, infant, file)
                except UnplacedError as error:
                    self._put_off([file], str(error), _RETRY_SECONDS)
                    continue
                by_day = dicom_by_day if file.is_dicom else others_by_day
                by_day.setdefault(day, []).append(file)
        for by_day in (dicom_by_day, others_by_day):
            for day in sorted(by_day, key=lambda each: each or date.max):
                self._import(infant, day, by_day[day])

    def _import(self, infant: Infant, day: date | None, files: list[WatchedFile]) -> None:
        """A DICOM file of another infant goes along for as long as it is there, since it puts the rest in doubt."""
        foreign = [file for file in self._files.values() if file.names_another]
        brought = [file.brought for file in (*files, *foreign[:1])]
        imported = self.importer.import_files(infant.id, brought, ImportChannel.FOLDER, _ACTOR, ImportOptions(on=day))
        self.on_import()
        self._lacking.note_import()
        outcomes = {outcome.file.name: outcome for outcome in imported.outcomes}
        handled = []
        with self.importer.ledger.write() as session:
            for file in files:
                outcome = outcomes[file.name]
                if outcome.fate is Fate.UNDATED:
                    self._put_off([file], f"{outcome.why}; upload it with its day", _RETRY_FAILURE_SECONDS)
                    continue
                if outcome.fate is Fate.REFUSED and outcome.refusal is Refusal.NOT_RECEIVED:  # The share has failed.
                    self._put_off([file], outcome.why, _RETRY_FAILURE_SECONDS)
                    continue
                row = _handled(file.key(self.unit), infant, outcome)
                handled.append((file, row))
                if outcome.refusal is not Refusal.FAILED:  # After a restart, a decoder that hung gets another try.
                    session.merge(row)
        for file, row in handled:
            file.mark_handled(row)

    def _report_slow(self, unready: list[WatchedFile]) -> None:
        """List the files that are slow to come. Their exam then lacks them even if they are removed."""
        missing = {}
        for file in unready:
            if self.clock() - file.waiting_since < self._patience():
                continue
            file.why = file.why or _NOT_WHOLE
            final_name = name_when_whole(file.name)
            has_come = final_name != file.name and final_name in self._files
            if final_name and not has_come and not file.is_counted_missing:
                missing[final_name] = file
        if missing and self._lacking.add(dict.fromkeys(missing, STILL_COPYING)):
            for file in missing.values():
                file.is_counted_missing = True

    def _patience(self) -> float:
        """Return how many seconds a file may take to be copied before it counts as slow."""
        return min(max(self.importer.settings.quiet_seconds / 2, _RETRY_SECONDS), _LONGEST_PATIENCE_SECONDS)

    def _count_waiting(self, listing: FolderListing, loose: Sequence[WatchedFile]) -> None:
        """Whatever has not been imported may show this infant's eye, so the exam lacks it for as long as it waits."""
        files = self.waiting_files()
        own = dict.fromkeys(listing.faults, UNPLACED)
        if len(files) > MOST_FILES:
            own[self.name] = UNPLACED
        else:
            for file in files:
                why = self._why_lacked(file)
                if why:
                    own[file.name] = why
        latest = max((version.changed_ns for version in listing.files.values()), default=0)
        visit_began = latest - self.importer.settings.hold_seconds * 1e9
        strays = [file for file in loose[:_MOST_LOOSE_FILES] if not self._has_just_appeared(file)]
        self._lacking.add_waiting(Waiting(own, {file.name: file.version.changed_ns > visit_began for file in strays}))
        if not any(self._has_just_appeared(file) for file in files):  # It may be one that has been renamed.
            self._lacking.forget_all_but({*own, *(file.name for file in loose)})

    def _why_lacked(self, file: WatchedFile) -> str | None:
        """Return why an exam is to lack a waiting file, or None if it is not to.

        Most files are imported at the look after they appear. A copy that has stopped is left to `_report_slow`.
        """
        moment = self.clock()
        if self._has_just_appeared(file) or file.is_counted_missing:
            return None
        if file.is_ready(moment):
            return UNPLACED if file.why else ARRIVING
        if moment - file.unchanged_since < self._patience():
            return ARRIVING
        return None

    def _has_just_appeared(self, file: WatchedFile) -> bool:
        return file.wholeness is None and self._looked_at - file.waiting_since < SETTLED_SECONDS

    def _put_off(self, files: list[WatchedFile], why: str, seconds: float) -> None:
        for file in files:
            if not file.is_done:
                file.why = why
                file.retry_at = self.clock() + seconds


def _handled(key: str, infant: Infant, outcome: FileOutcome) -> HandledFile:
    names_another = outcome.fate is Fate.OTHER_INFANT and bool(outcome.sop_instance_uid)
    why = None
    if outcome.is_refused:
        why = f"it was refused, as {outcome.why}; remove it, or copy the right file in"
    return HandledFile(key=key, infant_id=infant.id, why_refused=why, names_another=names_another)
