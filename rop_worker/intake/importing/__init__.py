"""Importing files for a chosen infant, as `rop import`, the upload page and a watched folder all do."""

from rop_worker.intake.importing.context import ImportChannel, ImportOptions
from rop_worker.intake.importing.importer import CannotStoreError, Importer
from rop_worker.intake.importing.photographs import SIDES
from rop_worker.intake.importing.run import Imported

__all__ = ["SIDES", "CannotStoreError", "ImportChannel", "ImportOptions", "Imported", "Importer"]
