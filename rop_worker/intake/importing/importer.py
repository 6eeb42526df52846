"""The entry to an import, with the checks that come before anything is stored."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dicom_node import Association, OutOfResourcesError
from rop_worker.config.settings import Settings
from rop_worker.intake.days import why_impossible
from rop_worker.intake.files import MOST_FILES, BroughtFile
from rop_worker.intake.importing.context import ImportChannel, ImportContext, ImportOptions
from rop_worker.intake.importing.run import Imported, ImportRun
from rop_worker.intake.missing import MissingFiles
from rop_worker.intake.objects import Intake
from rop_worker.intake.reader import PictureReader
from rop_worker.intake.whose import own_names, row_for_import
from rop_worker.ledger import Infant, Ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.units import IMPORTED
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError

_NO_OPTIONS = ImportOptions()


class CannotStoreError(UserError):
    """The disk or the ledger has failed. What was stored stays, and the same import can be tried again."""


class Importer:
    """Passes files through the intake. Several threads may share one. Close it, to end its child process."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics | None = None) -> None:
        self.settings = settings
        self.ledger = ledger
        self.spool = spool
        self.intake = Intake(settings, ledger, spool, metrics or Metrics(settings, ledger, spool))
        self.reader = PictureReader(settings)

    def import_files(
        self,
        infant_id: str,
        files: Sequence[BroughtFile],
        way: ImportChannel,
        actor: Actor,
        options: ImportOptions = _NO_OPTIONS,
    ) -> Imported:
        """Import files for an infant. It is safe to repeat.

        Raises UserError before anything is stored, or CannotStoreError.
        """
        names = {file.name for file in files} | set(options.to_follow)
        if len(names) > MOST_FILES or len(files) > MOST_FILES:
            raise UserError(f"at most {MOST_FILES} files can be imported at once, so nothing was imported")
        with self.ledger.read() as session:
            infant = row_for_import(session, session.get_one(Infant, infant_id))
            own = own_names(session, infant)
        if not infant.patient_id:
            raise UserError("this record has no patient ID; choose the infant whom the photographs show")
        if options.on:
            why = why_impossible(options.on, infant.born, self.settings.today(infant.unit))
            if why:
                raise UserError(f"{options.on} is {why}")
        with self.connection(way) as association:
            context = ImportContext(
                settings=self.settings,
                ledger=self.ledger,
                spool=self.spool,
                intake=self.intake,
                association=association,
                infant=infant,
                missing=MissingFiles(self.settings, infant, way.sender, own),
                options=options,
            )
            run = ImportRun(context, self.reader, files)
            try:
                run.take_all()
            finally:
                imported = run.conclude(actor)
        return imported

    def check_room(self) -> None:
        """Raise CannotStoreError if images would be refused now."""
        fault = self.intake.fault()
        if fault:
            raise CannotStoreError(f"nothing was imported: {fault}")

    @contextmanager
    def connection(self, way: ImportChannel) -> Iterator[Association]:
        """Yield what stands for a camera's connection. The exams that it brings images to stay open until it ends."""
        self.check_room()
        association = Association(uuid.uuid4().hex, way.value, self.settings.ae_title, IMPORTED, 0)
        try:
            yield association
        except OutOfResourcesError as error:
            raise CannotStoreError(f"the import has stopped, and can be repeated: {error}") from None
        finally:
            self.intake.on_close(association)

    def close(self) -> None:
        """End the child process."""
        self.reader.close()
